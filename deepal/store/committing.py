"""The one way in which a run changes: a commit of events. This needs no torch."""

from collections.abc import Sequence
from pathlib import Path

from deepal.runtime import atomic
from deepal.store import migrate
from deepal.store.events import Event
from deepal.store.folder import RunFolder
from deepal.store.lock import locked
from deepal.store.reclassing import all_changes
from deepal.store.views import Views


class WritableRun(RunFolder):
    """The caller holds the folder's lock. A folder of an earlier format is upgraded first."""

    def __init__(self, root: Path) -> None:
        migrate.upgrade(root)
        super().__init__(root)
        for folder in (root, self.round_folder(self.round)):
            atomic.clear_scraps(folder)
        self._views = Views(self)
        self._views.update()

    def commit(self, *events: Event) -> None:
        """Returns once all of them are on disk. After a crash, either all count or none."""
        if events:
            self.apply(self.event_log.append(events))
            self._views.update()


def change_classes(
    root: Path, added: Sequence[str], renamed: Sequence[Sequence[str]], removed: Sequence[str]
) -> str:
    """All of them, or if one is refused none. Returns what was done, in words."""
    RunFolder(root)  # The lock would make a folder where there is no run.
    with locked(root):
        commit, said = all_changes(RunFolder(root), added, renamed, removed)
        WritableRun(root).commit(*commit)
    return said
