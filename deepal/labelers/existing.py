"""Labels that need no asking: from class folders, from `data.labels`, and from doubts.csv."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from deepal.data import Data, Source
from deepal.data.downloads import on_this_disk
from deepal.data.scanners.tables import is_submission
from deepal.errors import SheetError, UserError
from deepal.labelers.foreign_sheet import ForeignSheet, by_any_name
from deepal.labelers.sheet import Sheet, as_one, read_sheets, saved_forms
from deepal.labelers.spreadsheet import read_rows
from deepal.records import Answer
from deepal.runtime.keys import Keys
from deepal.store import RunFolder
from deepal.store.labels import Line
from deepal.store.writer import Store

log = logging.getLogger(__name__)

DOUBTS = "doubts.csv"
MOST_NAMED = 200_000


def labels_file(setting: object, cache: str | None) -> Path | None:
    if setting is None:
        return None
    if not (path := on_this_disk(setting, cache).absolute()).is_file():
        raise UserError(f"{path} does not exist. Set data.labels to a sheet of key and label.")
    if is_submission(path.name) and "sample" in path.name.lower():
        raise UserError(f"{path} is a contest's sample, whose labels are made up. Give train.csv.")
    return path


def take_existing_labels(store: Store, data: Data, file: Path | None) -> None:
    """Log the labels that have changed at their sources. This runs whenever a run is opened.

    data: under the run's ids, with the class names that the data itself uses.
    """
    imported = None if file is None else ImportedSheet(file, store, store.source)
    store.append(existing_labels(store, store.source, data, imported))
    emptied = {"data.labels": imported.emptied if imported else set()}
    if data.has_label_cells and data.truth is None:
        earlier = store.log.said_by("folder").keys() - store.left_out.keys()
        emptied["folder"] = earlier - {store.originals.get(id, id) for id in data.initial_labels}
    store.withdraw(emptied)


def existing_labels(
    run: RunFolder, source: Source, data: Data, imported: Sheet | None
) -> Iterator[Answer]:
    given = data.initial_labels
    if data.truth is not None and data.truth.ndim == 1:  # A table that was completed since.
        earlier = sorted(id for id in run.log.said_by("folder").keys() - run.left_out.keys())
        given = {id: data.classes[data.truth[id]] for id in earlier if id < len(data.truth)}
    yield from (Answer(id, name, source="folder") for id, name in given.items())
    sheets = [imported] if imported else []
    if (run.root / DOUBTS).exists():
        items = {id: source.key(id) for id in run.log.latest}
        edition = run.doubt_lists
        listed = (run.root / DOUBTS).stat().st_mtime  # An older workbook is of an earlier list.
        files = (f for f in saved_forms(run.root / DOUBTS) if f.stat().st_mtime >= listed)
        sheets.append(as_one(Sheet(f, items, run.class_list, f"doubts {edition}") for f in files))
    yield from read_sheets(sheets)


class ImportedSheet(ForeignSheet):
    """`data.labels`, which is read again at each start."""

    _has_warned = False

    def __init__(self, path: Path, run: RunFolder, source: Source) -> None:
        items = _nameable(path, run, source)
        super().__init__(path, items, run.class_list, "data.labels", run.config.data.path)
        self.first_label = run.config.data.first_label
        if missing := {id for id in items if run.left_out.get(id) == "missing"}:
            in_use = {key for id, key in items.items() if id not in missing}
            owners = (id for id in items if id not in missing or items[id] not in in_use)
            self.keys = by_any_name({id: items[id] for id in owners})
        self.earlier, self.originals = run.log.said_by(self.source), run.originals
        self.earlier_keys = by_any_name({id: line["key"] for id, line in self.earlier.items()})
        self._empty: set[int] = set()

    @property
    def emptied(self) -> set[int]:
        """The ids that it labelled before, and whose rows are still there, with empty cells."""
        labelled = {self.originals.get(answer.id, answer.id) for answer in self.answers}
        return self._empty - labelled

    def _note_empty(self, row: dict[str, str]) -> None:
        id = self.keys.find(name := self._name(row))
        if (id := self.earlier_keys.find(name) if id is None else id) is not None:
            self._empty |= {self.originals.get(id, id)} & self.earlier.keys()

    def _id(self, row: dict[str, str]) -> int:
        """An unchanged row still means the image that it meant, whatever that is called now."""
        if row.get("source") == "model" and not self._has_warned:
            self._has_warned = True
            log.warning("%s has a model's labels, which now count as a person's.", self.path)
        id = self.earlier_keys.find(name := self._name(row))
        is_as_it_was = id is not None and self._unchanged(name, row["label"], self.earlier[id])
        return id if id is not None and is_as_it_was else super()._id(row)

    def _unchanged(self, name: str, label: str, line: Line) -> bool:
        """Whether a row still says what `line` says, and no other row fits its key better."""
        if line.get("said", line["label"]) != self._label(label):
            return False
        return name == line["key"] or name not in self.keys.exact or line["key"] not in self._names

    @cached_property
    def _names(self) -> set[str]:
        names: set[str] = set()
        with suppress(SheetError):  # `answers` reports it.
            names.update(self._name(row) for _, row in self._rows())
        return names


def is_huge(run: RunFolder) -> bool:
    """Whether the pool has too many keys to hold them all in memory. A folder never has."""
    return run.item_table.count > MOST_NAMED and run.config.choices.data != "folder"


def _nameable(path: Path, run: RunFolder, source: Source) -> dict[int, str]:
    """All the items. Of a huge table, only those whose whole key is in the sheet."""
    if not is_huge(run):
        return {id: source.key(id) for id in range(len(source))}
    names: list[str] = []
    with suppress(SheetError):  # `answers` reports it.
        names.extend(row.get("key", "").strip() for _, row in read_rows(path))
    named = np.flatnonzero(np.isin(run.item_table.keys.hashes(), Keys.of(names).hashes())).tolist()
    return {id: source.key(id) for id in {*named, *run.log.said_by("data.labels")}}
