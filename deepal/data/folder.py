"""Folders of image files: listed once, and decoded on all cores."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from statistics import median_low
from typing import Self

import numpy as np
import torch
from torch import Tensor

from deepal.data import images
from deepal.data.source import Data, Source, class_names, digest, spread
from deepal.errors import UserError, suggest
from deepal.records import Ids

SAMPLED_FILES = 64


class FolderSource(Source):
    """The files `keys` under `root`, decoded to one `size` (W, H)."""

    def __init__(self, root: Path, keys: Sequence[str], size: tuple[int, int]) -> None:
        self.root, self.keys, self.size = root, keys, size

    def __len__(self) -> int:
        return len(self.keys)

    def key(self, id: int) -> str:
        return self.keys[id]

    def fetch(self, ids: Ids) -> Tensor:
        width, height = self.size
        pixels = np.empty((len(ids), height, width, 3), np.uint8)

        def fill(rows: Ids) -> None:
            for row in rows:
                pixels[row] = images.decode(self.root / self.keys[ids[row]], self.size)

        threads = torch.get_num_threads()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, np.array_split(np.arange(len(ids)), 4 * threads)))
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def fit(self, side: int) -> Self:
        size = self.size if max(self.size) <= side else (min(*self.size, side),) * 2
        return type(self)(self.root, self.keys, size)

    def fingerprint(self) -> str:
        return digest("\n".join(self.keys), *self.contents(spread(len(self), SAMPLED_FILES)))

    def contents(self, ids: Ids) -> list[str]:
        return [digest((self.root / self.keys[id]).read_bytes()) for id in ids]

    def stamp(self) -> str:
        return digest(str(self.size), self._files_stamp)

    @cached_property
    def _files_stamp(self) -> str:
        stats = (os.stat(f"{self.root}/{key}") for key in self.keys)  # noqa: PTH116 (twice as fast)
        changes = np.fromiter(((s.st_size, s.st_mtime_ns) for s in stats), np.dtype((np.int64, 2)))
        return digest("\n".join(self.keys), changes.tobytes())


def load_folder(path: str | Path | None, classes: Iterable[object] | None = None) -> Data:
    """Read `train/<class>/…` with an optional `test/<class>/…`, or a tree of unlabelled images."""
    if path is None:
        raise UserError("data=folder needs data.path: the folder that holds the images.")
    root = Path(str(path)).expanduser()
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Set data.path to the folder with the images.")
    keys = sorted(list_images(root))
    test_keys = [key for key in keys if key.startswith("test/") and _class_of(key)]
    pool_keys = [key for key in keys if key.startswith("train/")]
    labelled = bool(pool_keys) and all(map(_class_of, pool_keys))
    if not labelled:
        pool_keys = sorted(set(keys) - set(test_keys))
    if not pool_keys:
        raise UserError(
            f"{root} holds no images to label. Set data.path to a folder with files that end in "
            f"{', '.join(sorted(images.SUFFIXES))}."
        )

    found = sorted({_class_of(key) for key in (pool_keys if labelled else test_keys)})
    names = found if classes is None else class_names(classes)
    size, coloured = _survey(root, pool_keys)
    return Data(
        train=FolderSource(root, pool_keys, size),
        classes=names,
        truth=_labels(pool_keys, names) if labelled else None,
        test=FolderSource(root, test_keys, size) if test_keys else None,
        test_truth=_labels(test_keys, names) if test_keys else None,
        mirrors=coloured,
    )


def list_images(folder: Path, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """Paths relative to `folder`, with forward slashes. Hidden files and folders are ignored."""
    real = os.path.realpath(folder)
    if real in above:  # A link back to a parent would never end.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.startswith("."):
                continue
            if entry.is_dir():
                yield from list_images(folder / name, f"{prefix}{name}/", (*above, real))
            elif name[name.rfind(".") :].lower() in images.SUFFIXES:
                yield prefix + name


def _class_of(key: str) -> str:
    """`cat` in `train/cat/a.jpg`, and nothing in `train/a.jpg`."""
    parts = key.split("/", 2)
    return parts[1] if len(parts) == 3 else ""


def _labels(keys: Sequence[str], names: Sequence[str]) -> Ids:
    index = {name: number for number, name in enumerate(names)}
    for key in keys:
        if (name := _class_of(key)) not in index:
            raise UserError(
                f'{key}: "{name}" is not a class of the pool. {suggest(name, names)}\n'
                "Rename its folder, or list every class in data.classes."
            )
    return np.array([index[_class_of(key)] for key in keys])


def _survey(root: Path, keys: Sequence[str]) -> tuple[tuple[int, int], bool]:
    """From a sample: the size that the images share or a typical square, and if any has colour."""
    sizes, coloured = [], False
    for id in spread(len(keys), SAMPLED_FILES // 2):
        image = images.open_image(root / keys[id], least_side=512)
        sizes.append(image.size)
        coloured |= bool(np.ptp(np.asarray(image.resize((8, 8))), axis=2).any())
    side = median_low(min(size) for size in sizes)
    return (sizes[0] if len(set(sizes)) == 1 else (side, side)), coloured
