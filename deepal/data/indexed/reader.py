"""The images that an index names."""

import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from deepal.data import storage
from deepal.data.fetching import FetchingReader
from deepal.data.folder import FolderReader
from deepal.data.indexed.table_files import parquet_file
from deepal.data.reader import StoredFile
from deepal.data.source import digest
from deepal.records import Ids
from deepal.runtime.keys import Columns, PackedKeys, arrow

MOST_WATCHED = 200_000  # Up to so many files on this disk are each checked for changes.
KEPT_PARQUET_BYTES = 1 << 30
BLOCK_ROWS = 64


class IndexedReader(FetchingReader):
    """root: where relative paths start. keys: `key` or `spare`."""

    root: str

    def __init__(self, root: str, index: Columns, keys: str = "key") -> None:
        super().__init__()
        self.root, self.index, self.keys = root, index, PackedKeys(index, keys)
        self._parquet = _ParquetImages()

    def file(self, id: int) -> StoredFile:
        is_plain = self.index.cell("size", id) < 0 and not storage.is_url(place := self._place(id))
        return Path(place) if is_plain else super().file(id)

    def expect(self, ids: Ids) -> None:
        if len(ids) and not isinstance(self.file(ids[0]), Path):
            super().expect(ids)

    def load(self, id: int) -> bytes:
        place, cell = self._place(id), lambda name: self.index.cell(name, id)
        if (size := cell("size")) < 0:
            return storage.read(place)
        try:
            if column := cell("column"):
                found = self._parquet.read(place, column, cell("start"))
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

    def is_touched(self, id: int) -> bool:
        return bool(self._watched and self._watched.is_touched(id))

    @cached_property
    def _watched(self) -> FolderReader | None:
        if len(self.keys) > MOST_WATCHED or self.index.cell("size", 0) >= 0:
            return None
        places = [storage.below(self.root, key) for key in self.keys]
        return None if any(map(storage.is_url, places)) else FolderReader(Path(), places)

    def _place(self, id: int) -> str:
        return storage.below(self.root, self.index.cell("file", id) or self.index.cell("key", id))


class _ParquetImages:
    """A row group can only be read from its start, so what comes by on the way is kept."""

    def __init__(self) -> None:
        self._lock, self._bytes = Lock(), 0
        self._blocks: dict[tuple[str, int, int], Any] = {}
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
            if (old := self._blocks.pop((place, group, number), None)) is not None:
                self._bytes -= old.nbytes
            while self._blocks and self._bytes > KEPT_PARQUET_BYTES:
                self._bytes -= self._blocks.pop(next(iter(self._blocks))).nbytes
            self._blocks[place, group, number] = batch[0]
            self._bytes += batch[0].nbytes
        self._cursor = (place, group, block + 1), cursor[1]
