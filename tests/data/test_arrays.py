import numpy as np
import pytest
import torch

import deepal
from deepal import UserError
from deepal.data import ArraySource, from_arrays, load_arrays
from deepal.data.source import spread

X, Y = np.zeros((4, 3), np.float32), np.array([0, 1, 0, 1])


@pytest.mark.parametrize("dtype", ["u1", "f2", "f8", ">f4", "i8"])
def test_every_image_layout_comes_out_channels_first(dtype):
    images = np.random.default_rng(0).integers(255, size=(5, 3, 8, 6)).astype(dtype)
    ids = np.array([4, 1])
    expected = images[ids].tolist()
    assert ArraySource(images).fetch(ids).tolist() == expected
    assert ArraySource(images.transpose(0, 2, 3, 1)).fetch(ids).tolist() == expected
    assert ArraySource(images[:, 0]).fetch(ids).tolist() == images[ids, :1].tolist()


def test_a_folder_of_arrays_is_memory_mapped(tmp_path):
    np.save(tmp_path / "x_train.npy", X.astype(np.float16))
    np.save(tmp_path / "y_train.npy", Y)
    data = load_arrays(tmp_path)
    assert isinstance(data.train.rows.base, np.memmap)
    assert (data.train.dtype, data.classes, data.test) == (torch.float16, ["0", "1"], None)


def test_labels_may_be_names():
    data = from_arrays({"x_train": X, "y_train": np.array(["dog", "cat", "dog", "ant"])})
    assert [data.classes[number] for number in data.truth] == ["dog", "cat", "dog", "ant"]


def test_the_fingerprint_of_a_huge_pool_reads_a_sample():
    huge = np.broadcast_to(np.float16(1), (10**11, 64))  # 12 TB, were it read.
    assert ArraySource(huge).fingerprint() != ArraySource(huge[1:]).fingerprint()


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"y_train": Y[:3]}, "4 items and y_train has 3"),
        ({"y_train": Y * 0 + 1}, "one class only"),
        ({"y_train": Y + 0.5}, "fractions"),
        ({"y_train": Y - 5}, "Number the classes"),
        ({"y_train": 2 * np.eye(4)}, "a row of 0 and 1"),
        ({"y_train": Y, "x_test": X}, "both x_test and y_test"),
        ({"y_train": Y, "x_test": X[:, :2], "y_test": Y}, "shape"),
        ({"x_train": X[:0]}, "shape"),
        ({"x_train": X.astype(object)}, "cannot be read"),
        ({}, "data.classes"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, said):
    np.savez(tmp_path / "data.npz", **({"x_train": X} | arrays))
    with pytest.raises(UserError, match=said):
        load_arrays(tmp_path / "data.npz")


def test_a_labelled_row_that_moves_is_noticed_beyond_the_fingerprint(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr("deepal.data.source.FINGERPRINT_BYTES", 0)
    x, options = blobs[0].copy(), {"budget": 20, "out": tmp_path, "verbose": False}
    labelled = deepal.run("linear", (x, blobs[1]), **options).labels
    rows = sorted({*labelled} - {*spread(len(x), 16).tolist()})[:2]
    x[rows] = x[rows[::-1]]
    with pytest.raises(UserError, match=f"2 rows .* hold other values, such as row {rows[0]}"):
        deepal.run("linear", (x, blobs[1]), **options)
    deepal.run("linear", (x, blobs[1]), **options, settings={"accept_changes": True})
    assert deepal.run("linear", (x, blobs[1]), **options).labels == labelled
