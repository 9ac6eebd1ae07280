"""Labelled items to judge a model on, and never one that it was trained on."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from deepal.data import Data, Source
from deepal.data.arrays import read_arrays
from deepal.data.downloads import on_this_disk
from deepal.data.embedded import read_embedded
from deepal.data.images import look
from deepal.data.labels import with_labels
from deepal.data.relabel import REMOVED, for_task, renamed
from deepal.data.scanners.kinds import files_in, indexed_kind
from deepal.data.scanners.labels import class_numbers
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.splits import Splits
from deepal.data.scanners.table_files import NoSuchColumn
from deepal.data.source import digest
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
from deepal.inference.task import is_right, task_for
from deepal.labelers.cells import LabelReader
from deepal.labelers.foreign_sheet import ForeignSheet
from deepal.labelers.spreadsheet import Row
from deepal.records import Ids
from deepal.store import RunFolder
from deepal.store.reconcile import reconcile

CHUNK = 256
# Where an image folder of Hugging Face has its labels.
METADATA = [f"{at}metadata.{kind}" for at in ("", "train/", "test/") for kind in ("csv", "jsonl")]


@dataclass
class Labelled:
    """labels: one for each item of `source`. remarks: what is not counted, and why."""

    name: str
    source: Source
    labels: list[str]
    remarks: list[str]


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
            return self._unseen(Path(os.path.normpath(path)).name, *self._at(path))
        if self.run.data["fingerprint"].get("test set") and not audit:
            return self._unseen("the test set", *self._test_of(self.data()))
        if not (labels := self.run.labels_for("audit")):
            raise UserError(
                f"{self.run.root} has no {'answered' if audit else 'test set and no'} audit. Give "
                "a folder with a folder for each class, or add loop.audit=100 to the run."
            )
        found = self._unseen("the audit", self.pool(), labels, of_pool=True)
        if unanswered := self.run.open_audit:
            found.remarks.append(f"The audit is unfinished: {unanswered:,} items have no answer.")
        return found

    def _at(self, place: str) -> tuple[Source, dict[int, str]]:
        if holds_arrays(place):
            return self._arrays(arrays_at(place, self.run))
        if indexed_kind(place):
            return self._scanned(scan_at(place, self.run))
        if files_in(place, METADATA) and not files_in(place, ["labels.csv"]):
            with suppress(NoSuchColumn):
                if any((scan := scan_at(place, self.run, "table")).labels.values):
                    return self._scanned(scan)
        return self._folder(place)

    def _scanned(self, scan: Scan) -> tuple[Source, dict[int, str]]:
        """The labelled test rows, or all the labelled rows if there are none."""
        names, numbers = class_numbers(scan, self.run.class_list.multilabel)
        labelled, distinct = scan.labels.where(numbers >= 0), scan.distinct()
        tested, numbers = scan.tested(labelled)[distinct], numbers[scan.labels.codes[distinct]]
        ids = np.flatnonzero(tested if tested.any() else numbers >= 0).tolist()
        source = images_of(scan.reader(distinct), self.trained)
        return source, self._present({id: names[numbers[id]] for id in ids})

    def _present(self, said: Mapping[int, str]) -> dict[int, str]:
        """A data set's labels in today's classes, read as those of the run's own data are."""
        classes = self.run.class_list
        parts = {label: classes.of(label) for label in {*said.values()}}
        become = classes.of_data([name for names in parts.values() for name in names])
        now = {label: [become[name] for name in names] for label, names in parts.items()}
        known = (label for label, names in now.items() if {*names} <= {*classes.names})
        kept = {label: classes.label([*map(str, now[label])]) for label in known}
        return {id: kept[label] for id, label in said.items() if label in kept}

    def _test_of(self, data: Data) -> tuple[Source, dict[int, str]]:
        if data.test is None or data.test_truth is None:
            raise UserError("The run's data has lost its test set. Restore it, or give a path.")
        return as_taken(data.test, self.trained), self._named(data, data.test_truth)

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

    def _arrays(self, path: Path) -> tuple[Source, dict[int, str]]:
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
        return source, self._named(data, data.test_truth)

    def _folder(self, place: str) -> tuple[Source, dict[int, str]]:
        """Labels from its labels.csv or its folders' names. If it has a `test/`, only those."""
        source, classes = items_at(place, self.trained, self.run), self.run.class_list
        keys = {id: source.key(id) for id in range(len(source))}
        splits = Splits(classes.names).among(keys.values())
        said: dict[int, str | None]
        if files := files_in(place, ["labels.csv"]):
            path = on_this_disk(files[0].place, self.run.config.cache)
            sheet = _TrueLabels(path, keys, classes, "", place)
            said = {answer.id: answer.label for answer in sheet.answers}
            if sheet.faults:
                raise SheetError(listed(sheet.mistakes, "Correct that.", sheet.faults))
        else:
            folders = {id: splits.test_class(key) for id, key in keys.items()}
            if not any(folders.values()):
                tops = {id: key.partition("/")[0] for id, key in keys.items() if "/" in key}
                folders = {id: splits.class_of(keys[id]) or top for id, top in tops.items()}
            reader = LabelReader(classes)
            names = {name: _class_of(name, place, reader) for name in {*folders.values()} - {""}}
            said = {id: names.get(name) for id, name in folders.items()}
        tested = {id: label for id, label in said.items() if splits.of(keys[id]) == "test"}
        return source, self._present({id: label for id, label in (tested or said).items() if label})

    def pool(self) -> Source:
        """The run's own, under its ids, as the model takes it."""
        data = self.data()
        is_same = data.train.fingerprint() == self.run.data["fingerprint"]["pool"]
        if not is_same:
            raise UserError("The run's data has changed. Restore it, or repeat the run's command.")
        taken = data.through(lambda source: as_taken(source, self.trained))
        return reconcile(self.run.item_table, data.train).renumber(taken).train

    def _unseen(
        self, name: str, source: Source, labels: dict[int, str], of_pool: bool = False
    ) -> Labelled:
        ids = np.array(sorted(labels), np.int64)
        seen = self._was_seen(source, ids)
        unlabelled = 0 if of_pool else len(source) - len(ids)
        counts = {
            "from the model's training": int(seen.sum()),
            "with no label of the run's classes, or of another split": unlabelled,
        }
        remarks = [f"Not counted: {n:,} items {why}." for why, n in counts.items() if n]
        if not len(ids := ids[~seen]):
            cure = "Give other images, in a folder for each class or with a labels.csv."
            raise UserError(" ".join([f"There is nothing to measure in {name}.", *remarks, cure]))
        return Labelled(name, source.take(ids), [labels[id] for id in ids.tolist()], remarks)

    def _was_seen(self, source: Source, ids: Ids) -> np.ndarray:
        """A mask of the training items: files by their bytes or pixels, and rows by value."""
        run = self.run
        untrained = {*run.audit, *run.labels_for("check"), *run.labels_for("finish")}
        learnt = sorted(id for id in run.log.latest.keys() - untrained if id < run.items)
        if not (len(ids) and learnt):
            return np.zeros(len(ids), bool)
        identities = filter(None, map(run.item_table.identities.get, learnt))
        known = {mark for held in identities for mark in (held.digest, held.look) if mark}
        contents = source.contents(ids)
        if contents and run.data["images"]:
            pairs = zip(ids.tolist(), contents, strict=True)
            return np.array([held in known or look(source.file(id)) in known for id, held in pairs])
        rows = {*_digests(self.pool(), np.array(learnt))}
        seen = np.array([row in rows for row in _digests(source, ids)])
        return seen | [held in known for held in contents] if contents else seen


class _TrueLabels(ForeignSheet):
    def _rows(self) -> Iterator[Row]:
        """A model cannot be judged by the labels that it gave in a finish."""
        return (pair for pair in super()._rows() if pair[1].get("source") != "model")


def _class_of(folder: str, place: str, reader: LabelReader) -> str | None:
    try:
        return reader.read(folder)
    except UserError as error:
        raise UserError(f"{place}: the folder {error}\nRename it, or move it away.") from error


def _digests(source: Source, ids: Ids) -> Iterator[str]:
    """A digest of each row, rounded to half precision, in which features are often stored."""
    for start in range(0, len(ids), CHUNK):
        rows = source.fetch(ids[start : start + CHUNK]).cpu().float()
        rows = torch.where(rows.abs() < 6e4, rows.half().float(), rows)
        yield from (digest(row.tobytes()) for row in rows.numpy())
