"""Reading the files that Label Studio exports: JSON, JSON_MIN and CSV."""

import csv
import json
from collections import defaultdict
from itertools import dropwhile
from pathlib import Path
from typing import Any, TextIO

from deepal.data.csv_format import HEADER_BYTES, cells, separator_of
from deepal.data.source import digest
from deepal.errors import UserError
from deepal.labelers.label_studio.tasks import StudioTask

MOST_BYTES = 4 * 10**9
LONGEST_CELL = 10**8  # One may hold a whole image.
_FAULTS = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error)


def read_exports(path: Path) -> list[StudioTask]:
    """The tasks in a file or a folder of them. Of one that several hold, the newest state."""
    files = [path] if path.is_file() else [f for f in sorted(path.iterdir()) if _is_export(f)]
    files.sort(key=lambda file: file.stat().st_mtime)
    tasks = sorted((task for file in files for task in _read(file)), key=lambda t: t.updated)
    # Two servers count their tasks alike, so a number alone does not identify one.
    return list({(task.id, str(task.data.get("image"))): task for task in tasks}.values())


def _is_export(file: Path) -> bool:
    return file.suffix.lower() in (".json", ".csv") and not file.name.startswith(".")


def _read(file: Path) -> list[StudioTask]:
    if (size := file.stat().st_size) > MOST_BYTES:
        raise UserError(
            f"{file} has {size:,} bytes, and the limit is {MOST_BYTES:,}.\n"
            "Export the tasks in parts, and set labeler.export to the folder that holds them."
        )
    try:
        with file.open(encoding="utf-8-sig") as text:
            start = text.read(HEADER_BYTES).lstrip()
            text.seek(0)
            is_json = start.startswith(("[", "{"))
            records = json.load(text, object_hook=_light) if is_json else _rows(text, start)
        return _tasks(str(file), records["tasks"] if isinstance(records, dict) else records)
    except _FAULTS as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{file} cannot be read as a Label Studio export ({cause}).\n"
            "Export the project as JSON, and give that file unedited."
        ) from error


def _tasks(origin: str, records: list[dict[str, Any]]) -> list[StudioTask]:
    if any(isinstance(record.get("data"), dict) for record in records):
        return [StudioTask.from_json(origin, record) for record in records]
    rows = defaultdict(list)
    for record in records:
        rows[record["id"]].append(record)
    return [StudioTask.from_rows(origin, group) for group in rows.values()]


def _rows(text: TextIO, start: str) -> list[dict[str, str]]:
    usual = csv.field_size_limit(LONGEST_CELL)  # It is the whole process's, so it is put back.
    try:
        if not (separator := separator_of(start, _is_header)):
            raise ValueError("it has no columns id and annotation_id")
        below = dropwhile(lambda row: not _is_header(row), cells(text, separator))
        header = [cell.strip().lower() for cell in next(below)]
        rows = (row for row in below if any(map(str.strip, row)) and not _is_header(row))
        return [_light(dict(zip(header, map(str.strip, row), strict=False))) for row in rows]
    finally:
        csv.field_size_limit(usual)


def _is_header(row: list[str]) -> bool:
    return {"id", "annotation_id"} <= {cell.strip().lower() for cell in row}


def _light(record: dict[str, Any]) -> dict[str, Any]:
    """With a digest in place of each inlined image, which is all that tells two apart."""
    for name, value in record.items():
        if isinstance(value, str) and value.startswith("data:image/"):
            record[name] = f"inlined image {digest(value)}"
    return record
