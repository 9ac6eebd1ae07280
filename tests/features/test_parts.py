import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from deepal.data import load_arrays
from deepal.runtime.launched import as_task
from tests.packing import packed, write_tar


@pytest.fixture
def embed(cli, vit, monkeypatch):
    """As `task` of three, or alone. Returns the notices."""
    monkeypatch.setattr("deepal.data.cache.LEAST_BLOCK", 4)

    def call(*data, task=None):
        words = "embed", "model=hf", f"model.pretrained={vit}", "train.precision=32", "out=f", *data
        with as_task(task, 3) if task is not None else monkeypatch.context():
            status, _, said = cli(*words)
        assert status == 0, said
        return said

    return call


def rows(folder="f"):
    source = load_arrays(folder).train
    return {source.key(id): source.rows[id].astype(float) for id in range(len(source))}


def assert_true_to(photos, plain_features):
    found = rows()
    expected = plain_features([photos / key for key in found])
    assert np.stack([*found.values()]) == pytest.approx(expected, abs=0.03)


def test_tasks_share_the_work_and_the_last_writes(
    embed, photos, embedded, plain_features, monkeypatch
):
    data = packed(photos, "tar")
    monkeypatch.setattr("filelock.BaseFileLock.acquire", lambda *_, **__: pytest.fail("a lock"))
    for task in (2, 0):
        assert "left to the others" in embed(*data, task=task) and not Path("f").exists()
    embed(*data, task=1)
    assert len(embedded) == len({*embedded}) == 50
    assert_true_to(photos, plain_features)


def test_a_lost_part_alone_is_made_again(embed, photos, embedded, plain_features):
    data = "data=folder", "data.path=photos", "cache=cache"
    for task in range(3):
        embed(*data, task=task)
    lost, short = sorted(Path("cache").glob("*/*/*.part"))[:2]
    count = sum(int(file.name.split("-")[0]) for file in (lost, short))
    lost.unlink()
    short.write_bytes(short.read_bytes()[:-9])
    embedded.clear()
    embed(*data)
    assert len(embedded) == count
    assert_true_to(photos, plain_features)


def test_a_new_shard_and_a_replaced_image_cost_only_themselves(
    embed, photos, embedded, plain_features
):
    data = packed(photos, "tar")
    for task in range(3):
        embed(*data, task=task)
    new = photos / "train/red/new.png"
    Image.open(photos / "test/red/00.png").rotate(90).save(new)
    Image.open(photos / "test/red/01.png").rotate(90).save(photos / "train/blue/07.png")
    new.rename(new := photos / "new.png")
    packed(photos, "tar")
    write_tar(Path("photos-tar/9.tar"), [("train/red/new.png", new.read_bytes())])
    new.rename(photos / "train/red/new.png")
    embedded.clear()
    embed(*data)
    assert {"train/red/new.png", "train/blue/07.png"} == {*embedded}
    assert len(rows()) == 41
    assert_true_to(photos, plain_features)


def test_an_image_that_one_task_found_damaged_is_left_out_by_all(embed, photos, cli, vit):
    data = "data=folder", "data.path=photos"
    (photos / "train/red/03.png").write_bytes(b"not an image")
    for task in range(3):
        embed(*data, task=task)
    assert len(rows()) == 39 and "train/red/03.png" not in rows()
    model = "model=hf", f"model.pretrained={vit}", "model.frozen=true", "train.precision=32"
    assert cli("run", *data, *model, "loop.budget=40", "out=run")[0] == 0
    assert "train/red/03.png" not in Path("run/labels.jsonl").read_text()


def test_a_launcher_runs_the_tasks(embed, photos, plain_features):
    embed("data=folder", "data.path=photos", "--tasks", "3", "hydra/launcher=basic")
    assert_true_to(photos, plain_features)


@pytest.mark.parametrize("kind", ["folder", "csv", "parquet", "tar"])
def test_features_find_their_pictures_after_a_move(kind, embed, photos, cli):
    data = ("data=folder", f"data.path={photos}") if kind == "folder" else packed(photos, kind)
    embed(*data)
    root = photos if kind in ("folder", "csv") else Path(data[1].partition("=")[2])
    shutil.copytree(root, "laptop")
    root.rename("cluster")
    words = "run", "data=arrays", "data.path=f", "labeler=files", "loop.budget=40"
    assert "Set data.images" in cli(*words, "out=blind")[2]
    assert cli(*words, "data.images=laptop", "out=seen")[::2] == (0, "")
    assert "<img" in Path("seen/rounds/000/sheet.html").read_text()
    source = load_arrays("f", images="laptop").train
    original = Path("cluster") if root == photos else photos
    for id in range(40):
        assert source.file(id).open("rb").read() == (original / source.key(id)).read_bytes()


def test_other_pictures_under_the_same_names_are_not_shown(embed, photos, caplog):
    embed("data=folder", "data.path=photos")
    for file in photos.glob("train/*/*"):
        Image.open(file).rotate(90).save(file)
    assert load_arrays("f").train.file(0) is None


def test_a_table_of_absolute_paths_finds_its_pictures_after_a_move(embed, photos):
    Path("t.csv").write_text("\n".join(["path", *map(str, photos.glob("train/*/*.png"))]))
    embed("data=table", "data.path=t.csv")
    photos.rename("laptop")
    source = load_arrays("f", ["a", "b"], "laptop/train").train
    assert source.file(7) == Path("laptop", Path(source.key(7)).relative_to(photos)).absolute()


@pytest.mark.slow
def test_several_devices_embed_together(embed, photos, plain_features):
    embed(*packed(photos, "tar"), "devices=2", "device=cpu")
    assert_true_to(photos, plain_features)
