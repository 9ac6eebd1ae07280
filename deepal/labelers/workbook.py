"""The cells of an .xlsx or .ods workbook, as text."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from deepal.errors import SheetError

ENDINGS = (".xlsx", ".xlsm", ".ods")
MOST_UNPACKED = 200 * 10**6


def is_workbook(path: Path) -> bool:
    """By its first bytes, whatever its name."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise SheetError(f"{path} is an .xls file, or has a password. Save it as .xlsx, with none.")
    return start == b"PK\x03\x04"


def worksheets(path: Path) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """The name and the rows of each that is visible. A formula gives its saved value."""
    import python_calamine as calamine

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist() if ".xml" in part.filename)
        if size > MOST_UNPACKED:
            raise SheetError(
                f"{path} unpacks to {size:,} bytes, and the limit is {MOST_UNPACKED:,}. "
                "Save it as CSV."
            )
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            for about in book.sheets_metadata:
                if about.visible == calamine.SheetVisibleEnum.Visible:
                    sheet = book.get_sheet_by_name(about.name)
                    rows = sheet.iter_rows() if sheet.height else iter(())
                    yield about.name, ([*map(_text, row)] for row in rows)
    except (zipfile.BadZipFile, calamine.CalamineError) as error:
        raise SheetError(
            f"{path} cannot be read as a workbook ({error}). "
            "Save it again, with only the cells that you need, or as CSV."
        ) from error


def _text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
