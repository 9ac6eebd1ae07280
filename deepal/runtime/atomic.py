"""Files that are whole or absent, whenever the process or the machine dies."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to, which takes the place of `path` if all goes well.

    Its folder is not made: one that has been moved away must not come back half empty.
    """
    scratch = path.with_name(
        f".{secrets.token_hex(6)}.partial.{path.name}"
    )  # Unique among machines.
    try:
        with naming(path, scratch):
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
            sync_folder(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def naming(path: Path, scratch: Path | None = None) -> Iterator[None]:
    """Put `path` into the error of a failed write, which names no file or else the `scratch`."""
    try:
        yield
    except OSError as error:
        is_nameless = type(error) is OSError and error.filename is None
        if not (is_nameless or (scratch and str(error.filename) == str(scratch))):
            raise
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), str(path)) from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        # A file name that is not valid Unicode must not cost the whole file.
        scratch.write_bytes(text.encode(errors="backslashreplace"))


def write_array(path: Path, array: np.ndarray) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        # Given a real file, NumPy writes in C, and misses a failure in the last few kilobytes.
        np.save(SimpleNamespace(write=file.write), array)


def make_below(root: Path, folder: Path) -> None:
    """Make `folder` and its parents, but never `root`, which holds them."""
    if folder != root and not folder.is_dir():
        make_below(root, folder.parent)
        folder.mkdir()
        sync_folder(folder.parent)


def clear_scraps(folder: Path) -> None:
    """Remove the scratch files of killed processes. The caller holds the folder's lock."""
    for scrap in folder.glob(".*.partial.*"):
        scrap.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make a new name durable. Windows cannot open a folder, and has no need to."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
