"""A file of labels in any form that a table may have, as the rows of a sheet."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from deepal.data.scanners.columns import Named
from deepal.data.scanners.labels import class_numbers
from deepal.data.scanners.tables import scan_tables
from deepal.errors import SheetError, UserError
from deepal.labelers.spreadsheet import Row
from deepal.store.classes import Classes


def table_rows(path: Path, classes: Classes, first_label: int | None) -> Iterator[Row]:
    try:
        with TemporaryDirectory() as cache:
            scan = scan_tables(str(path), classes.ever, Path(cache), Named(), locate=False)
            if not scan.has_label_cells:
                raise UserError(f'{path} has no clear column of labels. Call it "label".')
            scan.first_label = first_label
            names, numbers = class_numbers(scan, classes.multilabel)
            keys, groups = (scan.index.table[name].to_pylist() for name in ("key", "group"))
            said = numbers[scan.labels.codes].tolist()
    except UserError as error:
        raise SheetError(str(error)) from error
    for number, (key, group, label) in enumerate(zip(keys, groups, said, strict=True), start=1):
        yield number, {"key": key, "label": "" if label < 0 else names[label], "group": group or ""}
