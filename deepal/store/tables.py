"""The CSV files that we write: UTF-8, commas, the header first, and no cell a formula."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from deepal.errors import UserError
from deepal.records import Query
from deepal.runtime import atomic

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> int:
    """Row by row, so that a table of any size fits in memory. Returns how many there were."""
    count = 0
    with (
        atomic.replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\r\n")
        writer.writerow(header)
        for row in rows:
            writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
            count += 1
    return count


def require_replaceable(out: Path, names: Iterable[str], is_ours: Callable[[Path], object]) -> None:
    """Refuse to write the files `names` in `out`, unless they are new or our own earlier output."""
    for file in (path for path in (out, *out.parents) if path.is_file()):
        raise UserError(f"{file} is a file, where a folder is needed. Set another out.")
    for path in (out / name for name in names):
        if path.exists() and not (path.is_file() and is_ours(path)):
            raise UserError(
                f"{path} would be overwritten, and holds something else than deepal's own output "
                "as deepal wrote it.\nMove it away, or set another out."
            )


def starts_with(file: Path, text: str) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(text.encode())) == text.encode()


def has_header(file: Path, header: Sequence[str]) -> bool:
    """Whether it is empty, or a table with just these columns and any probabilities."""
    ends = ("\r", "\n", ",p(")
    return not file.stat().st_size or any(starts_with(file, ",".join(header) + x) for x in ends)


def write_query(path: Path, query: Query, keys: Mapping[int, str]) -> None:
    rows = zip(query.ids.tolist(), query.scores, strict=True)
    write_csv(path, ("id", "key", "score", "label"), ((id, keys[id], s, "") for id, s in rows))


def is_filled_in(path: Path) -> bool:
    """Whether a query's sheet has a row that does not end in the empty label that we wrote."""
    rows = path.read_bytes().splitlines()[1:] if path.exists() else []
    return any(row and not row.endswith(b",") for row in rows)


def as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run.

    >>> [as_text(cell) for cell in ("cat", "=1+1", " @home")]
    ['cat', "'=1+1", "' @home"]
    """
    risky = cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky else cell
