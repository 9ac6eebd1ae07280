"""The encoding and the separator of a CSV that a spreadsheet may have saved."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

import chardet

SEPARATORS = ",;\t|"
HEADER_BYTES = 100_000  # The header must lie within these.
SAMPLED_BYTES = 1 << 20
MISREAD = (
    "If letters look wrong, the likely cause is the file's encoding. "
    "Then save it as UTF-8, or a sheet as .xlsx."
)
# What spreadsheets save. Each further candidate wins on some ordinary files, since a table has
# little running text: Big5 would take German and Spanish sheets, and cp1257 French ones.
# cp1250 still takes some French and Spanish files, but Polish and Czech ones need it.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "gb18030", "cp949", "mac_roman"),
)


def start_of(file: BinaryIO) -> tuple[str, str]:
    """Return the file's encoding, and the first part of its text, in which the header must lie."""
    sample = file.read(SAMPLED_BYTES)
    found = chardet.detect(sample, max_bytes=SAMPLED_BYTES, include_encodings=ENCODINGS)["encoding"]
    # A file whose sample is ASCII may have UTF-8 further on.
    encoding = "utf-8" if found in (None, "ascii") else str(found).lower()
    return encoding, sample[:HEADER_BYTES].decode(encoding, errors="replace")


def separator_of(start: str, is_header: Callable[[list[str]], object]) -> str | None:
    """Return the first separator with which some row of the text is a header."""
    for separator in SEPARATORS:
        with suppress(csv.Error):
            if any(map(is_header, cells(io.StringIO(start, newline=""), separator))):
                return separator
    return None


def cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)
