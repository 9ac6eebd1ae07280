"""What `deepal embed` writes beside its arrays: the items' keys, the classes and the encoder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepal.errors import UserError

NOTE = "encoder.json"
KEYS = {"x_train": "keys_train.json", "x_test": "keys_test.json"}


@dataclass(frozen=True)
class Embedded:
    """keys: for each array, the names of its rows, where they have any."""

    classes: list[str] | None
    keys: dict[str, list[str]]

    def keys_of(self, array: str, rows: int) -> list[str]:
        if len(keys := self.keys[array]) != rows:
            raise UserError(
                f"{KEYS[array]} names {len(keys)} items, but {array} has {rows}. "
                "Keep the two in step, or delete the first."
            )
        return keys

    def names_of(self, labels: np.ndarray) -> np.ndarray:
        """Labels that are not numbers of our classes stay as they are."""
        names = np.array(self.classes)
        ours = labels.dtype.kind in "iu" and ((labels >= 0) & (labels < len(names))).all()
        return names[labels] if ours else labels


def read_embedded(folder: Path) -> Embedded:
    """Nothing, for arrays from elsewhere."""
    if not is_embedded(folder):
        return Embedded(None, {})
    note = _read(folder / NOTE)
    if not note.get("complete"):
        raise UserError(
            f"{folder} is half written. Repeat the `deepal embed` command that made it."
        )
    files = {name: folder / file for name, file in KEYS.items()}
    keys = {name: list(map(str, _read(file))) for name, file in files.items() if file.exists()}
    return Embedded(note.get("classes"), keys)


def is_embedded(folder: Path) -> bool:
    return (folder / NOTE).is_file() and b'"deepal"' in (folder / NOTE).read_bytes()


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(
            f"{path} is damaged ({error}). Repeat the `deepal embed` command that made it."
        ) from error
