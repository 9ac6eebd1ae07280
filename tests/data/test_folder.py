import os
import shutil

import numpy as np
import pytest
from PIL import Image

import deepal
from deepal import UserError
from deepal.data import load_folder
from deepal.store import RunFolder


def test_items_are_the_files_pixels_with_their_folders_class(photos):
    data = load_folder(photos)
    assert (data.classes, len(data.train), len(data.test)) == (["blue", "red"], 40, 10)
    ids = np.array([39, 0, 7])
    for id, item in zip(ids, data.train.fetch(ids), strict=True):
        key = data.train.key(id)
        assert item.permute(1, 2, 0).tolist() == np.asarray(Image.open(photos / key)).tolist()
        assert key.split("/")[1] == data.classes[data.truth[id]]


def test_classes_match_between_splits_by_name(photos):
    shutil.rmtree(photos / "test" / "blue")
    data = load_folder(photos)
    assert {data.classes[number] for number in data.test_truth} == {"red"}
    (photos / "test" / "red").rename(photos / "test" / "rede")
    with pytest.raises(UserError, match='Did you mean "red"'):
        load_folder(photos)


def test_hidden_files_other_files_and_link_loops_are_ignored(photos):
    red = photos / "train" / "red"
    shutil.copytree(red, photos / "train" / ".thumbnails")
    shutil.copy(red / "00.png", red / "._00.png")
    shutil.copy(red / "00.png", red / "Ünï.PNG")
    (red / "notes.txt").write_text("not an image")
    (red / "loop").symlink_to(photos)
    assert len(load_folder(photos).train) == 41


def test_large_and_mixed_sizes_become_one_square(photos):
    for number, path in enumerate(sorted(photos.rglob("*.png"))):
        Image.new("L", (300 + number, 260)).save(path)
    data = load_folder(photos).through(lambda source: source.fit(64))
    assert data.train.shape == data.test.shape == (3, 64, 64)
    assert not data.mirrors


def test_a_name_that_is_no_unicode_is_read_and_keeps_its_label(photos, tmp_path):
    odd = os.fsdecode(b"train/red/caf\xe9.png")
    (photos / "train/red/00.png").rename(photos / odd)
    options = {"out": tmp_path / "run", "budget": 40, "settings": {"train.steps": 2}}
    deepal.run("linear", photos, **options)
    run = RunFolder(deepal.run("linear", photos, **options).out)
    assert {run.key(id): label for id, label in run.labels_for("train").items()}[odd] == "red"
