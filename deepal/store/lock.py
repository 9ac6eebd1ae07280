"""One writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from deepal.errors import UserError


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, so a crash leaves none behind."""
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
