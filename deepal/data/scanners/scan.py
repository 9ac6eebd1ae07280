"""What a scanner finds at a path: a row for each image, with its label and its split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow.compute as pc

from deepal.data.groups import Groups
from deepal.data.labels import MOST_CLASSES
from deepal.data.reader import Reader
from deepal.data.scanners.key_folders import KeyFolders
from deepal.errors import UserError
from deepal.runtime.keys import Columns, Keys, repeated


@dataclass
class Categorical:
    """A column with few values. codes: [N], places in `values`."""

    values: list[str | None]
    codes: np.ndarray

    def where(self, wanted: Sequence[object] | np.ndarray) -> np.ndarray:
        """A mask of the rows. wanted: true or false for each of the `values`."""
        return np.array([bool(x) for x in wanted], bool)[self.codes]


@dataclass
class Scan:
    """root: where relative paths start. index: with the `COLUMNS` of an index.

    kind: the `data=` choice that reads it. classes: those that the user or else the data names.
    folders: gives the split, and for shards the label, of a row whose cell is empty.
    has_label_cells: whether a label may be taken back by emptying its cell.
    grouped_by: the column or the field that the groups are from, if there is one.
    first_label: the number that stands for the first class, once it is given or found.
    """

    kind: str
    root: str
    index: Columns
    classes: Sequence[str]
    remarks: list[str] = field(default_factory=list)
    folders: KeyFolders | None = None
    has_label_cells: bool = False
    grouped_by: str | None = None
    first_label: int | None = None

    def __len__(self) -> int:
        return len(self.index)

    @property
    def is_folder(self) -> bool:
        return self.kind == "folder"

    @property
    def is_labelled_by_folders(self) -> bool:
        return self.is_folder and not self.has_label_cells

    @cached_property
    def labels(self) -> Categorical:
        """With the value None for a row that has no label."""
        folders = self.folders if self.kind == "webdataset" else None
        by_folder = folders.labels if folders and (self.classes or folders.named) else None
        found = self._coded("label", by_folder)
        found.values = [normalize("NFC", value) if value else None for value in found.values]
        return found

    @cached_property
    def splits(self) -> Categorical:
        """From a column, or else from the table's file name, or else the image's folder."""
        said = self._coded("split", None)
        if None in said.values and self.folders and self.folders.named:
            return self._coded("split", self.folders.splits)
        return said

    def reader(self, mask: np.ndarray) -> Reader:
        chosen = self.index if mask.all() else self.index.take(np.flatnonzero(mask))
        return Reader(self.root, Keys(chosen, self._key_column), self.is_folder)

    def groups(self, mask: np.ndarray) -> Groups | None:
        if self.grouped_by is None or not mask.any():
            return None
        index = (reader := self.reader(mask)).index
        names = (batch["group"] for batch in index.batches("group"))
        return Groups.of(
            names, reader.keys.__getitem__, partial(index.cell, "group"), self.grouped_by
        )

    def tested(self, labelled: np.ndarray) -> np.ndarray:
        """A mask of the test set. labelled: a mask of the rows that have a label."""
        tested = self.splits.where([kind == "test" for kind in self.splits.values]) & labelled
        by_folder = self.folders and self.folders.named and "train" not in self.splits.values
        if not (by_folder and tested.any() and labelled.all()):
            return tested
        # A folder test/ that holds all of one class, and no other, is that class.
        is_class = np.array_equal(tested, self.labels.codes == self.labels.codes[tested.argmax()])
        return tested & (not is_class)

    def offered(self) -> np.ndarray:
        """A mask of the rows that may be in the pool: beside training rows, no other split."""
        kinds = self.splits.values
        return self.splits.where(
            [x in (None, "pool", "train") or "train" not in kinds for x in kinds]
        )

    def distinct(self) -> np.ndarray:
        """A mask without the rows that name a file which an earlier row has named."""
        mask = np.ones(len(self), bool)
        for earlier, row in self._repeated_rows():
            if self.index.cell("file", earlier) != self.index.cell("file", row):
                raise UserError(
                    f"Two rows have the URL {self.index.cell('key', row)}, but for what looks like "
                    "credentials, which a key cannot hold. Keep one, or download the images."
                )
            mask[row] = False
        return mask

    def require_images(self) -> None:
        if len(self):
            return
        if self.is_folder:
            raise UserError(
                f"{self.root} holds no images. Give a folder of JPEG, PNG or other image files."
            )
        raise UserError(f"The files in {self.root} hold no images. Give others.")

    def require_consistent(self) -> None:
        """Rows that name one file must say the same of it."""
        for earlier, row in self._repeated_rows():
            for column in (self.labels, self.splits):
                if column.values[column.codes[earlier]] != column.values[column.codes[row]]:
                    raise UserError(
                        f"{self.index.cell('key', row)} is in two rows, with other labels or "
                        "splits. Keep one. Several classes go in one cell, as a|b, with "
                        "data.multilabel=true."
                    )

    def _repeated_rows(self) -> list[tuple[int, int]]:
        """Pairs of a key's first row and a later one."""
        first: dict[str, int] = {}
        rows = self._sharing_keys.tolist() if self._key_column == "key" else []
        pairs = ((first.setdefault(self.index.cell("key", row), row), row) for row in rows)
        return [(earlier, row) for earlier, row in pairs if earlier != row]

    @cached_property
    def _key_column(self) -> str:
        """Different packed images may share a name. All then go by their spare keys."""
        return "spare" if len(self._sharing_keys) and self.index.cell("spare", 0) else "key"

    @cached_property
    def _sharing_keys(self) -> np.ndarray:
        return np.flatnonzero(repeated(Keys(self.index).hashes()))

    def _coded(self, name: str, otherwise: Callable[[Any, Any], Any] | None) -> Categorical:
        """Read a column. otherwise: fills its empty cells, from the keys and the labels."""
        places: dict[str | None, int] = {}
        codes, start = np.empty(len(self), np.int32), 0
        for batch in self.index.batches(*{name, *(("key", "label") if otherwise else ())}):
            column = batch[name]
            if otherwise and column.null_count:
                column = pc.coalesce(column, otherwise(batch["key"], batch["label"]))
            coded = column.dictionary_encode(null_encoding="encode")
            own = [places.setdefault(value, len(places)) for value in coded.dictionary.to_pylist()]
            codes[start : start + len(batch)] = np.array(own, int)[coded.indices.to_numpy()]
            start += len(batch)
            if len(places) > MOST_CLASSES:
                raise UserError(
                    f"The {name} column of the files in {self.root} has over {MOST_CLASSES:,} "
                    "values. Set data.label_column to another, or to false."
                )
        return Categorical([*places], codes)
