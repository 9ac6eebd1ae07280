"""The rows of a workbook, or of a CSV in whatever encoding and with whatever separator."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from deepal.data.csv_format import cells, separator_of, start_of
from deepal.errors import SheetError
from deepal.labelers import workbook
from deepal.labelers.names import plain

Row = tuple[int | str, dict[str, str]]

MOST_BYTES = 10**9
LONGEST_LINE = 10**6
HEADER_ROWS = 1000  # A worksheet's header must lie within these.
COLUMNS = {"id": "id", "label": "label", "class": "label", "source": "source"} | dict.fromkeys(
    ("key", "file", "filename", "path", "image"), "key"
)


_NO_HEADER = 'has no header with "label", and "id" or "key".'
_END = "\ue000"  # Read after the last line. A quote that is still open swallows it.


def read_rows(path: Path) -> Iterator[Row]:
    """The numbered rows below the header, one at a time."""
    if (size := path.stat().st_size) > MOST_BYTES:
        raise SheetError(
            f"{path} has {size:,} bytes, and the limit is {MOST_BYTES:,}. "
            "Keep only its key and label columns, and the rows that have a label."
        )
    return _of_workbook(path) if workbook.is_workbook(path) else _of_csv(path)


def _of_workbook(path: Path) -> Iterator[Row]:
    """Of each worksheet that has a header."""
    found = False
    for title, rows in workbook.worksheets(path):
        numbered = enumerate(rows, start=1)
        header = next((row for _, row in islice(numbered, HEADER_ROWS) if _places(row)), None)
        if header:
            found, places = True, _places(header)
            for number, row in (pair for pair in numbered if pair[1] != header):
                yield f"{number} of {title}", _named(row, places)
    if not found:
        raise SheetError(f"{path} {_NO_HEADER} Restore that row.")


def _of_csv(path: Path) -> Iterator[Row]:
    with path.open("rb") as raw:
        encoding, start = start_of(raw)
    if not (separator := separator_of(start, _places)):
        raise SheetError(f"{path} {_NO_HEADER} Restore that row, and save it as CSV.")
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        number, header, places = 0, None, None
        try:
            for number, row in enumerate(cells(chain(_lines(file), [_END]), separator), start=1):
                if row == [_END]:
                    return
                if row and row[-1].endswith(_END):
                    raise SheetError(
                        f"{path}, row {number} opens a quote that is never closed, so no later "
                        "row can be read. Close it."
                    )
                if not places:
                    header, places = row, _places(row)
                elif row != header:
                    is_cut = header and len(row) > len(header)  # By a separator in a cell.
                    further = [("next", dict(places)["label"] + 1)] if is_cut else []
                    yield number, _named(row, [*places, *further])
        except csv.Error as error:
            raise SheetError(
                f"{path}, row {number + 1} is too long ({error}), and no later row is "
                "read. Shorten it, or close a quote that was left open."
            ) from error


def _named(row: list[str], places: list[tuple[str, int]]) -> dict[str, str]:
    return {name: row[at] for name, at in places if at < len(row)}


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise csv.Error(f"a line may have {LONGEST_LINE:,} characters")
        yield line


def _places(row: list[str]) -> list[tuple[str, int]]:
    """Where each of our columns lies, if this row is the header.

    `beside` is where more of a label may lie: a second such column, or one with no name after it.
    """
    names = [plain(cell.lstrip("\ufeff")) for cell in row]
    header = [COLUMNS.get(name) for name in names]
    if "label" not in header or not {"id", "key"} & {*header}:
        return []
    places = {name: header.index(name) for name in header if name}
    if {"label", "class"} <= {*names}:
        places |= {name: names.index(name) for name in ("label", "class")}
    further = [at for at, name in enumerate(names) if name == "label"][1:]
    if not any(names[(after := places["label"] + 1) : after + 1]):
        further.append(after)
    return [*places.items(), *(("beside", at) for at in further[:1])]
