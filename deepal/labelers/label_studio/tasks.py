"""Label Studio's tasks, read from its API or from a JSON, JSON_MIN or CSV export."""

import csv
import json
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import Any, Self, TextIO

from deepal.data.csv_format import HEADER_BYTES, cells, separator_of
from deepal.data.source import digest
from deepal.errors import UserError

# The name of <Choices> in our config, and in Label Studio's template for image classification.
LABEL_COLUMNS = ("label", "choice")
MAX_BYTES = 4 * 10**9
LONGEST_CELL = 10**8  # One may hold a whole image.
_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error)


@dataclass
class StudioTask:
    """origin: the file or project that holds it. updated: an ISO time, or empty.

    choices: the classes of each annotation, other than those that `skipped` the task.
    """

    origin: str
    id: str
    data: dict[str, Any]
    updated: str
    choices: list[list[str]] = field(default_factory=list)
    skipped: bool = False
    predictions: list[Any] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.origin}, task {self.id}"

    @classmethod
    def from_json(cls, origin: str, record: dict[str, Any]) -> Self:
        """Read a task from the API, or from the full JSON export."""
        annotations = record["annotations"]
        updated = max(str(part.get("updated_at") or "") for part in (record, *annotations))
        task = cls(origin, str(record["id"]), dict(record["data"]), updated)
        task.predictions = record.get("predictions") or []
        for annotation in annotations:
            if annotation.get("was_cancelled"):  # It may still hold the preselected guess.
                task.skipped = True
            else:
                values = (part.get("value", {}) for part in annotation["result"] or ())
                task.choices.append([str(c) for value in values for c in value.get("choices", ())])
        return task

    @classmethod
    def from_rows(cls, origin: str, rows: list[dict[str, Any]]) -> Self:
        """Read a task from a JSON_MIN or CSV export, which has a row for each annotation."""
        updated = max(str(row.get("updated_at") or "") for row in rows)
        choices = [_cell_choices(row) for row in rows if row.get("annotation_id")]
        return cls(origin, str(rows[0]["id"]), rows[0], updated, choices)


def _cell_choices(row: dict[str, Any]) -> list[str]:
    """Several choices come as an object, which a CSV holds as JSON."""
    cell = next((row[name] for name in LABEL_COLUMNS if name in row), None)
    if isinstance(cell, str) and cell.startswith('{"choices"'):
        cell = json.loads(cell)
    if isinstance(cell, dict):
        return [str(choice) for choice in cell["choices"]]
    return [] if cell in (None, "") else [str(cell)]


def read_exports(path: Path) -> list[StudioTask]:
    """Return the tasks in a file or a folder of files. Of a repeated task, the newest counts."""
    files = [path] if path.is_file() else [f for f in sorted(path.iterdir()) if _is_export(f)]
    files.sort(key=lambda file: file.stat().st_mtime)
    tasks = sorted((task for file in files for task in _read(file)), key=lambda t: t.updated)
    # Two servers may give their tasks the same numbers, so the image is part of the key.
    return list({(task.id, str(task.data.get("image"))): task for task in tasks}.values())


def _is_export(file: Path) -> bool:
    return file.suffix.lower() in (".json", ".csv") and not file.name.startswith(".")


def _read(file: Path) -> list[StudioTask]:
    if (size := file.stat().st_size) > MAX_BYTES:
        raise UserError(
            f"{file} has {size:,} bytes, and the limit is {MAX_BYTES:,}.\n"
            "Export the tasks in parts, and set labeler.export to the folder that holds them."
        )
    try:
        with file.open(encoding="utf-8-sig") as text:
            start = text.read(HEADER_BYTES).lstrip()
            text.seek(0)
            is_json = start.startswith(("[", "{"))
            records = json.load(text, object_hook=_digest_images) if is_json else _rows(text, start)
        return _tasks(str(file), records["tasks"] if isinstance(records, dict) else records)
    except _ERRORS as error:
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
    previous = csv.field_size_limit(LONGEST_CELL)  # The limit is global, so restore it.
    try:
        if not (separator := separator_of(start, _is_header)):
            raise ValueError("it has no columns id and annotation_id")
        below = dropwhile(lambda row: not _is_header(row), cells(text, separator))
        header = [cell.strip().lower() for cell in next(below)]
        rows = (row for row in below if any(map(str.strip, row)) and not _is_header(row))
        return [
            _digest_images(dict(zip(header, map(str.strip, row), strict=False))) for row in rows
        ]
    finally:
        csv.field_size_limit(previous)


def _is_header(row: list[str]) -> bool:
    return {"id", "annotation_id"} <= {cell.strip().lower() for cell in row}


def _digest_images(record: dict[str, Any]) -> dict[str, Any]:
    """Replace each inlined image with its digest, which is enough to tell two apart."""
    for name, value in record.items():
        if isinstance(value, str) and value.startswith("data:image/"):
            record[name] = f"inlined image {digest(value)}"
    return record
