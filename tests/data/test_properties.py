"""Any array file, and any layout of a folder, reads as it was written or is refused."""

import gzip
import io
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from deepal import UserError
from deepal.data import load_arrays, load_folder
from deepal.data.named import read_idx
from tests.damage import spliced

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

X = np.arange(12, dtype=np.uint8).reshape(4, 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def idx(values):
    return (
        struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape) + values.tobytes()
    )


def saved(save, *unnamed, **named):
    save(file := io.BytesIO(), *unnamed, **named)
    return file.getvalue()


@seeded
@given(arrays(np.uint8, array_shapes(min_side=0, max_side=3)), st.booleans())
def test_an_idx_file_reads_back(folder, values, packed):
    path = folder / ("idx.gz" if packed else "idx")
    path.write_bytes(gzip.compress(idx(values)) if packed else idx(values))
    assert np.array_equal(read_idx(path), values)


@seeded
@given(
    st.tuples(st.just("idx"), spliced(idx(X)))
    | st.tuples(st.just("idx.gz"), spliced(gzip.compress(idx(X), mtime=0)))
)
def test_a_damaged_idx_file_is_named_unless_it_is_still_one(folder, file):
    name, raw = file
    (folder / name).write_bytes(raw)
    try:
        assert idx(read_idx(folder / name)) == (raw if name == "idx" else idx(X))
    except UserError as error:
        assert f"{name} is damaged" in str(error)


@settings(seeded, max_examples=100)
@given(spliced(saved(np.savez_compressed, x_train=X)))
def test_a_damaged_npz_gives_its_rows_or_is_named(folder, raw):
    (folder / "data.npz").write_bytes(raw)
    try:
        assert np.array_equal(load_arrays(folder / "data.npz", ["a", "b"]).train.rows, X)
    except UserError as error:
        assert "data.npz" in str(error)


@settings(seeded, max_examples=100)
@given(spliced(saved(np.save, X)))
def test_a_damaged_npy_gives_rows_or_is_named(folder, raw):
    (folder / "x_train.npy").unlink(missing_ok=True)  # It may still be mapped.
    (folder / "x_train.npy").write_bytes(raw)
    try:
        assert load_arrays(folder, ["a", "b"]).train.rows.tobytes() in raw
    except UserError as error:
        assert "x_train" in str(error)


PICTURE = saved(Image.new("RGB", (2, 2)).save, "png")
# A folder, and what the docs say of an image in it: its part, and its class.
PLACES = {
    "": ("pool", None),
    "other/": ("pool", None),
    "Cat/": ("pool", "cat"),
    "dog/deep/": ("pool", "dog"),
    "train/": ("pool", None),
    "train/cat/": ("pool", "cat"),
    "train/dog/deep/": ("pool", "dog"),
    "test/": ("split", None),
    "test/cat/": ("test", "cat"),
    "test/dog/": ("test", "dog"),
    "val/cat/": ("split", None),
    ".hidden/cat/": ("ignored", None),
}


@seeded
@given(st.sets(st.sampled_from(list(PLACES)), max_size=5))
def test_each_image_goes_where_its_folder_says(folder, places):
    root = Path(tempfile.mkdtemp(dir=folder))
    for place in places:
        (root / place).mkdir(parents=True, exist_ok=True)
        (root / place / "a.png").write_bytes(PICTURE)

    def expected(*parts):
        return {f"{place}a.png": PLACES[place][1] for place in places if PLACES[place][0] in parts}

    has_train = any(place.startswith("train/") for place in places)
    pool = expected("pool") if has_train else expected("pool", "split")
    if set(pool.values()) in (set(), {"cat"}, {"dog"}):
        with pytest.raises(UserError, match=r"no images|test images only|one class"):
            load_folder(root, ["cat", "dog"])
        return

    def by_key(source, numbers):
        return {source.key(id): data.classes[number] for id, number in enumerate(numbers)}

    data = load_folder(root, ["cat", "dog"])
    if None in pool.values():
        assert data.truth is None
        assert {key: data.initial_labels.get(id) for id, key in enumerate(data.train.keys)} == pool
    else:
        assert by_key(data.train, data.truth) == pool
    assert (by_key(data.test, data.test_truth) if data.test else {}) == expected("test")
