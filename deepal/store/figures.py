"""A figure belongs to the weights and the labels that it was measured with.

Each row of metrics.csv carries a digest of both. The last round's figures are shown only while
they match, and the loop measures them again when they do not.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

Row = dict[str, Any]

DIGESTS = ("model_digest", "audit_digest")
_OF_AUDIT = ("audit_", "checked_")
_OF_MODEL = (
    "accuracy",
    "balanced_accuracy",
    "ece",
    "mean_ap",
    "f1",
    "teacher_",
    "test_",
    "trust_",
    "names_",
    "best_",
    "final_",
    "logged/",
)


def without_figures(row: Row, of_model: bool) -> Row:
    """Blank the figures from held-out labels, and with `of_model` all that describe the model."""
    stale = _OF_AUDIT + (_OF_MODEL if of_model else ())
    return {name: None if name.startswith(stale) else value for name, value in row.items()}


def weight_column(layer: str) -> str:
    """
    >>> weight_column("layer 8 max")
    'trust_layer_8_max'
    """
    return f"trust_{layer.replace(' ', '_')}"


def latest(history: Sequence[Row]) -> range:
    """The rounds that describe the saved model: the one that trained it, and those since."""
    trained = [n for n, row in enumerate(history) if is_training(row)]
    return range(trained[-1] if trained else 0, len(history))


def is_training(row: Row) -> bool:
    return all(row.get(f"checked_{x}") is None for x in ("accuracy", "copies")) and not row.get(
        "finishing"
    )


def notes_of(weights: Path | None) -> dict[str, str]:
    """The header of a weights file. Empty if that is missing or damaged."""
    try:
        with safe_open(weights or "", framework="numpy") as file:
            return file.metadata() or {}
    except (OSError, SafetensorError):
        return {}


def checksum_of(weights: Path | None) -> str | None:
    return notes_of(weights).get("checksum")


def short_digest(*parts: object) -> int:
    """A number, like every cell of metrics.csv, and short enough for a spreadsheet to keep."""
    return int(hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:9], 16)
