import gzip
import struct
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import scipy.io
import torchvision

from deepal import UserError
from deepal.data import load_named
from deepal.data.named import IDX_FILES, SETS


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*_, **__):
        raise URLError("no network")

    monkeypatch.setattr("urllib.request.urlopen", refuse)


def test_idx_files_are_read_gzipped_or_plain(tmp_path):
    images = np.arange(2 * 4 * 5, dtype=np.uint8).reshape(2, 4, 5)
    contents = [
        struct.pack(">4I", 0x803, 2, 4, 5) + images.tobytes(),
        struct.pack(">2I", 0x801, 2) + bytes([1, 0]),
    ]
    for name, content in zip(IDX_FILES[:2], contents, strict=True):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content))
    for name, content in zip(IDX_FILES[2:], contents, strict=True):
        (tmp_path / name).write_bytes(content)
    data = load_named("mnist", tmp_path)
    assert (
        data.train.sample(2)[:, 0].tolist() == data.test.sample(2)[:, 0].tolist() == images.tolist()
    )
    assert data.truth.tolist() == [1, 0]

    (tmp_path / IDX_FILES[2]).write_bytes(contents[0][:-1])
    with pytest.raises(UserError, match=f"{IDX_FILES[2]} is damaged"):
        load_named("mnist", tmp_path)


def test_svhn_is_read_from_its_mat_files(tmp_path, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.SVHN, "_check_integrity", lambda self: True)
    monkeypatch.setattr(torchvision.datasets.SVHN, "download", lambda self: None)
    images = np.random.default_rng(0).integers(255, size=(32, 32, 3, 2), dtype=np.uint8)
    for split in ("train", "test"):
        scipy.io.savemat(tmp_path / f"{split}_32x32.mat", {"X": images, "y": [[10], [3]]})
    data = load_named("svhn", tmp_path)
    assert data.train.sample(2).tolist() == images.transpose(3, 2, 0, 1).tolist()
    assert (data.truth.tolist(), data.mirrors) == ([0, 3], False)


@pytest.mark.parametrize("name", SETS)
def test_with_no_network_the_error_says_which_files_to_put_where(tmp_path, name):
    with pytest.raises(UserError) as error:
        load_named(name, tmp_path)
    assert str(tmp_path) in str(error.value)
    assert SETS[name][1] in str(error.value)


def test_the_real_fashion_mnist():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    data = load_named("fashion_mnist", folder)
    assert np.bincount(data.truth).tolist() == [6000] * 10
    assert (data.classes[data.truth[0]], len(data.test)) == ("Ankle boot", 10_000)
