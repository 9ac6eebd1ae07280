"""Cached rows, while their folder is watched and while other processes merge their parts."""

import os
import shutil

import numpy as np
import pytest

from deepal.data import load_folder
from deepal.data.cache import Decoded
from deepal.data.parts import Part, merge


@pytest.fixture(autouse=True)
def few_parts(monkeypatch):
    monkeypatch.setattr("deepal.data.cache.MOST_SMALL_PARTS", 3)


def rows_on_disk(cached):
    return sum(int(file.name.partition("-")[0]) for file in cached.folder.glob("*.small"))


def test_the_rows_of_images_that_leave_a_watched_folder_are_stored_once(photos, tmp_path):
    files = load_folder(photos).train
    watched = files.take(np.arange(1))
    cached = Decoded(watched, tmp_path / "cache")
    for id in range(40):
        watched.reader.follow(files.reader.take(np.r_[np.full(id, -1), id]))
        assert cached.fetch(np.array([id])).equal(files.fetch(np.array([id])))
    assert rows_on_disk(cached) == 40 and len(cached._parts) <= 3


def test_a_merge_that_was_seen_half_done_is_not_made_again(photos, tmp_path):
    files = load_folder(photos).train
    cached = Decoded(files, tmp_path / "cache")
    for id in range(3):
        cached.fetch(np.array([id]))
    parts = [Part.read(file, (16, 16, 3), np.uint8) for file in cached.folder.glob("*.small")]
    contents = {part.file: part.file.read_bytes() for part in parts}
    merge(parts, final_bytes=10**9)
    for file, content in contents.items():
        file.write_bytes(content)
    cached.refresh()
    for file in contents:
        file.unlink()
    for id in range(3, 40):
        cached.fetch(np.array([id]))
    assert rows_on_disk(cached) == 40 and cached.sample(40).equal(files.sample(40))


def test_a_file_that_is_rewritten_in_a_watched_folder_gets_a_new_row(photos, tmp_path):
    files, first = load_folder(photos).train, np.arange(1)
    cached = Decoded(files, tmp_path / "cache")
    cached.fetch(first)
    os.utime(shutil.copy(photos / "test/red/00.png", files.path(0)), (0, 0))
    files.reader.follow(load_folder(photos).train.reader)
    assert cached.fetch(first).equal(files.fetch(first))
