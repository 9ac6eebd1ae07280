"""Keeping the cache under its cap. What was used longest ago goes first, unless it is in use."""

import logging
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from deepal.data.source import digest
from deepal.errors import UserError

log = logging.getLogger(__name__)

USUAL_CAP_GB = 20
BLOCK_BYTES = 4096
LEASE_S = 3 * 24 * 3600  # Long enough for a job array to get through a queue.
# The cache may share its folder with other things, and only these are ours to delete.
_SHELVES = "pixels", "index", "downloads", "features-*"
_OURS = re.compile(
    r"(pixels|index|downloads|features-[0-9a-f]{24}(-\d+)?)/([0-9a-f]{24}|parts|\.private-\w+)"
)


class CacheError(UserError):
    """The cache cannot be written."""


@contextmanager
def writing(cache: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CacheError(
            f"The cache cannot be written under {cache} ({error.strerror}).\n"
            "Set cache= or DEEPAL_CACHE to a writable folder with room."
        ) from error


def cap_bytes() -> float:
    text = os.environ.get("DEEPAL_CACHE_GB") or str(USUAL_CAP_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UserError(f'DEEPAL_CACHE_GB is "{text}". Give a number of gigabytes, such as 50, or inf.')


def hold(entry: Path, size: int) -> Callable[[], None]:
    """Mark `entry` as in use, and make room for it to grow to `size` bytes. Returns the release.

    Each user holds a lock of its own there, which the system frees if the process dies.
    """
    cache, cap = entry.parent.parent, cap_bytes()
    lock = FileLock(entry / f".use-{secrets.token_hex(8)}", thread_local=False)
    with FileLock(cache / ".lock"):
        is_new = not (entry / ".used").exists()
        entry.mkdir(parents=True, exist_ok=True)
        _is_in_use(entry)  # Clears what dead processes left.
        lock.acquire()
        (entry / ".used").touch()
        if (wanted := size - _measured(entry)[1]) > 0 or is_new:
            _make_room(cache, max(wanted, 0), cap)

    def release() -> None:
        with suppress(OSError):
            (entry / ".used").touch()
        lock.release()

    return release


def lease(entry: Path, mode: int = 0o777) -> Path:
    """Mark `entry` as in use for some days, with no lock, as the tasks of a cluster must."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    entry.mkdir(mode, exist_ok=True)
    (entry / ".leased").touch()
    return entry


def private_entry(shelf: Path, name: str) -> Path:
    """An entry that only this user can read, for files that need or hold credentials."""
    return lease(shelf / digest(name, str(Path.home())), 0o700)


def _make_room(cache: Path, wanted: int, cap: float) -> None:
    entries = sorted(_entries(cache))
    total = wanted + sum(size for _, size, _ in entries)
    for _, size, entry in entries:
        if total > cap and not _is_in_use(entry):
            with suppress(OSError):  # It may belong to another user.
                shutil.rmtree(entry)
                total -= size
    if total > cap:
        log.warning(
            "The cache needs %.3g GB for what is in use, which is over its cap of %.3g GB. "
            "Raise DEEPAL_CACHE_GB, or a run on other data will evict this one's.",
            *(total / 1e9, cap / 1e9),
        )


def _entries(cache: Path) -> Iterator[tuple[float, int, Path]]:
    """When each was last used, its bytes, and its folder."""
    for entry in (entry for shelf in _SHELVES for entry in cache.glob(f"{shelf}/*")):
        if _OURS.fullmatch(entry.relative_to(cache).as_posix()):
            with suppress(OSError):
                yield *_measured(entry), entry


def _measured(entry: Path) -> tuple[float, int]:
    """When it was last used, and its bytes."""
    stats = []
    for file in entry.rglob("*"):
        with suppress(FileNotFoundError):  # Another process's scratch file.
            stats.append(file.stat())
    size = sum(max(stat.st_size, BLOCK_BYTES) for stat in stats)
    return max(stat.st_mtime for stat in stats or [entry.stat()]), size


def _is_in_use(entry: Path) -> bool:
    leased = entry / ".leased"
    used = leased.exists() and time.time() - leased.stat().st_mtime < LEASE_S
    for path in entry.glob(".use-*"):
        try:
            FileLock(path).acquire(timeout=0).lock.release()
            path.unlink(missing_ok=True)
        except (Timeout, PermissionError):
            used = True
    return used
