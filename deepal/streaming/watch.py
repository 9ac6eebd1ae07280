"""Keeping a run in step with a folder that images keep arriving in."""

import logging
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from deepal.data import Data, remote
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.data.scanners.folder import scan_folder
from deepal.records import Answer
from deepal.runtime.keys import Keys
from deepal.store.reconcile import Digests, reconcile
from deepal.store.writer import Store

log = logging.getLogger(__name__)

POLL_S = 1.0
SETTLE_S = 2.0  # A file that changed more recently may still be being written.


@dataclass
class Inbox:
    """A watched folder. classes: those that the user named."""

    root: str
    classes: Sequence[str]
    _digests: Digests = field(default_factory=dict)

    def await_first(self) -> None:
        """The first image tells the size of all, so nothing can be built before it is there."""
        if Path(self.root).is_dir() and not self._arrived(self.classes)[0].keys:
            log.info("Waiting for the first image in %s.", self.root)
            while not self._arrived(self.classes)[0].keys:
                time.sleep(POLL_S)

    def pool_of(self, data: Data, known: Container[str]) -> Data:
        """`data` with what has arrived by now. Class folders give labels, and no truth."""
        assert isinstance(data.train, ImageSource)
        reader, labels = self._arrived(data.classes, known)
        if not reader.keys:  # A pool cannot be empty, so all files count until the first poll.
            reader = data.train.reader.take(np.arange(len(data.train)))
        return replace(data, train=data.train.reading(reader), truth=None, initial_labels=labels)

    def follow(self, store: Store) -> None:
        """Give new files the next ids. One that was asked for keeps its id wherever it moves."""
        pool, table = store.pool, store.item_table
        assert isinstance(pool, ImageSource)
        if not Path(self.root).is_dir():
            raise remote.Outage(f"{self.root} is gone. Restore it, and repeat the command.")
        reader, labels = self._arrived(store.data_classes, known={*table.keys})
        if (files := pool.reading(reader)).stamp() == table.stamp:
            return
        match, first_new = reconcile(table, files, self._digests), table.count
        for id in (match.left_out.keys() - table.left_out.keys()) & store.log.labels.keys():
            log.warning("%s is gone. Its label counts again if it returns.", table.keys[id])
        positions = np.arange(len(files)) if match.positions is None else match.positions
        pool.reader.follow(reader.take(positions, match.keys))
        pool.damaged.intersection_update(match.left_out)
        store.relist(match)
        moved = [*match.touched, *range(first_new, len(positions))]
        given = ((id, labels.get(positions[id], "")) for id in moved)
        class_now = store.class_list.of_data(store.data_classes)
        store.append(Answer(id, name, source="folder") for id, name in given if class_now.get(name))

    def _arrived(
        self, classes: Sequence[str], known: Container[str] = ()
    ) -> tuple[Reader, dict[int, str]]:
        """The pool's files that are known or complete, and the labels that their folders give."""
        scan = scan_folder(self.root, classes)
        keys, labels = Keys(scan.index), scan.labels
        mask = np.array([key in known or _is_settled(Path(self.root, key)) for key in keys], bool)
        mask &= scan.offered() & ~scan.tested(labels.where(labels.values))
        names = (labels.values[code] for code in labels.codes[mask])
        reader = scan.reader(mask)
        reader.is_watched = True
        return reader, {position: name for position, name in enumerate(names) if name}


def _is_settled(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return abs(time.time() - path.stat().st_mtime) >= SETTLE_S
    return False
