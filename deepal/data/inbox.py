"""A folder that images keep arriving in."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from deepal.data.encoded import ImageSource
from deepal.data.folder import FolderReader, is_image, list_files
from deepal.data.framing import CENTRE
from deepal.data.source import Data, Source
from deepal.data.splits import Splits

log = logging.getLogger(__name__)

POLL_S = 1.0
SETTLE_S = 2.0  # A file that changed more recently may still be being written.


class _InboxReader(FolderReader):
    def is_there(self) -> bool:
        """It may well be emptied."""
        return self.root.exists()


class Arrivals(ImageSource):
    """The files that appear beside those of `first`. Whoever watches adds their keys."""

    def __init__(self, first: Source, classes: Sequence[str]) -> None:
        assert isinstance(first, ImageSource) and isinstance(first.reader, FolderReader)
        self.root = first.reader.root
        self.splits = Splits(classes).among(list_files(self.root))
        super().__init__(
            _InboxReader(self.root, []), first.size, decoder=first.decoder, seen=first.seen
        )

    def listed_now(self) -> set[str]:
        return set(_pool(self.root, self.splits))

    def is_settled(self, key: str) -> bool:
        return _settled(self.root / key)

    def only(self, keys: list[str]) -> ImageSource:
        return ImageSource(
            _InboxReader(self.root, keys), self.size, CENTRE, self.decoder, self.seen
        )


def as_inbox(data: Data, known: set[str]) -> Data:
    """Class folders hold labels, not a simulation's truth. Unfinished new files arrive later."""
    folder, listed = (
        Arrivals(data.train, data.classes),
        list(map(data.train.key, range(len(data.train)))),
    )
    keys = [key for key in listed if key in known or folder.is_settled(key)] or listed
    names = {id: folder.splits.class_of(key) for id, key in enumerate(keys)}
    given = {id: name for id, name in names.items() if name}
    return replace(data, train=folder.only(keys), truth=None, initial_labels=given)


def await_first(root: Path) -> None:
    """The first image tells the size of all, so nothing can be built before it is there."""

    def empty() -> bool:
        return not any(_settled(root / key) for key in _pool(root, Splits()))

    if root.is_dir() and empty():
        log.info("Waiting for the first image in %s.", root)
        while empty():
            time.sleep(POLL_S)


def _pool(root: Path, splits: Splits) -> list[str]:
    keys = list_files(root)
    return splits.pool(key for key in keys if is_image(key, root.joinpath))


def _settled(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return abs(time.time() - path.stat().st_mtime) >= SETTLE_S
    return False
