"""Keeping the cache under its cap. What was used longest ago goes first, unless it is in use."""

import logging
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from deepal.errors import UserError

log = logging.getLogger(__name__)

USUAL_CAP_GB = 20
BLOCK_BYTES = 4096
# The cache may share its folder with other things, and only these are ours to delete.
_OURS = re.compile(r"(pixels|features-[0-9a-f]{24}(-\d+)?)/([0-9a-f]{24}|\.private-\w+)")


def cap_bytes() -> float:
    text = os.environ.get("DEEPAL_CACHE_GB") or str(USUAL_CAP_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UserError(f'DEEPAL_CACHE_GB is "{text}". Give a number of gigabytes, such as 50, or inf.')


def hold(entry: Path, size: int) -> Callable[[], None]:
    """Mark `entry` as in use, and make room for `size` bytes if it is new. Returns the release.

    Each user holds a lock of its own there, which the system frees if the process dies.
    """
    cache, cap = entry.parent.parent, cap_bytes()
    lock = FileLock(entry / f".use-{secrets.token_hex(8)}", thread_local=False)
    with FileLock(cache / ".lock"):
        entry.mkdir(parents=True, exist_ok=True)
        _is_in_use(entry)  # Clears what dead processes left.
        lock.acquire()
        (entry / ".used").touch()
        if not (entry / "rows.npy").exists():
            _make_room(cache, size, cap)

    def release() -> None:
        with suppress(OSError):
            (entry / ".used").touch()
        lock.release()

    return release


def _make_room(cache: Path, wanted: int, cap: float) -> None:
    entries = sorted(_entries(cache))
    total = wanted + sum(size for _, size, _ in entries)
    for _, size, entry in entries:
        if total > cap and not _is_in_use(entry):
            with suppress(OSError):  # It may belong to another user.
                (entry / "done.npy").unlink(missing_ok=True)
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
    for entry in (*cache.glob("pixels/*"), *cache.glob("features-*/*")):
        if _OURS.fullmatch(entry.relative_to(cache).as_posix()):
            with suppress(OSError):
                stats = [file.stat() for file in entry.iterdir()] or [entry.stat()]
                size = sum(max(stat.st_size, BLOCK_BYTES) for stat in stats)
                yield max(stat.st_mtime for stat in stats), size, entry


def _is_in_use(entry: Path) -> bool:
    used = False
    for path in entry.glob(".use-*"):
        try:
            FileLock(path).acquire(timeout=0).lock.release()
            path.unlink(missing_ok=True)
        except (Timeout, PermissionError):
            used = True
    return used
