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
    """folder: None for arrays from elsewhere. model: the settings of the encoder."""

    folder: Path | None
    classes: list[str] | None
    model: dict[str, Any] | None = None

    def keys_of(self, array: str, rows: int) -> list[str] | None:
        if self.folder is None or array not in KEYS or not (self.folder / KEYS[array]).exists():
            return None
        keys = _names(self.folder / KEYS[array], _read(self.folder / KEYS[array]))
        if len(keys) != rows:
            raise UserError(
                f"{self.folder / KEYS[array]} names {len(keys)} items, but {array} has {rows}. "
                "Keep the two in step, or delete the first."
            )
        return keys

    def names_of(self, labels: np.ndarray) -> np.ndarray:
        """Labels that are not numbers of our classes stay as they are."""
        names = np.array(self.classes)
        are_numbers = labels.ndim == 1 and labels.dtype.kind in "iu"
        ours = are_numbers and ((labels >= 0) & (labels < len(names))).all()
        return names[labels] if ours else labels


def read_embedded(folder: Path) -> Embedded:
    if (note := read_note(folder)) is None:
        return Embedded(None, None)
    if not note.get("complete"):
        raise UserError(
            f"{folder} is half written. Repeat the `deepal embed` command that made it."
        )
    classes, model = note.get("classes"), note.get("model")
    if not isinstance(model, dict | None):
        raise _damaged(folder / NOTE, "its model is not as deepal wrote it")
    return Embedded(folder, None if classes is None else _names(folder / NOTE, classes), model)


def read_note(folder: Path) -> dict[str, Any] | None:
    """None if there is no such file, or if it is another program's."""
    if not (folder / NOTE).is_file():
        return None
    note = _read(folder / NOTE)
    if isinstance(note, dict) and "deepal" in note:
        return note
    if (folder / KEYS["x_train"]).exists():
        raise _damaged(folder / NOTE, "it is not as deepal wrote it")
    return None


def _names(path: Path, found: object) -> list[str]:
    if not isinstance(found, list) or not all(isinstance(name, str) for name in found):
        raise _damaged(path, "a list of names is expected")
    if len(set(found)) < len(found):
        raise _damaged(path, "it has a name twice")
    return found


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}). Restore it, or embed again into a new folder.")
