"""A part is a file of cached rows. It is written once and never changed, so it needs no lock."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from deepal.data.source import digest
from deepal.runtime import atomic
from deepal.runtime.keys import HashIndex

# Small parts are merged, and so deleted. They are read whole, since a mapped file must not vanish
# from a network file system. Final parts are mapped.
SMALL, FINAL = ".small", ".part"
MOST_SEARCHED_BYTES = 256 << 20
UNKNOWN, DAMAGED = 0, 1  # In place of a file's digest.


@dataclass(eq=False)
class Part:
    """keys, versions: [n], of the items. digests: [n], of their bytes. rows: [n, …].

    The file holds these four arrays, one after another. Its name has n and a digest of it all.
    """

    file: Path
    keys: np.ndarray
    versions: np.ndarray
    digests: np.ndarray
    rows: np.ndarray

    @classmethod
    def write(cls, folder: Path, columns: Sequence[np.ndarray], is_final: bool) -> Path:
        content = b"".join(column.tobytes() for column in columns)
        file = folder / f"{len(columns[0])}-{digest(content)}{FINAL if is_final else SMALL}"
        folder.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(file) as scratch:
            scratch.write_bytes(content)
        return file

    @classmethod
    def read(cls, file: Path, shape: tuple[int, ...], dtype: type) -> Self | None:
        """None if it is gone or damaged. shape: of one row."""
        with suppress(OSError, ValueError):
            count, checksum = file.stem.split("-")
            if file.suffix == FINAL:
                with pa.memory_map(str(file)) as mapped:  # Unlike NumPy's, it keeps no file open.
                    content = mapped.read_buffer()
            elif digest(content := file.read_bytes()) != checksum:
                return None
            head = np.frombuffer(content, np.uint64, 3 * int(count)).reshape(3, -1)
            rows: np.ndarray = np.frombuffer(content, dtype, offset=head.nbytes)
            return cls(
                file, head[0], head[1].view(np.int64), head[2], rows.reshape(int(count), *shape)
            )
        return None

    @property
    def columns(self) -> tuple[np.ndarray, ...]:
        return self.keys, self.versions, self.digests, self.rows

    @property
    def row_hashes(self) -> np.ndarray:
        """[n], by which a row is found again after a merge, even if its item has a new key."""
        return self.keys * np.uint64(0x9E3779B97F4A7C15) + self.versions.view("u8") + self.digests


class RowsByDigest:
    """The rows in the newest parts of all a shelf's entries, by the digests of their files."""

    def __init__(self, shelf: Path, shape: tuple[int, ...], dtype: type) -> None:
        self.shape, self.dtype, room = shape, dtype, MOST_SEARCHED_BYTES
        self.parts: list[Part] = []
        files = {file for entry in shelf.iterdir() for file in part_files(entry)}
        for file in reversed(oldest_first(files)):
            if room > 0 and (part := Part.read(file, shape, dtype)):
                self.parts.append(part)
                room -= part.rows.nbytes if file.suffix == SMALL else 8 * part.digests.nbytes
        self.starts = np.cumsum([0, *(len(part.rows) for part in self.parts)])
        digests = (part.digests for part in self.parts)
        self.index = HashIndex(np.concatenate([np.empty(0, np.uint64), *digests]))

    def rows_of(self, digests: np.ndarray) -> np.ndarray:
        """[n, …], with zeros for a digest that has no row."""
        rows: np.ndarray = np.zeros((len(digests), *self.shape), self.dtype)
        positions = self.index.positions(digests)
        numbers = np.searchsorted(self.starts, positions, "right") - 1
        for row in np.flatnonzero((positions >= 0) & (digests > DAMAGED)):
            rows[row] = self.parts[numbers[row]].rows[positions[row] - self.starts[numbers[row]]]
        return rows


def part_files(folder: Path) -> set[Path]:
    """List the folder, since a network file system may cache that a file is absent."""
    names = os.listdir(folder) if folder.is_dir() and os.access(folder, os.R_OK) else []  # noqa: PTH208
    return {folder / name for name in names if name.endswith((SMALL, FINAL)) and name[0] != "."}


def oldest_first(files: set[Path]) -> list[Path]:
    times = {}
    for file in files:
        with suppress(FileNotFoundError):  # Another process has just merged it.
            times[file] = file.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__)


def merge(parts: Sequence[Part], final_bytes: int) -> None:
    """Put one part in the place of these small ones. From `final_bytes` on, it is final."""
    columns = [np.concatenate(some) for some in zip(*(x.columns for x in parts), strict=True)]
    Part.write(parts[0].file.parent, columns, is_final=columns[-1].nbytes >= final_bytes)
    for part in parts:
        part.file.unlink(missing_ok=True)
