"""The encoding and the separator of a CSV that a spreadsheet may have saved."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import BinaryIO

Opener = Callable[[], BinaryIO]

HEADER_BYTES = 100_000  # The header must lie within these.
TELLING_LINES = 2000  # This many lines beyond ASCII settle the encoding.
# What spreadsheets save in. The one under which the most cells are known names is the right one.
ENCODINGS = (  # noqa: SIM905
    "utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 mac_roman cp850 cp1250 cp1251 cp932 "
    "gb18030 cp949 cp950 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 cp874 cp737 cp852 cp866 "
    "iso8859-2 iso8859-7 iso8859-15 koi8-r euc-jp mac_greek mac_cyrillic"
).split()


def csv_format(
    opener: Opener, is_header: Callable[[list[str]], object], known: Callable[[str], int]
) -> tuple[str, str] | None:
    """None if the file has no header in any. known: how many things a cell names."""
    with opener() as file:
        start = file.read(HEADER_BYTES)
    formats = []
    for encoding in ENCODINGS:
        separator = _separator(start.decode(encoding, errors="replace"), is_header)
        if separator and _decodes(opener, encoding):
            if encoding.startswith("utf"):
                return encoding, separator
            formats.append((encoding, separator))
    lines = _telling_lines(opener) if formats else []

    def recognised(format: tuple[str, str]) -> int:
        texts = (line.decode(format[0], errors="replace") for line in lines)
        found = {cell for text in texts for row in cells([text], format[1]) for cell in row}
        return sum(known(cell) for cell in found if not cell.isascii())

    return max(formats, key=recognised, default=None)


def cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _separator(start: str, is_header: Callable[[list[str]], object]) -> str | None:
    for separator in ",;\t|":
        with suppress(csv.Error):
            if any(map(is_header, cells(io.StringIO(start, newline=""), separator))):
                return separator
    return None


def _decodes(opener: Opener, encoding: str) -> bool:
    with suppress(UnicodeError), io.TextIOWrapper(opener(), encoding, newline="") as file:
        while file.read(1 << 20):
            pass
        return True
    return False


def _telling_lines(opener: Opener) -> list[bytes]:
    """The first that are not ASCII. A long one comes in pieces."""
    with io.TextIOWrapper(opener(), "latin-1", newline="") as file:
        lines = iter(partial(file.readline, 4096), "")
        telling = islice((line for line in lines if not line.isascii()), TELLING_LINES)
        return [line.encode("latin-1") for line in telling]
