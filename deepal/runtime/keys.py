"""Arrow columns that stay on disk, and a pool's keys as one of them, matched by their hashes."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from os.path import commonprefix
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime import atomic

BATCH = 1 << 16
KEY_SCHEMA = pa.schema({"key": "string", "key_hash": "uint64"})
Hashes = NDArray[np.uint64]


class Columns:
    """Some Arrow files or tables, one after another. rows: those in use, or None for all.

    A row of −1 stands for one that is missing.
    """

    def __init__(self, parts: Sequence[Path | pa.Table]) -> None:
        self.parts = parts
        self.rows: Ids | None = None

    def __len__(self) -> int:
        return len(self.table) if self.rows is None else len(self.rows)

    @cached_property
    def table(self) -> pa.Table:
        """Of all the rows. Files are mapped, so only what is looked at is read."""
        return pa.concat_tables(_mapped(x) if isinstance(x, Path) else x for x in self.parts)

    def take(self, positions: Ids) -> Self:
        other = copy(self)
        other.rows = positions if self.rows is None else np.append(self.rows, -1)[positions]
        return other

    def cell(self, name: str, position: int) -> Any:
        value = self.table[name][int(position if self.rows is None else self.rows[position])]
        if isinstance(value, pa.StringScalar) and value.is_valid:
            return _decoded(value.as_buffer().to_pybytes())
        return value.as_py()

    def numbers(self, name: str, dtype: type = np.int64) -> NDArray[Any]:
        """A whole column, with 0 for a missing row."""
        found: NDArray[Any] = np.zeros(len(self.table) + 1, dtype)
        start = 0
        for batch in self._stored_batches([name]):
            found[start : start + len(batch)] = batch[name].to_numpy()
            start += len(batch)
        return found[:-1] if self.rows is None else found[self.rows]

    def batches(self, *names: str) -> Iterator[pa.RecordBatch]:
        """The rows in use must be in ascending order."""
        start = 0
        for batch in self._stored_batches(names):
            end = start + len(batch)
            if self.rows is not None:
                first, last = np.searchsorted(self.rows, [start, end])
                batch = batch.take(self.rows[first:last] - start)
            start = end
            yield batch.select(names)

    def shared_start(self, name: str) -> str:
        """What all the texts of a column begin with."""
        ranges = (pc.min_max(batch[0]).as_py() for batch in filter(len, self.batches(name)))
        return commonprefix([end for ends in ranges for end in ends.values()])  # noqa: RUF071

    def _stored_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Files are read and not mapped, so that a pass over them leaves nothing in memory."""
        fields = sorted(map(self.table.column_names.index, names))
        options = pa.ipc.IpcReadOptions(included_fields=fields)
        for part in self.parts:
            if isinstance(part, pa.Table):
                for start in range(0, len(part), BATCH):
                    yield from part[start : start + BATCH].combine_chunks().to_batches()
                continue
            with pa.OSFile(str(part)) as file:
                reader = pa.ipc.open_file(file, options=options)
                yield from map(reader.get_batch, range(reader.num_record_batches))


class Keys(Sequence[str]):
    """The column `name` of `columns`, which has their hashes as `<name>_hash`."""

    def __init__(self, columns: Columns, name: str = "key") -> None:
        self.columns, self.name = columns, name

    @classmethod
    def of(cls, keys: Sequence[str]) -> Self:
        column = as_column(keys)
        return cls(Columns([pa.table([column, hashes_of(column)], schema=KEY_SCHEMA)]))

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, position: Any) -> Any:
        return self.columns.cell(self.name, position)

    def __iter__(self) -> Iterator[str]:
        for batch in self.columns.batches(self.name):
            yield from map(_decoded, batch[0].view(pa.binary()).to_pylist())

    @property
    def is_index(self) -> bool:
        """Whether its columns also say where the images lie."""
        return "file" in self.columns.table.column_names

    def hashes(self) -> Hashes:
        return self.columns.numbers(f"{self.name}_hash", np.uint64)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.hashes().data).hexdigest()[:24]

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Each has the `KEY_SCHEMA`."""
        for batch in self.columns.batches(self.name, f"{self.name}_hash"):
            yield batch.rename_columns(KEY_SCHEMA.names)

    def take(self, positions: Ids) -> "Keys":
        return Keys(self.columns.take(positions), self.name)

    def changed(self, renamed: dict[int, str], added: "Keys") -> "Keys":
        """These keys with some `renamed`, and then the `added`. Only those are read into memory."""
        table, pieces, start = self.columns.table, [], 0
        for position, key in sorted(renamed.items()):
            pieces += [table[start:position], Keys.of([key]).columns.table]
            start = position + 1
        pieces += [table[start:], pa.Table.from_batches(added.batches(), KEY_SCHEMA)]
        return Keys(Columns([pa.concat_tables(pieces)]))


class HashIndex:
    """Finds 64-bit numbers among many."""

    def __init__(self, hashes: Hashes) -> None:
        self._order = np.argsort(hashes)
        self._sorted = hashes[self._order]

    def positions(self, wanted: Hashes) -> Ids:
        """Where each lies, or −1."""
        if not len(self._sorted):
            return np.full(len(wanted), -1)
        order = np.argsort(wanted)  # A search in ascending order stays in the CPU's cache.
        nearest = np.empty_like(order)
        nearest[order] = np.searchsorted(self._sorted[:-1], wanted[order])
        return np.where(self._sorted[nearest] == wanted, self._order[nearest], -1)


def repeated(values: np.ndarray) -> np.ndarray:
    """A mask of the values that occur more than once."""
    ordered = np.sort(values)
    return np.isin(values, ordered[1:][ordered[1:] == ordered[:-1]])


def as_column(texts: Iterable[str]) -> pa.StringArray:
    """A file's name need not be valid Unicode, and comes through as it is."""
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    return pa.array(encoded, pa.binary()).view(pa.string())


def hashes_of(texts: pa.StringArray) -> Hashes:
    """The sum of each byte times a random number for its place in the text."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset).astype(np.int64)
    lengths, octets = np.diff(ends), np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
    ends -= ends[0]
    random = hashlib.shake_128(b"keys").digest(8 * int(lengths.max(initial=1)))
    terms = np.frombuffer(random, "<u8")[np.arange(len(octets)) - np.repeat(ends[:-1], lengths)]
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms * octets)])
    return np.diff(sums[ends])


def write_batches(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with atomic.replacing(path) as scratch, pa.ipc.new_file(str(scratch), schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogatepass")


def _mapped(file: Path) -> pa.Table:
    try:
        with pa.memory_map(str(file)) as mapped:
            return pa.ipc.open_file(mapped).read_all()
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(
            f"{file} is missing or damaged ({error}). Restore it, or in a cache delete it."
        ) from error
