"""The images that an index names."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache

from deepal.data import storage
from deepal.data.fetching import FetchingReader
from deepal.data.folder import FolderReader
from deepal.data.reader import StoredFile
from deepal.data.scanners.table_files import parquet_file
from deepal.data.source import digest
from deepal.records import Ids
from deepal.runtime.keys import Columns, PackedKeys, arrow

MOST_WATCHED = 200_000  # Up to so many files on this disk are each checked for changes.
KEPT_PARQUET_BYTES = 1 << 30
BLOCK_ROWS, SPAN_BYTES = 64, 2 << 20


class IndexedReader(FetchingReader):
    """root: where relative paths start. keys: `key` or `spare`."""

    root: str

    def __init__(self, root: str, index: Columns, keys: str = "key") -> None:
        super().__init__()
        self.root, self.index, self.keys = root, index, PackedKeys(index, keys)
        self._parquet = _ParquetImages()
        self._spans: dict[int, _Span] = {}

    def file(self, id: int) -> StoredFile:
        is_plain = self.index.cell("size", id) < 0 and not storage.is_url(place := self._place(id))
        return Path(place) if is_plain else super().file(id)

    def expect(self, ids: Ids) -> None:
        if len(ids) and not isinstance(self.file(ids[0]), Path):
            self._join_neighbours([id for id in ids.tolist() if id not in self._kept])
            super().expect(ids)

    def load(self, id: int) -> bytes:
        place, cell = self._place(id), lambda name: self.index.cell(name, id)
        if (size := cell("size")) < 0:
            return storage.read(place)
        try:
            if column := cell("column"):
                found = self._parquet.read(place, column, cell("start"))
            elif span := self._spans.pop(id, None):
                found = span.read(cell("start"), size)
            else:
                found = storage.read(place, cell("start"), size) if size else b""
        except (OSError, IndexError, KeyError, arrow().ArrowException):
            found = None
        if found is None or (len(found), zlib.crc32(found)) != (size, cell("checksum")):
            raise storage.Outage(
                f"{place} is gone, or has changed since it was indexed.\n"
                "Restore it if need be, and repeat the command. Nothing is lost."
            )
        return found

    @cached_property
    def sees_changes(self) -> bool:  # type: ignore[override]
        return bool(self._watched) or self.index.cell("size", 0) >= 0

    @cached_property
    def reads_in_order(self) -> bool:  # type: ignore[override]
        return bool(self.index.cell("column", 0)) and self.sizes.sum() > KEPT_PARQUET_BYTES

    @property
    def names(self) -> str:
        assert isinstance(self.keys, PackedKeys)
        return self.keys.digest

    @property
    def sizes(self) -> Ids:
        return self._watched.sizes if self._watched else self.index.numbers("size")

    @property
    def marks(self) -> Ids | None:
        if self._watched or self.index.cell("size", 0) < 0:
            return self._watched.sizes if self._watched else None
        return self.sizes << 32 | self.index.numbers("checksum")

    @cached_property
    def version(self) -> str:
        """Packed images have the same on any machine, wherever their files lie."""
        if self._watched:
            return digest(self.names, self._watched.version)
        marks = self.marks
        return digest(self.names, self.root if marks is None else marks.tobytes())

    @property
    def versions(self) -> Ids:
        if self._watched:
            return self._watched.versions
        unknown = np.broadcast_to(int(digest(self.root)[:15], 16), len(self.keys))
        return unknown if (marks := self.marks) is None else marks

    def look_up_versions(self, ids: Ids) -> Ids:
        is_remote = len(ids) and storage.is_url(self._place(ids[0]))
        each = self._pool.map if is_remote else map
        return np.fromiter(each(self._version_of, ids.tolist()), np.int64, len(ids))

    def _version_of(self, id: int) -> int:
        """0 if it is gone. Where a server states no version, the bytes stand for one."""
        with suppress(FileNotFoundError):
            if file := storage.described(self._place(id), ""):
                return int(digest(str(file.size), file.version or self.load(id))[:15], 16)
        return 0

    def is_touched(self, id: int) -> bool:
        return bool(self._watched and self._watched.is_touched(id))

    @cached_property
    def _watched(self) -> FolderReader | None:
        if len(self.keys) > MOST_WATCHED or self.index.cell("size", 0) >= 0:
            return None
        places = [storage.below(self.root, key) for key in self.keys]
        return None if any(map(storage.is_url, places)) else FolderReader(Path(), places)

    def _join_neighbours(self, ids: list[int]) -> None:
        """Images that follow each other in a remote shard come in one read."""
        if not storage.is_url(self.root) or self.index.cell("size", 0) < 0:
            return
        span, spans = None, {}
        for before, id in pairwise([-2, *ids]):
            if self.index.cell("column", id):
                return
            place, start = self._place(id), self.index.cell("start", id)
            end = start + self.index.cell("size", id)
            follows = span is not None and id == before + 1 and place == span.place
            if not (span and follows and span.end <= start and end - span.start <= SPAN_BYTES):
                span = _Span(place, start, end)
            span.end = end
            spans[id] = span
        self._spans |= spans  # Only now, since another thread may read one at once.

    def _give_up(self) -> None:
        self._spans.clear()
        super()._give_up()

    def _place(self, id: int) -> str:
        return storage.below(self.root, self.index.cell("file", id) or self.index.cell("key", id))


@dataclass
class _Span:
    place: str
    start: int
    end: int
    _lock: Lock = field(default_factory=Lock)
    _found: bytes | storage.Outage | None = None

    def read(self, start: int, size: int) -> bytes:
        """An outage is met once, and not by each image in turn."""
        with self._lock:
            if self._found is None:
                try:
                    self._found = storage.read(self.place, self.start, self.end - self.start)
                except storage.Outage as outage:
                    self._found = outage
        if isinstance(self._found, storage.Outage):
            raise self._found
        return self._found[start - self.start : start - self.start + size]


class _ParquetImages:
    """A row group can only be read from its start, so what comes by on the way is kept."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._blocks: LRUCache[tuple[str, int, int], Any] = LRUCache(
            KEPT_PARQUET_BYTES, lambda block: min(block.nbytes, KEPT_PARQUET_BYTES)
        )
        self._file: tuple[str, Any] | None = None
        self._cursor: tuple[tuple[str, int, int], Iterator[Any]] | None = None
        self._starts: dict[str, Ids] = {}

    def read(self, place: str, column: str, row: int) -> bytes:
        with self._lock:
            if place not in self._starts:
                self._opened(place)
            group = int(np.searchsorted(self._starts[place], row, "right")) - 1
            block, within = divmod(row - int(self._starts[place][group]), BLOCK_ROWS)
            if (place, group, block) not in self._blocks:
                self._read_up_to(place, column, group, block)
            found = self._blocks[place, group, block][within].as_py()
        return (found["bytes"] if isinstance(found, dict) else found) or b""

    def _opened(self, place: str) -> Any:
        if self._file is None or self._file[0] != place:
            if (listed := storage.described(place, "")) is None:
                raise FileNotFoundError(place)
            table = parquet_file(listed)
            counts = (table.metadata.row_group(n).num_rows for n in range(table.num_row_groups))
            self._starts[place] = np.cumsum([0, *counts])
            self._file = place, table
        return self._file[1]

    def _read_up_to(self, place: str, column: str, group: int, block: int) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor is None or cursor[0][:2] != (place, group) or cursor[0][2] > block:
            cursor = (
                (place, group, 0),
                self._opened(place).iter_batches(BLOCK_ROWS, [group], [column]),
            )
        for number, batch in zip(range(cursor[0][2], block + 1), cursor[1], strict=False):
            self._blocks[place, group, number] = batch[0]
        self._cursor = (place, group, block + 1), cursor[1]
