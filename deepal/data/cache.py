"""Rows that are costly to make, made once: memory-mapped, resumable, and shared between runs."""

import atexit
import functools
import logging
import math
import os
import shutil
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from deepal.data import eviction
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.data.source import Source, View, digest, spread
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime import atomic, progress
from deepal.runtime.launched import launched_rank

log = logging.getLogger(__name__)

CLAIMS = 256
LOOKED_UP = 4096  # images at a time
ROUNDING = 0.02  # The most that two rows of one picture differ by, as a share of their length.
VERIFIED_BYTES = 64 << 20
MOST_DECODED_BYTES = 4 << 30


def own_cache(cache: Path) -> Path:
    """For rows that are filled in bit by bit. Only the machine of rank 0 keeps those."""
    place = launched_rank()
    return _scratch() if place and place.rank != place.local_rank else cache


@functools.cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="deepal-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def checksums(rows: np.ndarray) -> np.ndarray:
    """A byte for each row, and never 0."""
    octets = np.ascontiguousarray(rows).view(np.uint8)
    return (1 + octets.sum(tuple(range(1, rows.ndim)), np.uint64) % 255).astype(np.uint8)


def unlisted_reader(source: Source) -> Reader | None:
    """Its reader, if no listing shows when an image is replaced, so each must be looked up."""
    if isinstance(source, ImageSource) and not source.reader.sees_changes:
        return source.reader
    return None


def may_have_changed(source: Source, ids: Ids) -> np.ndarray:
    """A mask. Where only a read would tell, that is all of them."""
    return source.touched(ids) | (unlisted_reader(source) is not None)


def differ(kept: np.ndarray, now: np.ndarray) -> np.ndarray:
    """A mask of the rows that are of other pictures."""
    kept, now = (rows.reshape(len(rows), -1).astype(np.float32) for rows in (kept, now))
    return np.linalg.norm(kept - now, axis=1) > ROUNDING * np.linalg.norm(now, axis=1)


