"""The keys of a large pool, which stay on disk in Arrow files and are matched by their hashes."""

import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, islice
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime import atomic, extras

BATCH = 1 << 16
Hashes = NDArray[np.uint64]


def arrow() -> Any:
    return extras.require("pyarrow", "tables", "Reading tables and shards")


class Columns:
    """The `rows` of some Arrow files, one after another, or all of them. rows: ascending."""

    def __init__(self, files: Sequence[Path], rows: Ids | None = None) -> None:
        self.files, self.rows = files, rows

    def __len__(self) -> int:
        return len(self.table) if self.rows is None else len(self.rows)

    @cached_property
    def table(self) -> Any:
        """Of all the rows. It is mapped, so only what is looked at is read."""
        pa, tables = arrow(), []
        for file in self.files:
            try:
                with pa.memory_map(str(file)) as mapped:
                    tables.append(pa.ipc.open_file(mapped).read_all())
            except (OSError, pa.ArrowInvalid) as error:
                raise UserError(
                    f"{file} is missing or damaged ({error}). Restore it, or in a cache delete it."
                ) from error
        return pa.concat_tables(tables)

    def cell(self, name: str, id: int) -> Any:
        return self.table[name][int(id if self.rows is None else self.rows[id])].as_py()

    def batches(self, *names: str) -> Iterator[Any]:
        """Read and not mapped, so that a pass over them leaves nothing in memory."""
        pa, start = arrow(), 0
        fields = sorted(map(self.table.column_names.index, names))
        for file in self.files:
            with pa.OSFile(str(file)) as plain:
                reader = pa.ipc.open_file(
                    plain, options=pa.ipc.IpcReadOptions(included_fields=fields)
                )
                for batch in map(reader.get_batch, range(reader.num_record_batches)):
                    end = start + len(batch)
                    if self.rows is not None:
                        first, last = np.searchsorted(self.rows, [start, end])
                        batch = batch.take(self.rows[first:last] - start)
                    start = end
                    yield batch.select(names)

    def shared_start(self, name: str) -> str:
        """What all the texts of a column begin with."""
        import pyarrow.compute as pc

        ranges = (pc.min_max(batch[0]).as_py() for batch in filter(len, self.batches(name)))
        return commonprefix([end for ends in ranges for end in ends.values()])  # noqa: RUF071

    def numbers(self, name: str, dtype: type = np.int64) -> NDArray[Any]:
        found: NDArray[Any] = np.empty(len(self), dtype)
        start = 0
        for batch in self.batches(name):
            found[start : (start := start + len(batch))] = batch[name].to_numpy()
        return found


class PackedKeys(Sequence[str]):
    """The column `name` of `columns`, which has their hashes as `<name>_hash`."""

    def __init__(self, columns: Columns, name: str = "key") -> None:
        self.columns, self.name = columns, name

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, id: Any) -> Any:
        return self.columns.cell(self.name, id)

    def __iter__(self) -> Iterator[str]:
        for batch in self.columns.batches(self.name):
            yield from batch[0].to_pylist()

    @cached_property
    def digest(self) -> str:
        hasher = hashlib.sha256()
        for batch in self.columns.batches(f"{self.name}_hash"):
            hasher.update(batch[0].to_numpy())
        return hasher.hexdigest()[:24]


def key_batches(keys: Sequence[str]) -> Iterator[Any]:
    """With the columns `key` and `key_hash`."""
    if isinstance(keys, PackedKeys):
        batches = keys.columns.batches(keys.name, f"{keys.name}_hash")
        yield from (batch.rename_columns(["key", "key_hash"]) for batch in batches)
        return
    rest = (key.encode(errors="backslashreplace").decode() for key in keys)
    while some := [*islice(rest, BATCH)]:
        yield hashed(arrow().array(some, "string"))


def key_hashes(keys: Sequence[str]) -> Hashes:
    if isinstance(keys, PackedKeys):
        return keys.columns.numbers(f"{keys.name}_hash", np.uint64)
    texts = (key.encode(errors="backslashreplace") for key in keys)
    return np.frombuffer(b"".join(hashlib.shake_128(text).digest(8) for text in texts), "<u8")


def hashed(keys: Any) -> Any:
    return arrow().record_batch({"key": keys, "key_hash": hashes_of(keys)})


def hashes_of(texts: Any) -> Hashes:
    """Of an Arrow array of strings: the sum of each byte times a random number for its place."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset).astype(np.int64)
    lengths, octets = np.diff(ends), np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
    ends -= ends[0]
    random = hashlib.shake_128(b"keys").digest(8 * int(lengths.max(initial=1)))
    terms = np.frombuffer(random, "<u8")[np.arange(len(octets)) - np.repeat(ends[:-1], lengths)]
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms * octets)])
    return np.diff(sums[ends])


def positions_among(wanted: Sequence[str], keys: Sequence[str]) -> Ids:
    """Where each of `wanted` is among `keys`, or −1."""
    if isinstance(wanted, list) and isinstance(keys, list):
        place = {key: position for position, key in enumerate(keys)}
        return np.array([place.get(key, -1) for key in wanted], np.int64)
    known = np.concatenate([batch["key_hash"].to_numpy() for batch in key_batches(keys)])
    order, found = np.argsort(known), [np.empty(0, np.int64)]
    known = known[order]
    for batch in key_batches(wanted):
        sought = batch["key_hash"].to_numpy()
        nearest = np.searchsorted(known, sought).clip(max=len(known) - 1)
        found.append(np.where(known[nearest] == sought, order[nearest], -1))
    return np.concatenate(found)


def write_batches(path: Path, schema: Any, batches: Iterable[Any]) -> None:
    with atomic.replacing(path) as scratch, arrow().ipc.new_file(str(scratch), schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_keys(path: Path, batches: Iterable[Any]) -> PackedKeys:
    write_batches(path, arrow().schema({"key": "string", "key_hash": "uint64"}), batches)
    return PackedKeys(Columns([path]))


def extended(
    old: Sequence[str], renamed: dict[int, str], keys: Sequence[str], is_new: np.ndarray
) -> Sequence[str]:
    """`old` with the `renamed`, and then the new ones of `keys`. They are held as those are."""
    if not isinstance(keys, PackedKeys):
        return [*(renamed.get(id, key) for id, key in enumerate(old)), *compress(keys, is_new)]
    ids = np.array(sorted(renamed), np.int64)

    def batches() -> Iterator[Any]:
        start = 0
        for batch in key_batches(old):
            first, last = np.searchsorted(ids, [start, start + len(batch)])
            if first < last:
                texts = enumerate(batch["key"].to_pylist(), start)
                batch = hashed(arrow().array([renamed.get(id, key) for id, key in texts], "string"))
            start += len(batch)
            yield batch
        start = 0
        for batch in key_batches(keys):
            yield batch.filter(is_new[start : (start := start + len(batch))])

    scratch = tempfile.mkdtemp()
    joined = write_keys(Path(scratch, "keys.arrow"), batches())
    weakref.finalize(joined, shutil.rmtree, scratch, ignore_errors=True)
    return joined
