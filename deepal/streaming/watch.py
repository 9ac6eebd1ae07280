"""Keeping a run in step with a folder that images keep arriving in."""

import logging
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deepal.data import Data, storage
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.data.scanners.folder import scan_folder
from deepal.records import Answer
from deepal.store.reconcile import reconcile
from deepal.store.writer import Store

log = logging.getLogger(__name__)

POLL_S = 1.0
SETTLE_S = 2.0  # A file that changed more recently may still be being written.


@dataclass
class Inbox:
    """classes: those whose folders label an image."""

    root: str
    classes: Sequence[str]

    def await_first(self) -> None:
        """The first image tells the size of all, so nothing can be built before it is there."""
        if Path(self.root).is_dir() and not self._arrived(())[0].keys:
            log.info("Waiting for the first image in %s.", self.root)
            while not self._arrived(())[0].keys:
                time.sleep(POLL_S)

    def pool_of(self, data: Data, known: Container[str]) -> Data:
        """`data` with what has arrived by now. Class folders give labels, and no truth."""
        assert isinstance(data.train, ImageSource)
        (reader, labels), everything = self._arrived(known), np.arange(len(data.train))
        pool = data.train.reading(reader) if reader.keys else data.train.take(everything)
        return replace(data, train=pool, truth=None, initial_labels=labels)

    def follow(self, store: Store) -> None:
        """Give new files the next ids. One that was asked for keeps its id wherever it moves."""
        pool = store.pool
        assert isinstance(pool, ImageSource)
        if not Path(self.root).is_dir():
            raise storage.Outage(f"{self.root} is gone. Restore it, and repeat the command.")
        table, inbox = store.item_table, replace(self, classes=store.classes)
        reader, labels = inbox._arrived({*table.keys})
        pool.reader.may_be_emptied = True
        if (files := pool.reading(reader)).stamp() == table.stamp:
            return
        match, known, was_left_out = reconcile(table, files), table.count, {*table.left_out}
        for id in match.left_out.keys() - was_left_out & store.log.labels.keys():
            log.warning("%s is gone. Its label counts again if it returns.", table.keys[id])
        positions = np.arange(len(files)) if match.positions is None else match.positions
        pool.reader.follow(reader.take(positions, match.keys))
        pool.damaged.intersection_update(match.left_out)
        store.relist(match)
        moved = [*match.touched, *range(known, len(positions))]
        given = ((id, labels.get(positions[id])) for id in moved)
        store.append(
            Answer(id, name, source="folder") for id, name in given if name in inbox.classes
        )

    def _arrived(self, known: Container[str]) -> tuple[Reader, dict[int, str]]:
        """The pool's files that are known or complete, and the labels that their folders give."""
        scan = scan_folder(self.root, self.classes)
        keys, labelled = scan.reader(np.ones(len(scan), bool)).keys, scan.labels
        mask = np.array([key in known or _is_settled(Path(self.root, key)) for key in keys], bool)
        mask &= scan.offered() & ~scan.tested(labelled.where(labelled.values))
        names = (labelled.values[code] for code in labelled.codes[mask])
        reader = scan.reader(mask)
        reader.may_be_emptied = True
        return reader, {position: name for position, name in enumerate(names) if name}


def _is_settled(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return abs(time.time() - path.stat().st_mtime) >= SETTLE_S
    return False
