"""Labelled items to judge a model on, and never one that it was trained on."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepal.data import Data, Source
from deepal.data.archives import is_zip
from deepal.data.arrays import read_arrays
from deepal.data.configured import groups_of
from deepal.data.downloads import on_this_disk
from deepal.data.embedded import read_embedded
from deepal.data.groups import GROUP, Groups, of_array
from deepal.data.images import look
from deepal.data.labels import with_labels
from deepal.data.relabel import REMOVED, for_task, renamed
from deepal.data.scanners.kinds import files_in, indexed_kind
from deepal.data.scanners.labels import class_numbers
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.splits import Splits
from deepal.deploy.inputs import (
    arrays_at,
    as_taken,
    holds_arrays,
    images_of,
    items_at,
    rows_at,
    scan_at,
)
from deepal.deploy.trained import Trained
from deepal.errors import SheetError, UserError, listed
from deepal.evaluation.copies import Marks
from deepal.inference.task import is_right, task_for
from deepal.labelers.cells import LabelReader
from deepal.labelers.foreign_sheet import ForeignSheet
from deepal.labelers.spreadsheet import Row
from deepal.records import Ids
from deepal.store import RunFolder
from deepal.store.reconcile import Match, reconcile

# Where an image folder of Hugging Face or Roboflow has its labels.
_NAMES = "metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv"
METADATA = [at + name for at in ("", "train/", "test/") for name in _NAMES]


@dataclass
class Labelled:
    """labels: one for each item of `source`. remarks: what is not counted, and why."""

    name: str
    source: Source
    labels: list[str]
    remarks: list[str]
    groups: Groups | None


class _Found(NamedTuple):
    """labels: of some of the items of `source`. groups: any that came with them."""

    source: Source
    labels: dict[int, str]
    groups: Groups | None = None


@dataclass
class LabelledSets:
    """The sets that a run can be evaluated on. data: loads the run's own data."""

    run: RunFolder
    trained: Trained
    data: Callable[[], Data]

    def choose(self, path: str | None, audit: bool) -> Labelled:
        """What `path` holds, or else the test set, or else the audit."""
        if path and audit:
            raise UserError("Give a path or ask for the audit, and not both.")
        if path:
            return self._unseen(Path(os.path.normpath(path)).name, self._at(path))
        if self.run.data["fingerprint"].get("test set") and not audit:
            return self._unseen("the test set", self._test_of(self._data))
        if not (labels := self.run.labels_for("audit")):
            raise UserError(
                f"{self.run.root} has no {'answered' if audit else 'test set and no'} audit. Give "
                "a folder with a folder for each class, or add loop.audit=100 to the run."
            )
        whole = {id: label for id, label in labels.items() if id not in self.run.unknown}
        audited = _Found(self.pool(), whole, self._numbered.groups)
        found = self._unseen("the audit", audited, of_pool=True)
        if lacking := self.run.audit_lacks:
            found.remarks.append(
                f"It lacks {lacking:,} items of those that were added to the pool."
            )
        if unanswered := self.run.open_audit:
            found.remarks.append(f"The audit is unfinished: {unanswered:,} items have no answer.")
        return found

    def _at(self, place: str) -> _Found:
        if holds_arrays(place):
            return self._arrays(arrays_at(place, self.run))
        if indexed_kind(place) in ("table", "webdataset"):
            return self._scanned(scan_at(place, self.run))
        if is_zip(place) or (not files_in(place, ["labels.csv"]) and files_in(place, METADATA)):
            scan = scan_at(place, self.run)
            if scan.has_label_cells:
                return self._scanned(scan)
            place = scan.root
        return self._folder(place)

    def _scanned(self, scan: Scan) -> _Found:
        """The labelled test rows, or all the labelled rows if there are none."""
        names, numbers = class_numbers(scan, self.run.class_list.multilabel)
        labelled, distinct = scan.labels.where(numbers >= 0), scan.distinct()
        tested, numbers = scan.tested(labelled)[distinct], numbers[scan.labels.codes[distinct]]
        ids = np.flatnonzero(tested if tested.any() else numbers >= 0).tolist()
        source = images_of(scan.reader(distinct), self.trained)
        labels = self._present({id: names[numbers[id]] for id in ids})
        return _Found(source, labels, scan.groups(distinct))

    def _present(self, said: Mapping[int, str]) -> dict[int, str]:
        """A data set's labels in today's classes, read as those of the run's own data are."""
        classes = self.run.class_list
        parts = {label: classes.of(label) for label in {*said.values()}}
        become = classes.of_data([name for names in parts.values() for name in names])
        now = {label: [become[name] for name in names] for label, names in parts.items()}
        known = (label for label, names in now.items() if {*names} <= {*classes.names})
        kept = {label: classes.label([*map(str, now[label])]) for label in known}
        return {id: kept[label] for id, label in said.items() if label in kept}

    def _test_of(self, data: Data) -> _Found:
        if data.test is None or data.test_truth is None:
            raise UserError("The run's data has lost its test set. Restore it, or give a path.")
        labels = self._named(data, data.test_truth)
        return _Found(as_taken(data.test, self.trained), labels, data.test_groups)

    def _named(self, data: Data, truth: Ids) -> dict[int, str]:
        """`truth` as labels in today's classes. Items of a removed class are left out."""
        classes = self.run.class_list
        data = for_task(Data(data.train, data.classes, truth), classes.multilabel)
        become = classes.of_data(data.classes)
        for name in (name for name in become.values() if name and name not in classes.names):
            raise UserError(f'"{name}" is not a class of the run. Leave its items out.')
        rows = renamed(data, become, classes.names).truth
        assert rows is not None
        kept = np.flatnonzero(~is_right(rows, np.array(REMOVED)))
        labels = task_for(classes.multilabel).decode(rows[kept], classes.names)
        return dict(zip(kept.tolist(), labels, strict=True))

    def _arrays(self, path: Path) -> _Found:
        source, items = rows_at(path, self.trained, self.run)
        name = "y" + items[1:]
        folder = path if path.is_dir() else path.parent
        file = path if path.suffix == ".npz" else folder / f"{name}.npy"
        if (y := read_arrays(file, [name]).get(name) if file.exists() else None) is None:
            raise UserError(f"{path} has {items}, but no {name}. Save the labels under that name.")
        classes, embedded = self.run.class_list, read_embedded(file.parent)
        y = embedded.names_of(y) if embedded.classes else y
        could_name = y.dtype.kind in "iu" and y.ndim == 1 and "0" not in classes.ever
        if could_name and {*map(str, np.unique(y))} <= {*classes.ever}:  # Classes called 1, 2 and 3
            y = y.astype(str)
        are_text = y.dtype.kind in "US"
        data = with_labels(
            source, None, source, y, None if are_text else classes.original or classes.names
        )
        assert data.test_truth is not None
        name = "group" + items[1:]
        file = path if path.suffix == ".npz" else folder / f"{name}.npy"
        groups = read_arrays(file, [name]).get(name) if file.exists() else None
        labels = self._named(data, data.test_truth)
        return _Found(source, labels, of_array(name, groups, len(source)))

    def _folder(self, place: str) -> _Found:
        """Labels from its labels.csv or its folders' names. If it has a `test/`, only those."""
        source, classes = items_at(place, self.trained, self.run), self.run.class_list
        keys = {id: source.key(id) for id in range(len(source))}
        splits = Splits(classes.names).among(keys.values())
        said: dict[int, str | None]
        groups = None
        if files := files_in(place, ["labels.csv"]):
            path = on_this_disk(files[0].place, self.run.config.cache)
            sheet = _TrueLabels(path, keys, classes, "", place)
            said = {answer.id: answer.label for answer in sheet.answers}
            if sheet.faults:
                raise SheetError(listed(sheet.mistakes, "Correct that.", sheet.faults))
            groups = sheet.groups(str(self.run.config.data.group or GROUP), source)
        else:
            folders = {id: splits.test_class(key) for id, key in keys.items()}
            if not any(folders.values()):
                tops = {id: key.partition("/")[0] for id, key in keys.items() if "/" in key}
                folders = {id: splits.class_of(keys[id]) or top for id, top in tops.items()}
            reader = LabelReader(classes)
            names = {name: _class_of(name, place, reader) for name in {*folders.values()} - {""}}
            said = {id: names.get(name) for id, name in folders.items()}
        tested = {id: label for id, label in said.items() if splits.of(keys[id]) == "test"}
        given = {id: label for id, label in (tested or said).items() if label}
        return _Found(source, self._present(given), groups)

    def pool(self) -> Source:
        """The run's own, under its ids, as the model takes it."""
        if self._data.train.fingerprint() != self.run.data["fingerprint"]["pool"]:
            raise UserError("The run's data has changed. Restore it, or repeat the run's command.")
        return self._match.renumber(self._data.through(self._as_taken)).train

    @cached_property
    def _data(self) -> Data:
        return self.data()

    @cached_property
    def _match(self) -> Match:
        return reconcile(self.run.item_table, self._data.train)

    @property
    def _numbered(self) -> Data:
        return self._match.renumber(self._data)

    def _as_taken(self, source: Source) -> Source:
        return as_taken(source, self.trained)

    def _unseen(self, name: str, found: _Found, of_pool: bool = False) -> Labelled:
        source, labels, run = found.source, found.labels, self.run
        groups = groups_of(source, found.groups, run.config.data.group)
        ids, remarks = np.array(sorted(labels), np.int64), list[str]()
        learnt = self._learnt()
        seen = self._was_seen(learnt, source, ids, remarks)
        related = np.zeros_like(seen)
        if groups:
            related = np.isin(groups.codes[ids], self._groups_of(learnt)) & ~seen
        elif run.groups:
            remarks.append("These items name no groups, so those of trained groups count too.")
        unlabelled = 0 if of_pool else len(source) - len(ids)
        counts = {
            "from the model's training": int(seen.sum()),
            "of groups that the model was trained on": int(related.sum()),
            "with no label of the run's classes, or of another split": unlabelled,
        }
        remarks += [f"Not counted: {n:,} items {why}." for why, n in counts.items() if n]
        if not len(ids := ids[~seen & ~related]):
            cure = "Give other images, in a folder for each class or with a labels.csv."
            raise UserError(" ".join([f"There is nothing to measure in {name}.", *remarks, cure]))
        kept = [labels[id] for id in ids.tolist()]
        return Labelled(name, source.take(ids), kept, remarks, groups and groups.take(ids))

    def _groups_of(self, ids: Ids) -> Ids:
        """The log has no record of a pool's group if that is its only one."""
        with suppress(UserError):
            if not self.run.groups and (groups := self._numbered.groups):
                return groups.codes[ids]
        return np.array([self.run.groups[id] for id in ids.tolist() if id in self.run.groups], int)

    def _learnt(self) -> Ids:
        """The ids that the model was trained or stopped on, or may have been before an undo."""
        run = self.run
        measuring = (id for x in ("check", "finish", "unused") for id in run.labels_for(x))
        ids = run.log.latest.keys() - {*run.audit, *measuring}
        return np.array(sorted(id for id in ids if id < run.items), np.int64)

    def _was_seen(self, learnt: Ids, source: Source, ids: Ids, remarks: list[str]) -> np.ndarray:
        """A mask of the `learnt` items and their copies. Exact ones need no data of the run's."""
        if not (len(ids) and len(learnt)):
            return np.zeros(len(ids), bool)
        identities = filter(None, map(self.run.item_table.identities.get, learnt.tolist()))
        known = {mark for held in identities for mark in (held.digest, held.look) if mark}
        contents = source.contents(ids) or [""] * len(ids)
        seen = np.array([held in known for held in contents])
        if not self.run.data["images"]:
            return seen | Marks(self.pool()).copied_in(learnt, Marks(source), ids)
        seen |= [look(source.file(id)) in known for id in ids.tolist()]
        try:
            there = learnt[~np.isin(learnt, [*self._match.left_out])]
            return seen | Marks(self._numbered.train).copied_in(there, Marks(source), ids)
        except UserError:
            remarks.append("The run's own images are not at hand, so only exact copies are found.")
            return seen


class _TrueLabels(ForeignSheet):
    def _rows(self) -> Iterator[Row]:
        """A model cannot be judged by the labels that it gave in a finish."""
        return (pair for pair in super()._rows() if pair[1].get("source") != "model")

    def groups(self, origin: str, source: Source) -> Groups | None:
        rows = (row for _, row in self._rows())
        names = {self.keys.find(self._name(row)): row.get(GROUP, "") for row in rows}
        return Groups.named(lambda id: names.get(id, ""), len(source), source.key, origin)


def _class_of(folder: str, place: str, reader: LabelReader) -> str | None:
    try:
        return reader.read(folder)
    except UserError as error:
        raise UserError(f"{place}: the folder {error}\nRename it, or move it away.") from error
