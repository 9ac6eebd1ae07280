"""The rows of all the tables or shards at a path: which image, which label and which split."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from unicodedata import normalize

import numpy as np

from deepal.data import storage
from deepal.data.folder import ending
from deepal.data.labels import MOST_CLASSES
from deepal.data.scanners.index import indexed, notes_of
from deepal.data.scanners.reader import IndexedReader
from deepal.data.scanners.shards import index_shard
from deepal.data.scanners.table_files import KINDS
from deepal.data.survey import passed_over
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime.keys import Columns, arrow

if TYPE_CHECKING:
    from deepal.data.scanners.folders import KeyFolders

SHARDS = (".tar", ".tgz", ".tar.gz")  # The last two are taken only to be refused by name.


@dataclass
class Categorical:
    """A column with few values. codes: [N], places in `values`."""

    values: list[str | None]
    codes: np.ndarray

    def where(self, wanted: Sequence[object] | np.ndarray) -> np.ndarray:
        """A mask. wanted: for each of the values, whether it is."""
        return np.array(wanted, bool)[self.codes]


@dataclass
class Rows:
    root: str
    index: Columns
    remarks: list[str]
    classes: Sequence[str]
    has_class_folders: bool = False
    has_label_column: bool = False

    @classmethod
    def of_tables(
        cls,
        path: str,
        cache: Path,
        image: str | None,
        label: str | None,
        classes: Sequence[str] = (),
    ) -> Self:
        """A folder's files of one kind: Parquet, or else JSON Lines, or else CSV."""
        arrow()
        from deepal.data.scanners.tables import TableIndexer

        root, files = storage.find(path)
        kinds = [[file for file in files if ending(file.name) in kind] for kind in KINDS]
        tables, *others = [*filter(None, kinds)] or [files * (len(files) == 1)]
        if not tables:
            raise UserError(f"There is no table at {path}. Give a .csv, .parquet or .jsonl file.")
        remarks = [
            f"Passed over tables of another kind, such as {kind[0].name}." for kind in others
        ]
        indexer = TableIndexer(image, label)
        indexes = indexed(root, tables, indexer, repr(indexer), cache)
        columns = dict.fromkeys(map(tuple, notes_of(indexes)))
        for images, labels in columns:
            said = f'the labels in "{labels}"' if labels else "no column has labels"
            remarks.append(f'The images are in the column "{images}", and {said}.')
        labelled = all(labels for _, labels in columns)
        return cls(root, Columns(indexes), remarks, classes, has_label_column=labelled)._filled()

    @classmethod
    def of_shards(cls, path: str, cache: Path, classes: Sequence[str] = ()) -> Self:
        """A top folder that is named as one of `classes` labels its images."""
        root, files = storage.find(path)
        shards = [f for f in files if f.name.lower().endswith(SHARDS)]
        if not shards:
            raise UserError(
                f"There is no .tar file at {path}. Give a folder of them, or a pattern."
            )
        indexes = indexed(root, shards, index_shard, "", cache)
        others = sum(map(Counter[str], notes_of(indexes)), Counter[str]())
        remarks = [passed_over(others)] if others else []
        return cls(root, Columns(indexes), remarks, classes, has_class_folders=True)._filled()

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def labels(self) -> Categorical:
        """None where a row has none."""
        folders = self.has_class_folders and (self.classes or self.folders.named)
        found = self._coded("label", (lambda key, _: self.folders.labels(key)) if folders else None)
        found.values = [normalize("NFC", value) if value else None for value in found.values]
        return found

    @cached_property
    def splits(self) -> Categorical:
        """What a column says, or else the file's name, or else the image's folder."""
        said = self._coded("split", None)
        by_folder = None in said.values and self.folders.named
        return self._coded("split", self.folders.splits) if by_folder else said

    @cached_property
    def folders(self) -> "KeyFolders":
        from deepal.data.scanners.folders import KeyFolders

        return KeyFolders(self.index, self.classes)

    def reader(self, mask: np.ndarray) -> IndexedReader:
        rows = None if mask.all() else np.flatnonzero(mask)
        chosen = Columns(self.index.files, rows)
        chosen.table = self.index.table
        return IndexedReader(self.root, chosen, keys=self._keyed_by)

    def distinct(self) -> np.ndarray:
        """A mask without the rows that name a file which an earlier row has named."""
        mask = np.ones(len(self), bool)
        first: dict[str, int] = {}
        for row in self._repeats.tolist() if self._keyed_by == "key" else ():
            earlier = first.setdefault(key := self.index.cell("key", row), row)
            if self.index.cell("file", earlier) != self.index.cell("file", row):
                raise UserError(
                    f"Two rows have the URL {key}, but for what looks like credentials, which a "
                    "key cannot hold. Keep one of them, or download the images."
                )
            mask[row] = earlier == row
        return mask

    def require_consistent(self) -> None:
        """Rows that name one file must say the same of it."""
        said: dict[str, tuple[object, ...]] = {}
        for row in self._repeats.tolist() if self._keyed_by == "key" else ():
            now = tuple(column.values[column.codes[row]] for column in (self.labels, self.splits))
            if said.setdefault(key := self.index.cell("key", row), now) != now:
                raise UserError(
                    f"{key} is in two rows, with other labels or splits. Keep one. "
                    "Several classes go in one cell, as a|b, with data.multilabel=true."
                )

    def _filled(self) -> Self:
        if not len(self):
            raise UserError(f"The files in {self.root} hold no images. Give others.")
        return self

    @cached_property
    def _keyed_by(self) -> str:
        """Packed images may share a name, and be different images all the same."""
        is_packed = self.index.cell("size", 0) >= 0
        return "spare" if is_packed and len(self._repeats) else "key"

    @cached_property
    def _repeats(self) -> Ids:
        hashes = self.index.numbers("key_hash", np.uint64)
        hashes.sort()
        if not len(twice := hashes[1:][hashes[1:] == hashes[:-1]]):
            return np.empty(0, np.int64)
        return np.flatnonzero(np.isin(self.index.numbers("key_hash", np.uint64), twice))

    def _coded(self, name: str, otherwise: Callable[[Any, Any], Any] | None) -> Categorical:
        """otherwise: fills the column's gaps, from the keys and the labels."""
        import pyarrow.compute as pc

        places: dict[str | None, int] = {}
        codes, start = np.empty(len(self), np.int32), 0
        for batch in self.index.batches(*{name, *(("key", "label") if otherwise else ())}):
            column = batch[name]
            if otherwise and column.null_count:
                column = pc.coalesce(column, otherwise(batch["key"], batch["label"]))
            coded = column.dictionary_encode(null_encoding="encode")
            own = [places.setdefault(value, len(places)) for value in coded.dictionary.to_pylist()]
            codes[start : (start := start + len(batch))] = np.array(own, int)[
                coded.indices.to_numpy()
            ]
            if len(places) > MOST_CLASSES:
                raise UserError(
                    f"The {name} column of the files in {self.root} has over {MOST_CLASSES:,} "
                    "values. Set data.label_column to another, or to false."
                )
        return Categorical([*places], codes)
