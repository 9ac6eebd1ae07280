"""The rows of a workbook, or of a CSV in whatever encoding and with whatever separator."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from deepal.errors import SheetError
from deepal.labelers import workbook
from deepal.labelers.names import Names, plain

Row = tuple[int | str, dict[str, str]]

MOST_BYTES = 10**9
LONGEST_LINE = 10**6
HEADER_BYTES, HEADER_ROWS = 100_000, 1000  # The header must lie within these.
TELLING_LINES = 2000  # This many lines beyond ASCII settle the encoding.

# What spreadsheets save in. The one under which the most cells are known names is the right one.
ENCODINGS = (
    *("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "mac_roman", "cp850", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "cp950"),
    *(
        "cp1253",
        "cp1254",
        "cp1255",
        "cp1256",
        "cp1257",
        "cp1258",
        "cp874",
        "cp737",
        "cp852",
        "cp866",
    ),
    *("iso8859-2", "iso8859-7", "iso8859-15", "koi8-r", "euc-jp", "mac_greek", "mac_cyrillic"),
)
COLUMNS = {"id": "id", "label": "label", "class": "label"} | dict.fromkeys(
    ("key", "file", "filename", "path", "image"), "key"
)


_NO_HEADER = 'has no header with "label", and "id" or "key".'
_END = "\ue000"  # Read after the last line. A quote that is still open swallows it.


def read_rows(path: Path, known: Sequence[Names[Any]]) -> Iterator[Row]:
    """The numbered rows below the header, one at a time. known: what cells may name."""
    if (size := path.stat().st_size) > MOST_BYTES:
        raise SheetError(
            f"{path} has {size:,} bytes, and the limit is {MOST_BYTES:,}. "
            "Keep only its key and label columns, and the rows that have a label."
        )
    return _of_workbook(path) if workbook.is_workbook(path) else _of_csv(path, known)


def _of_workbook(path: Path) -> Iterator[Row]:
    """Of each worksheet that has a header."""
    found = False
    for title, rows in workbook.worksheets(path):
        numbered = enumerate(rows, start=1)
        header = next((row for _, row in islice(numbered, HEADER_ROWS) if _places(row)), None)
        if header:
            found, places = True, _places(header)
            for number, row in (pair for pair in numbered if pair[1] != header):
                yield f"{number} of {title}", {name: row[at] for name, at in places}
    if not found:
        raise SheetError(f"{path} {_NO_HEADER} Restore that row.")


def _of_csv(path: Path, known: Sequence[Names[Any]]) -> Iterator[Row]:
    encoding, separator = _format(path, known)
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        number, header, places = 0, None, None
        try:
            for number, row in enumerate(_cells(chain(_lines(file), [_END]), separator), start=1):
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
                    yield number, {name: row[at] for name, at in places if at < len(row)}
        except csv.Error as error:
            raise SheetError(
                f"{path}, row {number + 1} is too long ({error}), and no later row is "
                "read. Shorten it, or close a quote that was left open."
            ) from error


def _format(path: Path, known: Sequence[Names[Any]]) -> tuple[str, str]:
    """The encoding and the separator."""
    with path.open("rb") as file:
        start = file.read(HEADER_BYTES)
    formats = []
    for encoding in ENCODINGS:
        separator = _separator(start.decode(encoding, errors="replace"))
        if separator and _decodes(path, encoding):
            if encoding.startswith("utf"):
                return encoding, separator
            formats.append((encoding, separator))
    if not formats:
        raise SheetError(f"{path} {_NO_HEADER} Restore that row, and save it as CSV.")
    telling = _telling_lines(path)
    return max(formats, key=lambda format: _recognised(known, telling, *format))


def _recognised(
    known: Sequence[Names[Any]], lines: list[bytes], encoding: str, separator: str
) -> int:
    texts = (line.decode(encoding, errors="replace") for line in lines)
    cells = {cell for text in texts for row in _cells([text], separator) for cell in row}
    return sum(
        names.find(cell) is not None for cell in cells if not cell.isascii() for names in known
    )


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise csv.Error(f"a line may have {LONGEST_LINE:,} characters")
        yield line


def _cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _places(cells: list[str]) -> list[tuple[str, int]]:
    """Where each of our columns lies, if this row is the header."""
    header = [COLUMNS.get(plain(cell.lstrip("\ufeff"))) for cell in cells]
    if "label" in header and ("id" in header or "key" in header):
        return [(name, header.index(name)) for name in set(header) if name]
    return []


def _separator(start: str) -> str | None:
    """The one under which the start of a file has a header."""
    for separator in ",;\t|":
        with suppress(csv.Error):
            if any(map(_places, _cells(io.StringIO(start, newline=""), separator))):
                return separator
    return None


def _decodes(path: Path, encoding: str) -> bool:
    with suppress(UnicodeError), path.open(encoding=encoding, newline="") as file:
        while file.read(LONGEST_LINE):
            pass
        return True
    return False


def _telling_lines(path: Path) -> list[bytes]:
    """The first that are not ASCII. A long one comes in pieces."""
    with path.open(encoding="latin-1", newline="") as file:
        lines = iter(partial(file.readline, 4096), "")
        telling = islice((line for line in lines if not line.isascii()), TELLING_LINES)
        return [line.encode("latin-1") for line in telling]
