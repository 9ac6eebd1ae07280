"""Labels stay with their pictures, whatever happens to the files."""

import io
import os
from itertools import count
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import deepal
from deepal.data import ArraySource, encoded
from deepal.data.arrays import EmbeddedRows
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.runtime.keys import Keys
from deepal.store import RunFolder
from deepal.store.items import ITEMS, ItemTable, identified, left_out_as
from deepal.store.reconcile import reconcile

NAMES = [f"{letter}.bmp" for letter in "abcdefghijklmn"]


class File(NamedTuple):
    """tags: how many bytes follow the pixels, so that many files have the same size."""

    picture: int
    tags: int = 0


class Folder:
    """files: what each name holds. removed: the files that may return."""

    def __init__(self, root):
        self.root, self.files, self.removed = root, {}, []
        self.pictures, self.clock = count(), count(1)
        root.mkdir()

    def write(self, name, file=None):
        self.files[name] = file = file or File(next(self.pictures))
        pixels = np.random.default_rng(file.picture).integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(saved := io.BytesIO(), "bmp")
        (self.root / name).write_bytes(saved.getvalue() + bytes(file.tags))
        os.utime(self.root / name, (0, next(self.clock)))

    def move(self, old, new):
        (self.root / old).rename(self.root / new)
        self.files[new] = self.files.pop(old)

    def change_at_random(self, rng):
        name, other = rng.choice(sorted(self.files), 2, replace=False).tolist()
        target, file = str(rng.choice(NAMES)), self.files[name]
        match rng.choice(["rename", "swap", "copy", "remove", "return", "replace", "tag"]):
            case "rename" if len(self.files) > 3:
                self.move(name, target)
            case "swap":
                self.move(name, "held"), self.move(other, name), self.move("held", other)
            case "copy":
                self.write(target, file)
            case "remove" if len(self.files) > 3:
                (self.root / name).unlink()
                self.removed.append((name, self.files.pop(name)))
            case "return" if self.removed:
                name, file = self.removed.pop()
                self.write(name if rng.random() < 0.5 else target, file)
            case "replace":
                self.write(target)
            case "tag":
                self.write(name, file._replace(tags=file.tags + 1))

    def source(self):
        return ImageSource(Reader.of_files(self.root, sorted(self.files)), (4, 4))


def take_up(table, pool, digests=None):
    """As a run does at its start. Returns the match, and the pool under the run's ids."""
    match = reconcile(table, pool, digests)
    match.save_keys(table)
    for event in match.events:
        table.apply(event)
    numbered = pool if match.positions is None else pool.take(match.positions, match.keys)
    ask(table, numbered, match.touched)
    return match, numbered


def ask(table, pool, ids):
    for event in identified(dict(zip(ids, pool.identities(np.array(ids, int)), strict=True))):
        table.apply(event)


def names_allowed(key, file, files):
    """Where an image that was asked for may be found, by trying every file."""
    if files.get(key) == file:
        return {key}
    same_picture = key in files and files[key].picture == file.picture
    return {name for name in files if files[name] == file} or ({key} if same_picture else {None})


@pytest.mark.parametrize("seed", range(12))
def test_ids_follow_their_images_through_any_changes(seed, tmp_path):
    rng, folder = np.random.default_rng(seed), Folder(tmp_path / "images")
    table, digests = ItemTable(tmp_path / ITEMS), {} if seed % 2 else None
    for name in NAMES[:8]:
        folder.write(name)
    keys, asked = [], {}
    for _ in range(20):
        for _ in range(rng.integers(5)):
            folder.change_at_random(rng)
        files, (match, pool) = folder.files, take_up(table, folder.source(), digests)
        positions = range(len(files)) if match.positions is None else match.positions
        names = [sorted(files)[position] if position >= 0 else None for position in positions]
        assert sorted(filter(None, names)) == sorted(files)

        for id, file in asked.items():
            assert names[id] in names_allowed(keys[id], file, files)
            asked[id] = files.get(names[id], file)
        free = files.keys() - {names[id] for id in asked}
        for id in {*range(len(keys))} - asked.keys():
            assert names[id] == (keys[id] if keys[id] in free else None)
        keys = [name or keys[id] for id, name in enumerate(names)]
        assert [*table.keys] == keys and table.count == len(keys)

        in_use = [id for id in range(len(keys)) if id not in table.left_out]
        assert sorted(files[names[id]] for id in in_use) == sorted({*files.values()})
        assert all(id in in_use for id in asked if names[id])
        assert all(files[names[copy]] == files[names[id]] for copy, id in table.originals.items())
        assert table.left_out == {
            id: "duplicate" if name else "missing"
            for id, name in enumerate(names)
            if id not in in_use
        }

        id = int(rng.choice(in_use))
        if all(file.picture != files[names[id]].picture for file in asked.values()):
            asked[id] = files[names[id]]
            ask(table, pool, [id])
        again = reconcile(table, folder.source())
        assert not (again.events or again.changes or again.touched)


def test_an_arrival_alone_is_read_to_find_its_copies(tmp_path, monkeypatch):
    folder, table, digests, read = Folder(tmp_path / "images"), ItemTable(tmp_path / ITEMS), {}, []
    for name in NAMES[:8]:
        folder.write(name)
    take_up(table, folder.source(), digests)
    folder.write("copy.bmp", folder.files["c.bmp"])
    content = encoded._content
    monkeypatch.setattr(encoded, "_content", lambda file: read.append(file.name) or content(file))
    take_up(table, folder.source(), digests)
    assert read == ["copy.bmp"] and table.originals == {8: 2}


def test_a_damaged_file_among_mostly_removed_ones_is_no_outage(tmp_path):
    folder = Folder(tmp_path / "images")
    folder.write("a.bmp")
    (folder.root / "b.bmp").write_bytes(b"no image")
    files = ImageSource(Reader.of_files(folder.root, ["a.bmp", "b.bmp"]), (4, 4))
    positions = np.r_[np.full(20_000, -1), 0, 1]
    assert files.take(positions).unreadable(np.array([20_001])) == [20_001]


def test_rows_that_gain_keys_keep_their_ids(tmp_path):
    rows, table = np.eye(4, dtype=np.float16), ItemTable(tmp_path / ITEMS)
    ask(table, ArraySource(rows), [1])
    keyed = EmbeddedRows(rows, Keys.of([*"abcd"]), None, None, {})
    for _ in range(2):
        take_up(table, keyed)
    assert table.count == 4 and not table.left_out


def test_only_duplicates_get_originals(tmp_path):
    table = ItemTable(tmp_path / ITEMS)
    for event in left_out_as(table, {0: "missing", 5: "missing", 6: "duplicate"}, {5: 2, 6: 3}):
        table.apply(event)
    assert table.originals == {6: 3}


def test_the_label_of_a_file_that_is_not_there_goes_to_no_other(photos, tmp_path):
    def run(*rows):
        there = [f"train/{name}/0{n}.png,{name}" for name in ("red", "blue") for n in range(3)]
        (photos / "t.csv").write_text("\n".join(["path,label", *there, *rows]))
        options = {"labeler": "files", "settings": {"train.steps": 2}, "verbose": False}
        deepal.run("linear", photos / "t.csv", out=tmp_path / "run", accept_changes=True, **options)
        return RunFolder(tmp_path / "run")

    assert run("x.png,red", "z.png,").key(6) == "x.png"
    assert run("z.png,", "y.png,").key(6) == "x.png"
    (photos / "train/red/09.png").rename(photos / "x.png")
    assert run("x.png,red", "z.png,").labels_for("train")[6] == "red"
