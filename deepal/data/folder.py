"""Images that are files under one folder, and which files those are."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from deepal.data import images
from deepal.data.reader import Reader, StoredFile
from deepal.data.source import digest
from deepal.errors import UserError
from deepal.records import Ids

# These start as images do, but are unfinished, belong to another file, or are raw data.
_UNFINISHED = ".bak .crdownload .download .filepart .part .partial .swp .temp .tmp"
_BESIDE = ".msk .old .orig .ovr .thm"
_RAW = ".3fr .arw .cr2 .cr3 .dng .erf .iiq .kdc .mef .mos .nef .nrw .pef .sr2 .srf .srw"
NEVER_IMAGES = frozenset(f"{_UNFINISHED} {_BESIDE} {_RAW}".split())


class FolderReader(Reader):
    root: Path

    def __init__(self, root: Path, keys: list[str]) -> None:
        self.root, self.keys = root, keys

    def file(self, id: int) -> Path:
        return self.root / self.keys[id]

    @property
    def version(self) -> str:
        return digest(self.names, self.versions.tobytes())

    @property
    def sizes(self) -> Ids:
        return self.versions[:, 0]

    def is_touched(self, id: int) -> bool:
        listed = self.versions
        return id < len(listed) and self._stat(self.keys[id]) != tuple(listed[id])

    @cached_property
    def versions(self) -> Ids:
        return np.fromiter(map(self._stat, self.keys), np.dtype((np.int64, 3)), len(self.keys))

    def _stat(self, key: str) -> tuple[int, int, int]:
        """Size, time and inode. The last shows two files swapping names."""
        with suppress(FileNotFoundError, NotADirectoryError):
            found = os.stat(os.path.join(self.root, key))  # noqa: PTH116, PTH118 (twice as fast)
            return found.st_size, found.st_mtime_ns, found.st_ino % 2**63
        return 0, 0, 0


def list_files(folder: Path, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """Paths under `folder`, with forward slashes. What is hidden is ignored, and so are runs."""
    real = os.path.realpath(folder)
    is_run = (
        bool(above) and (folder / "manifest.json").exists() and (folder / "config.yaml").exists()
    )
    if real in above or is_run:  # A link back to a parent would never end.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if is_hidden(name):
                continue
            if entry.is_dir():
                yield from list_files(folder / name, f"{prefix}{name}/", (*above, real))
            elif entry.is_file():
                yield prefix + name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def ending(key: str) -> str:
    """
    >>> ending("a.b/c.JPG"), ending("a.b/c")
    ('.jpg', '')
    """
    _, dot, last = key.rpartition(".")
    return f".{last.lower()}" if dot and "/" not in last else ""


def is_image(key: str, file_of: Callable[[str], StoredFile]) -> bool:
    """A usual ending is believed until the file is decoded. Any other file's header decides."""
    if (suffix := ending(key)) in images.SUFFIXES:
        return True
    if suffix in NEVER_IMAGES or key.endswith(("~", "_original")):
        return False
    return images.has_image_header(file_of(key))


def image_keys(root: Path) -> tuple[list[str], list[str]]:
    """The images under `root`, sorted, and the other files."""
    keys: list[str] = []
    others: list[str] = []
    for key in sorted(list_files(root)):
        (keys if is_image(key, root.joinpath) else others).append(key)
    if not keys:
        raise UserError(f"{root} holds no images. Give a folder of JPEG, PNG or other image files.")
    if any(key[-5:].lower() in images.HEIC for key in keys):
        images.enable_heic()  # Fail now, and not halfway through the pool.
    return keys, others
