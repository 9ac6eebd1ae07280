"""The rows of an .xlsx or .ods workbook."""

import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from deepal.errors import SheetError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".ods")
MAX_UNPACKED = 200 * 10**6
HEADER_ROWS = 1000  # A worksheet's header must lie within these.


def worksheets(file: BinaryIO, name: object) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield the title and the rows of each visible worksheet. A formula gives its saved value."""
    import python_calamine as calamine

    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(part.file_size for part in archive.infolist() if ".xml" in part.filename)
        if size > MAX_UNPACKED:
            raise SheetError(
                f"{name} unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED:,}. "
                "Save it as CSV."
            )
        file.seek(0)
        with calamine.load_workbook(file) as book:
            for about in book.sheets_metadata:
                if about.visible == calamine.SheetVisibleEnum.Visible:
                    sheet = book.get_sheet_by_name(about.name)
                    rows = sheet.iter_rows() if sheet.height else iter(())
                    yield about.name, ([*map(_text, row)] for row in rows)
    except (zipfile.BadZipFile, calamine.CalamineError) as error:
        raise SheetError(
            f"{name} cannot be read as a workbook ({error}). "
            "Save it again, with only the cells that you need, or as CSV."
        ) from error


def _text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
