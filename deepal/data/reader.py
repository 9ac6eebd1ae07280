"""Reading the images that an index names: files on this disk, URLs, and bytes packed in a file."""

import io
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import BinaryIO, Literal, Self

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from deepal.data import remote, storage
from deepal.data.index import index_rows
from deepal.data.parquet_images import KEPT_PARQUET_BYTES, ParquetImages
from deepal.data.source import StoredFile, as_number, digest, spread
from deepal.records import Ids
from deepal.runtime.keys import BATCH, Columns, Hashes, Keys, as_column

log = logging.getLogger(__name__)

GONE_VERSION, _UNSTATED = 0, -1  # The second is for a server that states no version.
MOST_LISTED = 200_000  # A table's files on this disk are looked at up front, up to so many.
KEPT_BYTES, KEPT_IMAGES = 1 << 30, 4096
MOST_BATCH, LEAST_BATCH = 512, 16
SPAN_BYTES = 2 << 20  # Images that follow each other in a remote shard come in one such read.
SAMPLED_FOR_PRESENCE, PROBED = 64, 12


class Reader:
    """The images of `keys.columns`, an index. root: where its relative paths start.

    Images that must be fetched are fetched many at a time, ahead of need. The latest stay in
    memory, since each is first hashed and then decoded.
    is_watched: whether it is a folder that images come to and go from, so that it may be empty.
    """

    def __init__(self, root: str, keys: Keys, is_folder: bool = False) -> None:
        self.root, self.is_folder, self.is_watched = root, is_folder, False
        self.index, self._index_keys = keys.columns, keys
        self.keys: Sequence[str] = keys
        self._kept: LRUCache[int, bytes] = LRUCache(KEPT_BYTES, _room_for)
        self._pending: dict[int, Future[dict[int, bytes]]] = {}
        self._lock, self._parquet, self._has_warned = RLock(), ParquetImages(), False
        self._threads = ThreadPoolExecutor(remote.CONNECTIONS, "fetch")

    @classmethod
    def of_files(cls, root: str | Path, keys: Sequence[str]) -> Self:
        index = Columns([pa.table(index_rows(as_column(keys)))])
        return cls(str(root), Keys(index), is_folder=True)

    def take(self, positions: Ids, keys: Sequence[str] | None = None) -> "Reader":
        """As `Source.take`."""
        taken = Reader(self.root, self._index_keys.take(positions), self.is_folder)
        taken.keys, taken.is_watched = keys or taken.keys, self.is_watched
        return taken

    def follow(self, rescanned: "Reader") -> None:
        """Take up a watched folder as it is now, in place, so that every view of it follows."""
        self.index, self._index_keys = rescanned.index, rescanned._index_keys
        self.keys, self.is_watched = rescanned.keys, True
        for outdated in ("listing", "cache_keys"):
            vars(self).pop(outdated, None)

    @property
    def names(self) -> str:
        """A text that changes with any key."""
        return "\n".join(self.keys) if self.is_folder else self._index_keys.digest

    @cached_property
    def is_local(self) -> bool:
        """Whether the images are whole files on this disk, to judge by the first."""
        return not len(self.keys) or self._local_path(0) is not None

    @cached_property
    def is_packed(self) -> bool:
        """Whether the images lie inside shards or tables."""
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
        path = None if self.is_missing(id) else self._local_path(id)
        return Path(path) if path else _Fetched(self, int(id))

    def sample_ids(self, count: int) -> Ids:
        """Evenly spaced among the ids that are not missing."""
        if self.index.rows is None:
            return spread(len(self.keys), count)
        present = np.flatnonzero(self.index.rows >= 0)
        return present[spread(len(present), count)]

    def is_there(self) -> bool:
        """Whether any of a sample exists. An unplugged disk may leave its folder behind."""
        if self.is_watched:
            return Path(self.root).exists()
        return any(self.file(id).exists() for id in self._presence_sample)

    @cached_property
    def _presence_sample(self) -> list[int]:
        return self.sample_ids(SAMPLED_FOR_PRESENCE).tolist()

    @cached_property
    def listing(self) -> np.ndarray | None:
        """Numbers that show a change to any image. None where getting them all would be slow.

        For files on this disk it is [N, 3]: sizes, times and inodes. For others it is [N].
        """
        if not self.is_local:
            if self.index.cell("size", 0) < 0 or (sizes := self.index.numbers("size")).min() < 0:
                return None
            return sizes * self.is_packed << 32 | self.index.numbers("checksum")
        if len(self.keys) > MOST_LISTED and not self.is_folder:
            return None
        paths = [*filter(None, map(self._local_path, range(len(self.keys))))]
        if len(paths) < len(self.keys):
            return None
        return np.fromiter(map(_stat, paths), np.dtype((np.int64, 3)), len(paths))

    def sizes(self) -> Ids | None:
        """[N], in bytes, where there is a listing."""
        if self.listing is None:
            return None
        return self.listing[:, 0] if self.is_local else self.index.numbers("size")

    def copy_hints(self) -> Ids | None:
        """[N], where there is a listing: equal for copies, and seldom for other images."""
        return self.sizes() if self.is_local else self.listing

    @cached_property
    def cache_keys(self) -> Hashes:
        """[N]. Packed images of two files may share a key, so their checksums count too."""
        hashes = self._index_keys.hashes()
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
        chunks = (ids[start : start + BATCH].tolist() for start in range(0, len(ids), BATCH))
        versions = np.fromiter((x for some in chunks for x in each(self._version, some)), np.int64)
        unstated = np.flatnonzero(versions == _UNSTATED)
        if len(unstated) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The server states no date or ETag for its images, so each command downloads them "
                "to see whether they have changed. Download them once, and give that folder."
            )
        for rows in (unstated[some] for some in self.batches(ids[unstated])):
            versions[rows] = [as_number(digest(self.fetched(id))) for id in ids[rows].tolist()]
        return versions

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
        except remote.Outage:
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
            with self._gone_if_alone(place):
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
            raise remote.Outage(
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

    def _version(self, id: int) -> int:
        if self.is_missing(id):
            return GONE_VERSION
        if path := self._local_path(id):
            return hash(stat) if any(stat := _stat(path)) else GONE_VERSION
        with suppress(FileNotFoundError), self._gone_if_alone(place := self._place(id)):
            if file := storage.described(place, ""):
                return file.mark if file.version else _UNSTATED
        return GONE_VERSION

    @contextmanager
    def _gone_if_alone(self, place: str) -> Iterator[None]:
        """A forbidden address, or one on a dead host, is no outage while others answer."""
        try:
            yield
        except remote.Outage as failure:
            whole = Columns(self.index.parts)  # This reader may have only that one row.
            rows = spread(len(whole), PROBED).tolist()
            cells = (whole.cell("file", row) or whole.cell("key", row) for row in rows)
            others = [storage.below(self.root, cell) for cell in cells]
            if remote.is_alone(failure, place, [*filter(storage.is_url, others)]):
                raise FileNotFoundError(str(failure).partition("\n")[0]) from None
            raise

    def _local_path(self, id: int) -> str | None:
        """None unless the image is a whole file on this disk."""
        is_packed = not self.is_folder and self.index.cell("spare", id)
        return None if is_packed or storage.is_url(place := self._place(id)) else place

    def _place(self, id: int) -> str:
        if self.is_folder:
            return f"{self.root}/{self.keys[id]}"
        return storage.below(self.root, self.index.cell("file", id) or self.index.cell("key", id))

    def _end(self, id: int) -> int:
        return self.index.cell("start", id) + self.index.cell("size", id)


def _stat(path: str) -> tuple[int, int, int]:
    """Size, time and inode. The last shows two files swapping names."""
    with suppress(FileNotFoundError, NotADirectoryError):
        found = os.stat(path)  # noqa: PTH116 (twice as fast)
        return found.st_size, found.st_mtime_ns, found.st_ino % 2**63
    return 0, 0, 0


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
