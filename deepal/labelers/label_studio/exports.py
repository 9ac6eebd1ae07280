"""Reading the files that Label Studio exports: JSON, JSON_MIN and CSV."""

import csv
import io
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from deepal.errors import UserError
from deepal.labelers.label_studio.tasks import Task


def read_exports(path: Path) -> list[Task]:
    """The tasks in a file or a folder of them. Of one that several hold, the newest state."""
    files = [path] if path.is_file() else [f for f in sorted(path.iterdir()) if _is_export(f)]
    files.sort(key=lambda file: file.stat().st_mtime)
    tasks = sorted((task for file in files for task in _read(file)), key=lambda t: t.updated)
    # Two servers count their tasks alike, so a number alone does not identify one.
    return list({(task.id, str(task.data.get("image"))): task for task in tasks}.values())


def _is_export(file: Path) -> bool:
    return file.suffix.lower() in (".json", ".csv") and not file.name.startswith(".")


def _read(file: Path) -> list[Task]:
    try:
        text = file.read_text(encoding="utf-8-sig").lstrip()
        records = json.loads(text) if text.startswith(("[", "{")) else _rows(text)
        return _tasks(str(file), records["tasks"] if isinstance(records, dict) else records)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, csv.Error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{file} cannot be read as a Label Studio export ({cause}).\n"
            "Export the project as JSON, and give that file unedited."
        ) from error


def _tasks(origin: str, records: list[dict[str, Any]]) -> list[Task]:
    if any(isinstance(record.get("data"), dict) for record in records):
        return [Task.from_json(origin, record) for record in records]
    rows = defaultdict(list)
    for record in records:
        rows[record["id"]].append(record)
    return [Task.from_rows(origin, group) for group in rows.values()]


def _rows(text: str) -> list[dict[str, str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A cell may hold a whole image.
    for separator in ",;\t":
        table = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for cells in table:
            header = [cell.strip().lower() for cell in cells]
            if {"id", "annotation_id"} <= set(header):
                rows = (row for row in table if any(map(str.strip, row)) and row != cells)
                return [dict(zip(header, map(str.strip, row), strict=False)) for row in rows]
    raise ValueError("it has no columns id and annotation_id")
