"""Reading the images that an index names: files on this disk, URLs, and bytes packed in a file."""

import io
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import BinaryIO, Literal, Self

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from deepal.data import storage
from deepal.data.index import index_rows
from deepal.data.parquet_images import KEPT_PARQUET_BYTES, ParquetImages
from deepal.data.source import StoredFile, as_number, digest
from deepal.records import Ids
from deepal.runtime.keys import Columns, Hashes, Keys, as_column

log = logging.getLogger(__name__)

GONE_VERSION = 0
MOST_LISTED = 200_000  # A table's files on this disk are looked at up front, up to so many.
KEPT_BYTES, KEPT_IMAGES = 1 << 30, 4096
MOST_BATCH, LEAST_BATCH = 512, 16
SPAN_BYTES = 2 << 20  # Images that follow each other in a remote shard come in one such read.
SAMPLED_FOR_PRESENCE = 64


class Reader:
    """The images of `keys.columns`, an index. root: where its relative paths start.

    Images that must be fetched are fetched many at a time, ahead of need. The latest stay in
    memory, since each is first hashed and then decoded.
    """

    def __init__(self, root: str, keys: Keys, is_folder: bool = False) -> None:
        self.root, self.is_folder = root, is_folder
        self.index, self._key_column = keys.columns, keys.name
        self.keys: Sequence[str] = keys
        self.may_be_emptied = False
        self._kept: LRUCache[int, bytes] = LRUCache(KEPT_BYTES, _room_for)
        self._pending: dict[int, Future[dict[int, bytes]]] = {}
        self._lock, self._parquet = RLock(), ParquetImages()
        self._threads = ThreadPoolExecutor(storage.CONNECTIONS, "fetch")

    @classmethod
    def of_files(cls, root: str | Path, keys: Sequence[str]) -> Self:
        index = Columns([pa.table(index_rows(as_column(keys)))])
        return cls(str(root), Keys(index), is_folder=True)

    def take(self, positions: Ids, keys: Sequence[str] | None = None) -> "Reader":
        """As `Source.take`."""
        taken = Reader(
            self.root, Keys(self.index.take(positions), self._key_column), self.is_folder
        )
        taken.keys = keys or taken.keys
        return taken

    def follow(self, rescanned: "Reader") -> None:
        """Take up a watched folder as it is now, in place, so that every view of it follows."""
        self.index, self.keys = rescanned.index, rescanned.keys
        for outdated in ("listing", "cache_keys"):
            vars(self).pop(outdated, None)

    @property
    def names(self) -> str:
        """Stands for all the keys."""
        return "\n".join(self.keys) if self.is_folder else Keys(self.index, self._key_column).digest

    @cached_property
    def is_local(self) -> bool:
        """Whether the images are whole files on this disk, to judge by the first."""
        return not len(self.keys) or self._is_local(0)

    @cached_property
    def is_packed(self) -> bool:
        return not self.is_local and bool(self.index.cell("spare", 0))

    @property
    def reads_in_order(self) -> bool:
        """Whether images are far cheaper to read in order than here and there."""
        in_parquet = self.is_packed and bool(self.index.cell("column", 0))
        return in_parquet and self.index.numbers("size").sum() > KEPT_PARQUET_BYTES

    def is_missing(self, id: int) -> bool:
        """Whether the id has no row in the index any more."""
        return self.index.rows is not None and self.index.rows[id] < 0

    def file(self, id: int) -> StoredFile:
        is_plain = self._is_local(id) and not self.is_missing(id)
        return Path(self._place(id)) if is_plain else _Fetched(self, int(id))

    def is_there(self) -> bool:
        """Whether any of a sample exists. An unplugged disk may leave its folder behind."""
        if self.may_be_emptied:
            return Path(self.root).exists()
        ids = np.random.default_rng(0).permutation(min(len(self.keys), MOST_LISTED))
        return any(self.file(id).exists() for id in ids[:SAMPLED_FOR_PRESENCE].tolist())

    @cached_property
    def listing(self) -> np.ndarray | None:
        """What shows a change to any image, where one look at them all is cheap.

        For files on this disk it is [N, 3]: sizes, times and inodes. For others it is [N].
        """
        if not self.is_local:
            if self.index.cell("size", 0) < 0 or (sizes := self.index.numbers("size")).min() < 0:
                return None
            return sizes * self.is_packed << 32 | self.index.numbers("checksum")
        ids = range(len(self.keys))
        if not self.is_folder and not (len(ids) <= MOST_LISTED and all(map(self._is_local, ids))):
            return None
        return np.fromiter(map(self._stat, ids), np.dtype((np.int64, 3)), len(ids))

    def sizes(self) -> Ids | None:
        """[N], in bytes, where there is a listing."""
        if self.listing is None:
            return None
        return self.listing[:, 0] if self.is_local else self.index.numbers("size")

    def marks(self) -> Ids | None:
        """[N], where there is a listing: equal for copies, and seldom for other images."""
        return self.sizes() if self.is_local else self.listing

    @cached_property
    def cache_keys(self) -> Hashes:
        """[N]. Packed images of two files may share a key, so their checksums count too."""
        hashes = self.index.numbers(f"{self._key_column}_hash", np.uint64)
        if self.is_packed:
            hashes ^= self.index.numbers("checksum", np.uint64)
        missing = np.flatnonzero(hashes == 0)
        hashes[missing] = missing
        return hashes

    def versions(self, ids: Ids) -> Ids:
        """[n]: numbers that change whenever an image does, or `GONE_VERSION`."""
        if not self.is_local and self.listing is not None:
            return self.listing[ids]
        each = map if self.is_local else self._threads.map
        versions = dict(zip(ids.tolist(), each(self._looked_up, ids.tolist()), strict=True))
        unstated = np.array([id for id, version in versions.items() if version is None], np.int64)
        if len(unstated):
            _ = self._warned_of_downloads
        for rows in self.batches(unstated):
            versions |= {id: as_number(digest(self.fetched(id))) for id in unstated[rows].tolist()}
        return np.array([versions[id] for id in ids.tolist()], np.int64)

    @property
    def batch(self) -> int | None:
        """How many fetched images are held ready. The last batch and the next fit beside them."""
        if self.is_local:
            return None
        with self._lock:
            usual = self._kept.currsize / len(self._kept) if self._kept else 1
        return int(np.clip(KEPT_BYTES / (3 * usual), LEAST_BATCH, MOST_BATCH))

    def batches(self, ids: Ids) -> Iterator[Ids]:
        """Rows of `ids`, as many at a time as are held ready. The next are on their way."""
        size = self.batch or max(len(ids), 1)
        for start in range(0, len(ids), size):
            self.expect(ids[start : start + 2 * size])
            yield np.arange(start, min(start + size, len(ids)))

    def expect(self, ids: Ids) -> None:
        """These will be opened soon."""
        if self.is_local:
            return
        with self._lock:
            new = [id for id in ids.tolist() if not (self._kept.get(id) or id in self._pending)]
            for span in self._spans([id for id in new if not self.is_missing(id)]):
                self._pending |= dict.fromkeys(span, self._threads.submit(self._fetch, span))

    def fetched(self, id: int) -> bytes:
        """FileNotFoundError says that this one image is gone."""
        if self.is_missing(id):
            raise FileNotFoundError(self.keys[id])
        with self._lock:
            pending, kept = self._pending.get(id), self._kept.get(id)
        if pending:
            with suppress(CancelledError):
                return pending.result()[id]
        return self._fetch([id])[id] if kept is None else kept

    def _fetch(self, span: list[int]) -> dict[int, bytes]:
        try:
            found = self._read(span)
            with self._lock:
                self._kept.update(found)
            return found
        except storage.Outage:
            with self._lock:  # Or each waiting read would use up its tries before the command ends.
                for future in self._pending.values():
                    future.cancel()
                self._pending.clear()
            raise
        finally:
            with self._lock:
                for id in span:
                    self._pending.pop(id, None)

    def _read(self, span: list[int]) -> dict[int, bytes]:
        cell, place = self.index.cell, self._place(first := span[0])
        if not cell("spare", first):
            return {first: storage.read(place)}
        start, found = cell("start", first), {}
        with suppress(OSError, IndexError, KeyError, pa.ArrowException):
            if column := cell("column", first):
                found[first] = self._parquet.read(place, column, start)
            else:
                size = self._end(span[-1]) - start
                whole = storage.read(place, start, size) if size else b""
                found = {
                    id: whole[cell("start", id) - start : self._end(id) - start] for id in span
                }
        if not found or any(zlib.crc32(found[id]) != cell("checksum", id) for id in span):
            raise storage.Outage(
                f"{place} is gone, or has changed since it was indexed.\n"
                "Restore it if need be, and repeat the command. Nothing is lost."
            )
        return found

    def _spans(self, ids: list[int]) -> list[list[int]]:
        """The ids, in groups that one read fetches."""
        spans: list[list[int]] = []
        for id in ids:
            if spans and self._continues(spans[-1], id):
                spans[-1].append(id)
            else:
                spans.append([id])
        return spans

    def _continues(self, span: list[int], id: int) -> bool:
        cell = self.index.cell
        return (
            id == span[-1] + 1
            and bool(cell("spare", id))
            and not cell("column", id)
            and self._place(id) == self._place(span[0])
            and self._end(span[-1]) <= cell("start", id)
            and self._end(id) - cell("start", span[0]) <= SPAN_BYTES
        )

    def _looked_up(self, id: int) -> int | None:
        """None if the server states no version."""
        if self.is_missing(id):
            return GONE_VERSION
        if self._is_local(id):
            stat = self._stat(id)
            return hash(stat) if any(stat) else GONE_VERSION
        if (file := storage.described(self._place(id), "")) is None:
            return GONE_VERSION
        return file.mark if file.version else None

    @cached_property
    def _warned_of_downloads(self) -> None:
        log.warning(
            "The server states no date or ETag for its images, so each command downloads them to "
            "see whether they have changed. Download them once, and give that folder."
        )

    def _stat(self, id: int) -> tuple[int, int, int]:
        """Size, time and inode. The last shows two files swapping names."""
        with suppress(FileNotFoundError, NotADirectoryError):
            found = os.stat(self._place(id))  # noqa: PTH116 (twice as fast)
            return found.st_size, found.st_mtime_ns, found.st_ino % 2**63
        return 0, 0, 0

    def _is_local(self, id: int) -> bool:
        if self.is_folder:
            return not storage.is_url(self.root)
        return not (self.index.cell("spare", id) or storage.is_url(self._place(id)))

    def _place(self, id: int) -> str:
        if self.is_folder:
            return f"{self.root}/{self.keys[id]}"
        return storage.below(self.root, self.index.cell("file", id) or self.index.cell("key", id))

    def _end(self, id: int) -> int:
        return self.index.cell("start", id) + self.index.cell("size", id)


def _room_for(image: bytes) -> int:
    return min(max(len(image), KEPT_BYTES // KEPT_IMAGES), KEPT_BYTES)


@dataclass(frozen=True)
class _Fetched:
    """A `StoredFile`."""

    reader: Reader
    id: int

    def __str__(self) -> str:
        return self.reader.keys[self.id]

    @property
    def suffix(self) -> str:
        return storage.ending(str(self))

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        """All is read before any is decoded, so a failing read cannot pass for damage."""
        return io.BytesIO(self.reader.fetched(self.id))

    def exists(self) -> bool:
        with suppress(FileNotFoundError):
            return self.reader.fetched(self.id) is not None
        return False
