"""Images that are cells of Parquet files."""

from collections.abc import Iterator
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache

from deepal.data import storage
from deepal.records import Ids

KEPT_PARQUET_BYTES = 1 << 30
BLOCK_ROWS = 64


def parquet_file(file: storage.Listed) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(storage.opened(file), buffer_size=1 << 20, pre_buffer=False)


class ParquetImages:
    """A row group can only be read from its start, so the blocks before a wanted one are cached."""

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