@contextmanager
def writing(cache: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CacheError(
            f"The cache cannot be written under {cache} ({error.strerror}).\n"
            "Set cache= or DEEPAL_CACHE to a writable folder with room."
        ) from error


class CacheError(UserError):
    """The cache cannot be written."""


class Cached(View):
    """A row for each item of `base`, made on first use and kept under `shelf`.

    A row counts only once its checksum is in done.npy, which happens after the row is on disk.
    So a killed process loses one batch at most, and processes can share the work.
    """

    title: str

    def __init__(self, base: Source, shelf: Path, shape: tuple[int, ...], dtype: type) -> None:
        super().__init__(base)
        self._unlisted = unlisted_reader(base)
        with writing(shelf.parent):
            self.folder = self._entry(shelf)
            size = len(self) * math.prod(shape) * np.dtype(dtype).itemsize
            weakref.finalize(self, eviction.hold(self.folder, size))
            self.lock = FileLock(self.folder / ".lock")
            with self.lock:
                atomic.clear_scraps(self.folder)
                self.rows = self._column("rows", shape, dtype)
                if self._unlisted:
                    self._column("versions", (), np.int64)
                self.done = self._column("done", (), np.uint8)
                self._verify()
        if self._unlisted:
            self._forget_replaced(self._unlisted)
        if isinstance(base, ImageSource) and len(blank := self.blank()):
            self.forget(np.setdiff1d(blank, base.unreadable(blank)))  # They may decode now.

    @property
    @abstractmethod
    def batch(self) -> int:
        """How many rows are made before they are stored."""

    @abstractmethod
    def make(self, ids: Ids) -> np.ndarray:
        """The rows for these items."""

    @property
    def missing(self) -> int:
        return len(self) - int(np.count_nonzero(self.done))

    def fetch(self, ids: Ids) -> Tensor:
        if not (done := self.done.take(ids) > 0).all():
            self.fill(np.unique(ids[~done]))
        return torch.from_numpy(np.asarray(self.rows).take(ids, axis=0))

    def fill(self, ids: Ids) -> None:
        """Make those of `ids` that are missing, in their order."""
        ids, batch = ids[self.done[ids] == 0], self.batch
        with progress.long_task(self.title if len(ids) > batch else None, len(ids)) as advance:
            for start in range(0, len(ids), batch):
                self.base.expect(ids[start : start + 2 * batch])
                self._fill(part := ids[start : start + batch])
                advance(len(part))

    def fill_all(self) -> None:
        """Make all that is missing.

        A process claims each batch. It first passes over those that others hold, so several work
        side by side, and then waits for what they have not finished.
        """
        missing, batch = self.missing, self.batch
        with progress.long_task(self.title if missing else None, missing) as advance:
            for wait in (0, -1):
                for ids, following in pairwise(
                    chain(self._missing(batch), [np.empty(0, np.int64)])
                ):
                    claim = self.folder / f".claim-{ids[0] // batch % CLAIMS}"
                    with suppress(Timeout), FileLock(claim, timeout=wait):
                        self._reopen()
                        self.base.expect(np.concatenate([ids, following]))
                        self._fill(ids)
                        advance(len(ids))

    def blank(self) -> Ids:
        """The ids whose files were damaged when their rows were made."""
        suspects = np.flatnonzero(self.done == checksums(np.zeros((1, 1), np.uint8)))
        return suspects[np.array([not self.rows[id].any() for id in suspects], bool)]

    def outdated(self, ids: Ids) -> np.ndarray:
        mask = may_have_changed(self.base, ids) & (self.done[ids] > 0)
        if mask.any():
            mask[mask] = differ(self.rows[ids[mask]], self.afresh(ids[mask]))
        return mask

    def afresh(self, ids: Ids) -> np.ndarray:
        """As `make`, but leaving no trace."""
        return self.make(ids)

    def forget(self, ids: Ids) -> None:
        with self.lock:
            self.done[ids] = 0
            self.done.flush()

    def _forget_replaced(self, reader: Reader) -> None:
        made, kept = np.flatnonzero(self.done), self._mapped("versions")
        title = "Checking for replaced images" if len(made) > LOOKED_UP else None
        with progress.long_task(title, len(made)) as advance:
            for ids in (made[at : at + LOOKED_UP] for at in range(0, len(made), LOOKED_UP)):
                self.forget(ids[reader.look_up_versions(ids) != kept[ids]])
                advance(len(ids))

    def _verify(self) -> None:
        """Check the rows, or an even sample of a large entry. One that is wrong spoils them all."""
        ids = spread(len(self), max(1, VERIFIED_BYTES // self.rows[0].nbytes))
        ids = ids[self.done[ids] > 0]
        if not np.array_equal(checksums(self.rows[ids]), self.done[ids]):
            log.warning("The cache in %s is damaged, and is being made again.", self.folder)
            self.done[:] = 0
            self.done.flush()

    def _reopen(self) -> None:
        """A network file system shows what other machines wrote only when a file is opened."""
        self.rows, self.done = self._mapped("rows"), self._mapped("done")

    def _mapped(self, name: str) -> np.memmap:
        return np.lib.format.open_memmap(self.folder / f"{name}.npy", "r+")

    def _missing(self, batch: int) -> Iterator[Ids]:
        for start in range(0, len(self), batch):
            if len(ids := start + np.flatnonzero(self.done[start : start + batch] == 0)):
                yield ids

    def _fill(self, ids: Ids) -> None:
        if not len(ids := ids[self.done[ids] == 0]):
            return
        versions = self._unlisted.look_up_versions(ids) if self._unlisted else None
        rows = self.make(ids)
        with self.lock:
            self._reopen()
            new = self.done[ids] == 0  # A row that another process may have read never changes.
            self.rows[ids[new]] = rows[new]
            self.rows.flush()
            if versions is not None:
                self._mapped("versions")[ids[new]] = versions[new]
            self.done[ids[new]] = checksums(self.rows[ids[new]])
            self.done.flush()

    def _entry(self, shelf: Path) -> Path:
        shelf.mkdir(parents=True, exist_ok=True)
        if stamp := self.base.stamp():
            return shelf / digest(stamp, self.base.fingerprint())
        # Nothing would show that these items had changed, so no later process may trust the rows.
        folder = Path(tempfile.mkdtemp(prefix=".private-", dir=shelf))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _column(self, name: str, shape: tuple[int, ...], dtype: type) -> np.memmap:
        """Open one array of the entry. If it is missing or damaged, the entry starts again."""
        path, full = self.folder / f"{name}.npy", (len(self), *shape)
        try:
            found = np.lib.format.open_memmap(path, "r")  # Unlike r+, this refuses a short file.
            fits = (found.shape, found.dtype) == (full, dtype)
            del found  # Windows cannot replace a file that is mapped.
            if fits:
                return np.lib.format.open_memmap(path, "r+")
        except (FileNotFoundError, ValueError, EOFError):
            pass
        (self.folder / "done.npy").unlink(missing_ok=True)
        with atomic.replacing(path) as scratch:
            np.lib.format.open_memmap(scratch, "w+", dtype, full).flush()
            if hasattr(os, "posix_fallocate"):  # A full disk under a mapping is a crash.
                with scratch.open("rb+") as file:
                    os.posix_fallocate(file.fileno(), 0, scratch.stat().st_size)
        return np.lib.format.open_memmap(path, "r+")


class Decoded(Cached):
    """The pixels of image files, so that each is decoded once for all rounds and runs."""

    title, batch = "Decoding", 4096

    def __init__(self, base: Source, cache: Path) -> None:
        channels, height, width = base.shape
        super().__init__(base, cache / "pixels", (height, width, channels), np.uint8)

    def fetch(self, ids: Ids) -> Tensor:
        return super().fetch(ids).permute(0, 3, 1, 2)

    def make(self, ids: Ids) -> np.ndarray:
        return self.base.fetch(ids).permute(0, 2, 3, 1).numpy()


def decode_once(source: Source, cache: Path) -> Source:
    """`source` behind a cache of its pixels, if it is a folder of a size that makes this wise."""
    if isinstance(source, ImageSource) and len(source) * source.item_bytes <= MOST_DECODED_BYTES:
        return Decoded(source, cache)
    return source
