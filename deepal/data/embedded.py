"""What `deepal embed` writes beside its arrays: the items' keys, the classes and the encoder."""

import json
import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from deepal.data import storage
from deepal.data.decoder import Decoder
from deepal.data.encoded import ImageSource, decoder_of
from deepal.data.reader import Reader
from deepal.data.source import StoredFile, spread
from deepal.errors import UserError
from deepal.runtime.keys import Columns, Keys

log = logging.getLogger(__name__)

NOTE = "encoder.json"
KEYS = {"x_train": "keys_train.json", "x_test": "keys_test.json"}
INDEXES = {"x_train": "images_train.arrow", "x_test": "images_test.arrow"}  # of tables and shards
DIGESTS = {"x_train": "digests_train.npy", "x_test": "digests_test.npy"}  # of the images' bytes
INNER = {"x_train": "inner_train.npy", "x_test": "inner_test.npy"}  # the inner layers' features
TRUNK = ("pretrained_digest", "size", "fit")  # Features that differ in these mean other things.
COMPARED = 8  # images, to tell whether a folder holds those that were embedded


@dataclass
class EmbeddedImages:
    """The images that the features are of, for the people who label those.

    sample: the contents that an even sample of them had when they were embedded.
    """

    root: str
    keys: Keys
    sample: list[str]
    decoder: Decoder

    def file(self, id: int) -> StoredFile | None:
        return self._reader.file(id) if self._are_there else None

    @cached_property
    def _reader(self) -> Reader:
        return (Reader if self.keys.is_index else Reader.of_files)(self.root, self.keys)

    @cached_property
    def _are_there(self) -> bool:
        """Other pictures under the same names would get labels that the features do not have."""
        cause = "they are gone, or are other images"
        try:
            found = ImageSource(self._reader, (8, 8)).contents(spread(len(self.keys), COMPARED))
            if 2 * sum(map(str.__eq__, found, self.sample)) > len(self.sample):
                return True
        except UserError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
        log.warning(
            "The images in %s cannot be shown: %s. Set data.images to their folder.",
            *(self.root, cause),
        )
        return False


@dataclass(frozen=True)
class Embedded:
    """folder: None for arrays from elsewhere. model: the settings of the encoder."""

    folder: Path | None
    classes: list[str] | None
    model: dict[str, Any] | None = None
    note: dict[str, Any] = field(default_factory=dict)

    @property
    def encoder(self) -> dict[str, Any]:
        return {name: self.note.get(name) for name in TRUNK}

    @property
    def layers(self) -> dict[str, int] | None:
        """The name and the width of each, unless the inner ones are absent or were deleted."""
        pairs = self.note.get("layers")
        if not (pairs and self.folder and (self.folder / INNER["x_train"]).exists()):
            return None
        try:
            return {str(name): int(width) for name, width in pairs}
        except (TypeError, ValueError) as error:
            raise _damaged(self.folder / NOTE, "its layers are not as deepal wrote them") from error

    def inner_of(self, array: str, shape: tuple[int, ...]) -> np.ndarray | None:
        """The inner layers that go with `array`, which has that `shape`."""
        if not (self.folder and self.layers and array in INNER):
            return None
        file, (own, *others) = self.folder / INNER[array], self.layers.values()

        def mismatch(cause: object) -> UserError:
            return UserError(
                f"{file} does not go with {array} ({cause}). Restore both, or delete "
                f"{INNER['x_train']} to do without the inner layers."
            )

        try:
            inner = np.load(file, "r")
        except (OSError, ValueError, EOFError) as error:
            raise mismatch(error) from error
        if (inner.shape, shape[1:]) != ((shape[0], sum(others)), (own,)):
            widths = f"rows of {sum(others)} and of {own} values were written"
            raise mismatch(f"their shapes are {inner.shape} and {shape}, but {widths}")
        return inner

    def keys_of(self, array: str, rows: int) -> Keys | None:
        if self.folder is None or array not in KEYS:
            return None
        if (file := self.folder / INDEXES[array]).exists():
            keys = Keys(Columns([file]))
        elif (file := self.folder / KEYS[array]).exists():
            keys = Keys.of(_names(file, _read(file)))
        else:
            return None
        _require_in_step(file, len(keys), array, rows)
        return keys

    def digests_of(self, array: str, rows: int) -> np.ndarray | None:
        file = self.folder / DIGESTS[array] if self.folder and array in DIGESTS else None
        if file is None or not file.exists():
            return None
        try:
            digests = np.load(file, "r")
        except (ValueError, EOFError) as error:
            raise _damaged(file, str(error)) from error
        _require_in_step(file, digests.size, array, rows)
        return digests

    def images_of(self, array: str, keys: Keys | None, root: str | None) -> EmbeddedImages | None:
        """root: where they lie now, if they have moved."""
        try:
            found, span = self.note.get("images", {}).get(array), self.note.get("range")
            if found and keys:
                root = storage.absolute(found["root"] if root is None else root).rstrip("/")
                decoder = decoder_of(span, self.note.get("alpha"))
                return EmbeddedImages(root, keys, [*map(str, found["sample"])], decoder)
        except (AttributeError, LookupError, TypeError) as error:
            assert self.folder
            raise _damaged(self.folder / NOTE, "its images are not as deepal wrote them") from error
        if root is not None and array == "x_train":
            raise UserError(
                "These arrays do not say which images they are of, so data.images cannot be used.\n"
                "Make them with this release's deepal embed, or leave data.images out."
            )
        return None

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
    classes = None if classes is None else _names(folder / NOTE, classes)
    return Embedded(folder, classes, model, note)


def read_note(folder: Path) -> dict[str, Any] | None:
    """None if there is no such file, or if it is another program's."""
    if not (folder / NOTE).is_file():
        return None
    note = _read(folder / NOTE)
    if isinstance(note, dict) and "deepal" in note:
        return note
    if any((folder / names["x_train"]).exists() for names in (KEYS, INDEXES)):
        raise _damaged(folder / NOTE, "it is not as deepal wrote it")
    return None


def _require_in_step(file: Path, items: int, array: str, rows: int) -> None:
    if items != rows:
        raise UserError(
            f"{file} names {items} items, but {array} has {rows}. "
            "Keep the two in step, or delete the first."
        )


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
