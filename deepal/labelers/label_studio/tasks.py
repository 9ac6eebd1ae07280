"""A task, in one shape whether it came from the API or from any kind of export."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

# The name of <Choices> in our config, and in Label Studio's template for image classification.
LABEL_COLUMNS = ("label", "choice")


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
        """From the API, or from the full JSON export."""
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
        """From JSON_MIN or CSV, which have a row for each annotation, with the data beside it."""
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
