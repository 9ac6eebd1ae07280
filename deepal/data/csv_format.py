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
MISREAD = "Odd letters point to the file's encoding. Then save it as UTF-8, or a sheet as .xlsx."


def start_of(file: BinaryIO) -> tuple[str, str]:
    """The file's encoding, and its text as far as a header may lie."""
    sample = file.read(SAMPLED_BYTES)
    found = chardet.detect(sample, max_bytes=SAMPLED_BYTES)["encoding"]
    encoding = "utf-8" if found in (None, "ascii") else str(found).lower()  # It may go on as UTF-8.
    return encoding, sample[:HEADER_BYTES].decode(encoding, errors="replace")


def separator_of(start: str, is_header: Callable[[list[str]], object]) -> str | None:
    """The first under which some row of the text is a header."""
    for separator in SEPARATORS:
        with suppress(csv.Error):
            if any(map(is_header, cells(io.StringIO(start, newline=""), separator))):
                return separator
    return None


def cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)
