"""Image files as a source: listed once, and decoded on all cores."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from deepal.data import images
from deepal.data.framing import CENTRE, Framing, Size
from deepal.data.source import Source, digest, spread
from deepal.records import Ids
from deepal.runtime.launched import cores

log = logging.getLogger(__name__)
T = TypeVar("T")

SAMPLED_FILES = 64
_DAMAGED = "%s is damaged (%s), and is left out."
_GONE = "%s is gone, and is left out."
_TOO_LARGE = "%s has %s. It is left out until you scale it down."


class FolderSource(Source):
    """The files `keys` under `root`, decoded to one `size` (W, H)."""

    def __init__(self, root: Path, keys: list[str], size: Size, framing: Framing = CENTRE) -> None:
        self.root, self.keys, self.size, self.framing = root, keys, size, framing
        self.damaged: set[int] = set()  # Found so far, and named once each.

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, self.size[1], self.size[0])

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8

    def key(self, id: int) -> str:
        return self.keys[id]

    def path(self, id: int) -> Path:
        return self.root / self.keys[id]

    def fetch(self, ids: Ids) -> Tensor:
        pixels = np.zeros((len(ids), *self.shape[1:], 3), np.uint8)

        def fill(rows: Ids) -> None:
            for row, id in zip(rows.tolist(), ids[rows].tolist(), strict=True):
                try:
                    pixels[row] = images.decode(self.path(id), self.size, self.framing)
                except images.Damaged as error:
                    too_large = isinstance(error, images.TooLarge)
                    self._leave_out(id, _TOO_LARGE if too_large else _DAMAGED, error)

        _on_all_cores(fill, len(ids))
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def stream(self, chunks: Iterable[Ids]) -> Iterator[tuple[Ids, Tensor]]:
        """Each chunk is decoded while the one before it is in use."""
        with ThreadPoolExecutor(1) as ahead:
            started = ((ids, ahead.submit(self.fetch, ids)) for ids in chunks)
            current = next(started, None)
            while current:
                (ids, pixels), current = current, next(started, None)
                yield ids, pixels.result()

    def unreadable(self, ids: Ids) -> list[int]:
        self.at((8, 8), CENTRE).fetch(ids[self.present(ids)])
        return [id for id in ids.tolist() if id in self.damaged]

    def present(self, ids: Ids) -> np.ndarray:
        """A mask. A file that has gone since it was listed counts as damaged."""
        there = np.array([self.path(id).exists() for id in ids.tolist()], bool)
        for id in ids[~there].tolist():
            self._leave_out(id, _GONE)
        return there

    def _leave_out(self, id: int, said: str, *causes: Exception) -> None:
        if id not in self.damaged:
            self.damaged.add(id)
            log.warning(said, self.path(id), *causes)

    def fit(self, side: int) -> Self:
        return self.at(self.size if max(self.size) <= side else (min(*self.size, side),) * 2)

    def at(self, size: Size, framing: Framing | None = None) -> Self:
        other = copy(self)
        other.size, other.framing = size, framing or self.framing
        return other

    def contents(self, ids: Ids) -> list[str]:
        """<size>-<digest>."""
        parts = _on_all_cores(lambda rows: [_content(self.path(id)) for id in ids[rows]], len(ids))
        return [content for part in parts for content in part]

    def fingerprint(self) -> str:
        return digest("\n".join(self.keys), *self.contents(spread(len(self), SAMPLED_FILES)))

    def stamp(self) -> str:
        return digest(self.decoding, self.files_stamp)

    @property
    def decoding(self) -> str:
        return f"{images.DECODER_VERSION} {self.size} {self.framing}"

    @property
    def files_stamp(self) -> str:
        return digest("\n".join(self.keys), self._stats.tobytes())

    @property
    def sizes(self) -> Ids:
        return self._stats[:, 0]

    @cached_property
    def _stats(self) -> Ids:
        """Size, time and inode. The last shows two files swapping names."""
        stats = (os.stat(f"{self.root}/{key}") for key in self.keys)  # noqa: PTH116 (twice as fast)
        rows = ((s.st_size, s.st_mtime_ns, s.st_ino % 2**63) for s in stats)
        return np.fromiter(rows, np.dtype((np.int64, 3)), len(self))


def _on_all_cores(work: Callable[[Ids], T], count: int) -> list[T]:
    """`work` for each part of the rows 0 … count − 1."""
    if count < 2:
        return [work(np.arange(count))]
    with ThreadPoolExecutor(threads := cores()) as pool:
        return list(pool.map(work, np.array_split(np.arange(count), min(count, 4 * threads))))


def _content(path: Path) -> str:
    """With the `digest` of its bytes, which are never all in memory."""
    with path.open("rb") as file:
        hasher = hashlib.file_digest(file, "sha256")
        hasher.update(b"\0")
        return f"{file.tell()}-{hasher.hexdigest()[:24]}"


def list_images(folder: Path, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """Paths under `folder`, with forward slashes. What is hidden is ignored, and so are runs."""
    real = os.path.realpath(folder)
    is_run = (
        bool(above) and (folder / "manifest.json").exists() and (folder / "config.yaml").exists()
    )
    if real in above or is_run:  # A link back to a parent would never end.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.startswith(".") or name in ("__MACOSX", "@eaDir"):
                continue
            if entry.is_dir():
                yield from list_images(folder / name, f"{prefix}{name}/", (*above, real))
            elif name[name.rfind(".") :].lower() in images.SUFFIXES and entry.is_file():
                yield prefix + name
