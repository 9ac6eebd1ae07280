"""Rows that are costly to make, made once, and shared between runs, processes and machines."""

import math
import shutil
import tempfile
import weakref
from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count, pairwise
from pathlib import Path
from threading import RLock

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from deepal.data import eviction
from deepal.data.encoded import ImageSource
from deepal.data.parts import DAMAGED, SMALL, UNKNOWN, Part, merge, oldest_first, part_files
from deepal.data.source import Source, View, digest
from deepal.records import Ids
from deepal.runtime import progress
from deepal.runtime.keys import HashIndex
from deepal.runtime.launched import own_share

CLAIMS = 256
MOST_SMALL_PARTS, FINAL_BYTES = 16, 32 << 20
# Processes that share a pool cut it into about so many blocks, of a size between these.
USUAL_BLOCKS, LEAST_BLOCK, MOST_BLOCK = 1024, 64, 65_536
ROUNDING = 0.02  # The most that two rows of one picture differ by, as a share of their length.
MOST_DECODED_BYTES = 4 << 30


class Cached(View):
    """A row for each item of `base`, made on first use and kept in the parts of one entry.

    A row is found by its item's key, and is used only if it has the item's present version. That
    is checked once for each scan. So a pool may gain, lose and reorder items, and keep its rows.
    A damaged file's row is zero. made: how many rows this process has made.
    """

    title: str

    def __init__(self, base: Source, shelf: Path, shape: tuple[int, ...], dtype: type) -> None:
        super().__init__(base)
        self.files = base if isinstance(base, ImageSource) else None
        self._row_shape, self._row_type, self.made = shape, dtype, 0
        self._place, self._processes = own_share()
        with eviction.writing(shelf.parent):
            self.folder = self._entry(shelf)
            if self.is_shared:
                eviction.lease(self.folder)
            else:
                size = len(self) * math.prod(shape) * np.dtype(dtype).itemsize
                weakref.finalize(self, eviction.hold(self.folder, size))
        self._parts: dict[int, Part] = {}
        self._numbers, self._part_files, self._lock = count(1), set[Path](), RLock()
        # For each id: the number of its part or else 0, its row there, and whether that is checked.
        self._part, self._row = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self._checked = np.zeros(0, bool)
        self._checked_scan: object = None
        self._index: HashIndex | None = None
        self.refresh(trusts_new_parts=False)
        self._index = None  # It is large, and is needed again only if further parts appear.

    @property
    @abstractmethod
    def batch(self) -> int:
        """How many rows are made at a time."""

    @abstractmethod
    def make(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """The rows for these items, and the digests of their files or else `UNKNOWN`."""

    @property
    def is_shared(self) -> bool:
        """Whether this is one of several processes that were started to share the work."""
        return self._processes > 1

    @property
    def missing(self) -> int:
        return len(self) - int(np.count_nonzero(self._part))

    def has(self, ids: Ids) -> np.ndarray:
        """A mask of those that have a row, checked or not."""
        return self._part[ids] > 0

    def fetch(self, ids: Ids) -> Tensor:
        self.fill(ids)
        return torch.from_numpy(self._gathered("rows", ids))

    def stored(self, ids: Ids) -> list[tuple[np.ndarray, Ids]]:
        if len(self._row_shape) > 1:
            return []
        self.fill(ids)
        with self._lock:
            runs = np.split(ids, np.flatnonzero(np.diff(self._part[ids])) + 1)
            if len(runs) > 1 + len(ids) // LEAST_BLOCK:  # They are scattered over the parts.
                return [(self._gathered("rows", ids), np.arange(len(ids)))]
            return [
                (self._parts[self._part[run[0]]].rows, self._row[run].astype(int)) for run in runs
            ]

    def digests(self, ids: Ids) -> np.ndarray:
        """The digests that the files had when their rows were made, or `DAMAGED`."""
        self.fill(ids)
        return self._gathered("digests", ids)

    def fill(self, ids: Ids) -> None:
        """Make those of `ids` that are missing, in their order."""
        if self._checked_scan == self._scan and self._checked.take(ids).all():
            return
        ids, batch = self._due(ids), self.batch
        with progress.long_task(self.title if len(ids) > batch else None, len(ids)) as advance:
            for start in range(0, len(ids), batch):
                self._make_part(ids[start : start + batch], ids[start + batch : start + 2 * batch])
                advance(len(ids[start : start + batch]))

    def fill_all(self, only_own_share: bool = False) -> None:
        """Make all that is missing, side by side with any other processes.

        Those that were started together each begin with their own share of the blocks. Others
        claim a block by a lock: they first pass over what is claimed, and then wait for it.
        """
        size = self.batch
        if self.is_shared:
            size = int(np.clip(len(self) // USUAL_BLOCKS, LEAST_BLOCK, MOST_BLOCK))
        shares = np.array_split(np.arange(0, len(self), size), self._processes)
        shares = shares[self._place :] + shares[: self._place]
        starts = (shares[0] if only_own_share else np.concatenate(shares)).tolist()
        blocks = [(start, min(start + size, len(self))) for start in starts]
        title = "Checking for replaced images" if len(self) - self.missing > MOST_BLOCK else None
        with progress.long_task(title, len(blocks)) as advance:
            for block in blocks:
                self._check(np.arange(*block))
                advance(1)
        blocks = [block for block in blocks if not self._checked[slice(*block)].all()]
        total = sum(np.count_nonzero(~self._checked[slice(*block)]) for block in blocks)
        with progress.long_task(self.title if total else None, int(total)) as advance:
            for wait in (0, -1):
                for block, following in pairwise([*blocks, (0, 0)]):
                    with suppress(Timeout), self._claim(block[0] // size, wait):
                        if len(ids := self._due(np.arange(*block))):
                            self._make_part(ids, np.arange(*following))
                            advance(len(ids))

    def outdated(self, ids: Ids) -> np.ndarray:
        """Both the bytes and the row must differ: new tags change one, a new decoder the other."""
        mask = np.zeros(len(ids), bool)
        if self.files is None:
            return mask
        self.refresh()
        rows = np.flatnonzero(self._checked[ids])
        rows = rows[self._versions(ids[rows]) != self._gathered("versions", ids[rows])]
        for start in range(0, len(rows), self.batch):
            some = rows[start : start + self.batch]
            now, digests = self.make(ids[some])
            is_rewritten = (digests == UNKNOWN) | (digests != self._gathered("digests", ids[some]))
            mask[some] = is_rewritten & differ(self._gathered("rows", ids[some]), now)
        return mask

    def _due(self, ids: Ids) -> Ids:
        """Those that have no row of their present version, once each and in order."""
        self.refresh()
        ids = ids[~self._checked[ids]]
        ids = ids[np.sort(np.unique(ids, return_index=True)[1])]
        self._check(ids)
        return ids[~self._checked[ids]]

    def _check(self, ids: Ids) -> None:
        """Mark as checked those that have a row of their present version."""
        ids = ids[self.has(ids) & ~self._checked[ids]]
        versions = self._versions(ids)
        with self._lock:  # Until a row is checked, another thread's `refresh` may replace it.
            ids = ids[versions == self._gathered("versions", ids)]
            blank = ids[self._gathered("digests", ids) == DAMAGED]
            mended = np.setdiff1d(blank, self.base.unreadable(blank))  # Such as by a new codec.
            self._checked[ids[~np.isin(ids, mended)]] = True

    def _make_part(self, ids: Ids, following: Ids) -> None:
        """following: ids that will be made next, and may be fetched meanwhile."""
        pieces, batch = [], self.batch
        ahead = np.concatenate([ids, following[~self.has(following)]])
        for start in range(0, len(ids), batch):
            self.base.expect(ahead[start : start + 2 * batch])
            some = ids[start : start + batch]
            versions = self._versions(some)  # First, so that no row is older than its version.
            rows, digests = self.make(some)
            digests[self.base.failed(some)] = DAMAGED
            pieces.append((self._keys(some), versions, digests, rows))
        columns = [np.concatenate(column) for column in zip(*pieces, strict=True)]
        is_final = self.is_shared or columns[-1].nbytes >= FINAL_BYTES
        with self._lock, eviction.writing(self.folder.parent.parent):
            file = Part.write(self.folder, columns, is_final)
            part = self._read(file) or Part(file, *columns)  # Another process may have merged it.
            self._adopt(part, np.arange(len(ids)), ids)
            self._checked[ids] = True
            self.made += len(ids)
            on_disk = (part for part in self._parts.values() if part.file in self._part_files)
            small = [part for part in on_disk if part.file.suffix == SMALL]
            if len(small) > MOST_SMALL_PARTS and not self.is_shared:
                merge(small, FINAL_BYTES)
                self.refresh()

    def refresh(self, trusts_new_parts: bool = True) -> None:
        """Take up a new scan, and the parts that have appeared. A newer row replaces an older.

        trusts_new_parts: what a cluster's other processes write from now on needs no check.
        """
        with self._lock:
            if self._checked_scan != self._scan:
                added = (0, len(self) - len(self._part))
                self._part, self._row = np.pad(self._part, added), np.pad(self._row, added)
                self._checked, self._index = np.zeros(len(self), bool), None
                self._checked_scan = self._scan
            before, self._part_files = self._part_files, part_files(self.folder)
            for part in filter(None, map(self._read, oldest_first(self._part_files - before))):
                self._index = self._index or HashIndex(self._keys(np.arange(len(self._part))))
                ids = self._index.positions(part.keys)
                rows = np.flatnonzero((ids >= 0) & ~self._checked[ids])
                self._adopt(part, rows, ids[rows])
                if trusts_new_parts and self.is_shared:
                    self._checked[ids[rows[part.digests[rows] != DAMAGED]]] = True
            if deleted := before - self._part_files:
                self._follow_merge(deleted)

    def _follow_merge(self, deleted: set[Path]) -> None:
        """Find the rows of these parts in the parts that replaced them, and free their memory."""
        merged = {number for number, part in self._parts.items() if part.file in deleted}
        ids = np.flatnonzero(np.isin(self._part, [*merged]))
        for number, part in reversed(self._parts.items()):
            if len(ids) and part.file in self._part_files:
                rows = HashIndex(part.row_hashes).positions(self._gathered("row_hashes", ids))
                self._part[ids[rows >= 0]], self._row[ids[rows >= 0]] = number, rows[rows >= 0]
                ids = ids[rows < 0]
        for number in merged.difference(self._part[ids].tolist()):
            del self._parts[number]

    def _read(self, file: Path) -> Part | None:
        self._part_files.add(file)
        return Part.read(file, self._row_shape, self._row_type)

    def _adopt(self, part: Part, rows: Ids, ids: Ids) -> None:
        self._parts[number := next(self._numbers)] = part
        self._part[ids], self._row[ids] = number, rows

    def _gathered(self, column: str, ids: Ids) -> np.ndarray:
        """A column of the parts, for ids that have rows."""
        dtype = {"versions": np.int64, "rows": self._row_type}.get(column, np.uint64)
        shape = self._row_shape if column == "rows" else ()
        found: np.ndarray = np.empty((len(ids), *shape), dtype)
        with self._lock:
            order = np.argsort(self._part[ids], kind="stable")
            numbers, firsts = np.unique(self._part[ids[order]], return_index=True)
            for number, places in zip(numbers, np.split(order, firsts[1:]), strict=False):
                found[places] = getattr(self._parts[number], column).take(self._row[ids[places]], 0)
        return found

    @property
    def _scan(self) -> object:
        """Changes when a watched folder is scanned again, or when items are synthesised."""
        return self.files.reader.index if self.files else len(self)

    def _versions(self, ids: Ids) -> Ids:
        return self.files.versions(ids) if self.files else np.zeros(len(ids), np.int64)

    def _keys(self, ids: Ids) -> np.ndarray:
        return self.files.reader.cache_keys[ids] if self.files else ids.astype(np.uint64)

    def _claim(self, block: int, wait: float) -> AbstractContextManager[object]:
        """Lock a block, except on a cluster, whose file system may have no locks."""
        if self.is_shared:
            return nullcontext()
        return FileLock(self.folder / f".claim-{block % CLAIMS}", timeout=wait)

    def _entry(self, shelf: Path) -> Path:
        shelf.mkdir(parents=True, exist_ok=True)
        if self.files:
            return shelf / digest(self.files.decoding, self.files.reader.root)
        if stamp := self.base.stamp():
            return shelf / digest(stamp, self.base.fingerprint())
        # Nothing would show that these items had changed, so no other process may trust the rows.
        self._place, self._processes = 0, 1
        folder = Path(tempfile.mkdtemp(prefix=".private-", dir=shelf))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder


class Decoded(Cached):
    """The pixels of image files, so that each is decoded once for all rounds and runs."""

    title, batch = "Decoding", 4096

    def __init__(self, base: Source, cache: Path) -> None:
        channels, height, width = base.shape
        super().__init__(base, cache / "pixels", (height, width, channels), np.uint8)

    def fetch(self, ids: Ids) -> Tensor:
        return super().fetch(ids).permute(0, 3, 1, 2)

    def make(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        pixels = self.base.fetch(ids).permute(0, 2, 3, 1).numpy()
        return pixels, np.full(len(ids), UNKNOWN, np.uint64)


def decode_once(source: Source, cache: Path) -> Source:
    """`source` behind a cache of its pixels, if it is image files and those would fit."""
    if isinstance(source, ImageSource) and len(source) * source.item_bytes <= MOST_DECODED_BYTES:
        return Decoded(source, cache)
    return source


def differ(kept: np.ndarray, now: np.ndarray) -> np.ndarray:
    """A mask of the rows that differ by more than rounding."""
    kept, now = (rows.reshape(len(rows), -1).astype(np.float32) for rows in (kept, now))
    return np.linalg.norm(kept - now, axis=1) > ROUNDING * np.linalg.norm(now, axis=1)
