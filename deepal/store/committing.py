"""The one way in which a run changes: a commit of events. This needs no torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from deepal.errors import UserError
from deepal.runtime import atomic
from deepal.store import migrate
from deepal.store.events import Event
from deepal.store.folder import RunFolder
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


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Allow one writer at a time. The system frees the lock if its process dies."""
    lock = FileLock(root / ".lock", timeout=0, thread_local=False)
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another process is writing to {root}. Wait for it, stop it, or set another out.\n"
            "If it is the labelling page, that can search and change the classes itself."
        ) from None
    except OSError as error:
        raise UserError(
            f"{root} cannot be a run folder ({error.strerror}). Set out to a writable folder."
        ) from error
    try:
        yield
    finally:
        lock.release()


def change_classes(
    root: Path, added: Sequence[str], renamed: Sequence[Sequence[str]], removed: Sequence[str]
) -> str:
    """Make all the changes, or none if one is refused. Returns what was done, in words."""
    RunFolder(root)  # The lock would make a folder where there is no run.
    with locked(root):
        commit, said = all_changes(RunFolder(root), added, renamed, removed)
        WritableRun(root).commit(*commit)
    return said
