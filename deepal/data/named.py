"""Well-known data sets, from local files or by download."""

import gzip
import math
import socket
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepal.config import checks
from deepal.data.arrays import NAMES, from_arrays
from deepal.data.source import Data
from deepal.errors import UserError

IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
MOST_IDX_BYTES = 10**9
_IDX_ARCHIVES = ", ".join(f"{name}.gz" for name in IDX_FILES)

# torchvision's class for each set, and the files that it is published as.
SETS = {
    "mnist": ("MNIST", _IDX_ARCHIVES),
    "fashion_mnist": ("FashionMNIST", _IDX_ARCHIVES),
    "cifar10": ("CIFAR10", "cifar-10-python.tar.gz"),
    "cifar100": ("CIFAR100", "cifar-100-python.tar.gz"),
    "svhn": ("SVHN", "train_32x32.mat, test_32x32.mat"),
}
FASHION_CLASSES = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]


def load_digits(path: None = None, classes: Iterable[object] | None = None) -> Data:
    """scikit-learn's 8×8 digits. The same quarter is the test set, whatever the run's seed."""
    from sklearn import datasets
    from sklearn.model_selection import train_test_split

    if path is not None:
        raise UserError(
            f"data.path is {path}, but data=digits reads no files. "
            "Add data=folder for images, or data=arrays for NumPy files."
        )
    digits = datasets.load_digits()
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)
    x_train, x_test, y_train, y_test = train_test_split(
        pixels, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    arrays = dict(zip(NAMES, (x_train, y_train, x_test, y_test), strict=True))
    return from_arrays(arrays, classes, stamp="digits")


def load_named(dataset: str, path: str | Path, classes: Iterable[object] | None = None) -> Data:
    """One of `SETS`, from the folder `path`. What is missing there is downloaded into it."""
    checks.choice("data.dataset", dataset, SETS)
    name, root = dataset, Path(str(path)).expanduser()
    if SETS[name][1] == _IDX_ARCHIVES:
        folders = [root, root / SETS[name][0] / "raw"]
        if not _find_idx(folders):
            with _downloading(name, root):
                _torchvision_class(name)(root, download=True)
        columns = [read_idx(file) for file in _find_idx(folders)]
        names = None if name == "mnist" else FASHION_CLASSES
    else:
        columns, names = _from_torchvision(name, root)
    data = from_arrays(dict(zip(NAMES, columns, strict=True)), classes or names, stamp=name)
    return replace(data, mirrors=name.startswith("cifar"))


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An idx file of bytes, gzipped or not: 00 00 08 <rank>, the sizes, then the values."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            start = file.read(4)
            if start[:3] != b"\0\0\x08":
                raise ValueError("it does not start as an idx file of bytes does")
            shape = np.frombuffer(file.read(4 * start[3]), ">u4", count=start[3]).tolist()
            if (size := math.prod(shape)) > MOST_IDX_BYTES:
                raise ValueError(f"it claims {size:,} bytes, and the limit is {MOST_IDX_BYTES:,}")
            values = file.read(size + 1)  # One more shows a file that is too long.
        return np.frombuffer(values, np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}. Replace it with a fresh copy.") from error


def _find_idx(folders: list[Path]) -> list[Path]:
    """All four files, or none."""
    for folder in folders:
        choices = [(folder / name, folder / f"{name}.gz") for name in IDX_FILES]
        files = [plain if plain.is_file() else packed for plain, packed in choices]
        if all(file.is_file() for file in files):
            return files
    return []


def _torchvision_class(name: str) -> Any:
    from torchvision import datasets  # Slow to load, and idx files are read without it.

    return getattr(datasets, SETS[name][0])


def _from_torchvision(name: str, root: Path) -> tuple[list[Any], list[str] | None]:
    dataset = _torchvision_class(name)
    with _downloading(name, root):
        if name == "svhn":
            train, test = (dataset(root, split, download=True) for split in ("train", "test"))
            return [train.data, train.labels, test.data, test.labels], None
        train, test = (dataset(root, train=flag, download=True) for flag in (True, False))
        return [train.data, train.targets, test.data, test.targets], train.classes


@contextmanager
def _downloading(name: str, root: Path) -> Iterator[None]:
    # torchvision sets no timeout, and some networks drop packets without a word.
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(30)
    try:
        yield
    except (OSError, RuntimeError, EOFError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise UserError(
            f"{name} is not in {root}, and the download failed ({cause}).\n"
            f"Put these files in {root.resolve()}, or set data.path to their folder: "
            f"{SETS[name][1]}"
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
