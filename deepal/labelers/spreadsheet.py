"""The rows of an .xlsx or .ods workbook, or of a CSV in any encoding and with any separator."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from deepal.data.csv_format import cells, separator_of, start_of
from deepal.data.workbook import HEADER_ROWS, worksheets
from deepal.errors import SheetError
from deepal.labelers.cells import plain

Row = tuple[int | str, dict[str, str]]

MAX_BYTES = 10**9
LONGEST_LINE = 10**6
COLUMNS = {name: name for name in ("id", "label", "source", "group")} | {"class": "label"}
COLUMNS |= dict.fromkeys(("key", "file", "filename", "path", "image"), "key")


_NO_HEADER = 'has no header with "label", and "id" or "key".'
_END = "\ue000"  # A sentinel after the last line. An unclosed quote would swallow it.


class NoHeader(SheetError):
    """No row of the sheet names the columns that it needs."""


def read_rows(path: Path) -> Iterator[Row]:
    """Yield each row below the header, as its number and its cells by column name."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise SheetError(
            f"{path} has {size:,} bytes, and the limit is {MAX_BYTES:,}. "
            "Keep only its key and label columns, and the rows that have a label."
        )
    return _workbook_rows(path) if is_workbook(path) else _csv_rows(path)


def has_code_page(path: Path) -> bool:
    """Whether the file is a CSV that is not in Unicode, so that its encoding is only a guess."""
    if is_workbook(path):
        return False
    with path.open("rb") as raw:
        return not start_of(raw)[0].startswith("utf")


def _workbook_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of each worksheet that has a header."""
    found = False
    for title, rows in worksheets(io.BytesIO(path.read_bytes()), path):
        numbered = enumerate(rows, start=1)
        header = next(
            (row for _, row in islice(numbered, HEADER_ROWS) if _column_positions(row)), None
        )
        if header:
            found, positions = True, _column_positions(header)
            for number, row in (pair for pair in numbered if pair[1] != header):
                yield f"{number} of {title}", _by_column(row, positions)
    if not found:
        raise NoHeader(f"{path} {_NO_HEADER} Restore that row.")


def _csv_rows(path: Path) -> Iterator[Row]:
    with path.open("rb") as raw:
        encoding, start = start_of(raw)
    if not (separator := separator_of(start, _column_positions)):
        raise NoHeader(f"{path} {_NO_HEADER} Restore that row, and save it as CSV.")
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        number, header, positions = 0, None, None
        try:
            for number, row in enumerate(cells(chain(_lines(file), [_END]), separator), start=1):
                if row == [_END]:
                    return
                if row and row[-1].endswith(_END):
                    raise SheetError(
                        f"{path}, row {number} opens a quote that is never closed, so no later "
                        "row can be read. Close it."
                    )
                if not positions:
                    header, positions = row, _column_positions(row)
                elif row != header:
                    is_split = header and len(row) > len(header)  # A separator split a cell.
                    extra = [("next", dict(positions)["label"] + 1)] if is_split else []
                    yield number, _by_column(row, [*positions, *extra])
        except csv.Error as error:
            raise SheetError(
                f"{path}, row {number + 1} is too long ({error}), and no later row is "
                "read. Shorten it, or close a quote that was left open."
            ) from error


def _by_column(row: list[str], positions: list[tuple[str, int]]) -> dict[str, str]:
    return {name: row[at] for name, at in positions if at < len(row)}


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise csv.Error(f"a line may have {LONGEST_LINE:,} characters")
        yield line


def _column_positions(row: list[str]) -> list[tuple[str, int]]:
    """Return the position of each known column, or an empty list if the row is not a header.

    "beside" is where more of a label may lie: a second label column, or an unnamed one after it.
    """
    names = [plain(cell.lstrip("\ufeff")) for cell in row]
    header = [COLUMNS.get(name) for name in names]
    if "label" not in header or not {"id", "key"} & {*header}:
        return []
    positions = {name: header.index(name) for name in header if name}
    if {"label", "class"} <= {*names}:
        positions |= {name: names.index(name) for name in ("label", "class")}
    extra = [at for at, name in enumerate(names) if name == "label"][1:]
    if not any(names[(after := positions["label"] + 1) : after + 1]):
        extra.append(after)
    return [*positions.items(), *(("beside", at) for at in extra[:1])]


def is_workbook(path: Path) -> bool:
    """Tell by the file's first bytes, whatever its name."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise SheetError(f"{path} is an .xls file, or has a password. Save it as .xlsx, with none.")
    return start == b"PK\x03\x04"
