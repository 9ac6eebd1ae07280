"""Images that are files under one folder."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from deepal.data import images
from deepal.data.reader import Reader
from deepal.data.source import digest
from deepal.records import Ids


class FolderReader(Reader):
    def __init__(self, root: Path, keys: list[str]) -> None:
        self.root, self.keys = root, keys

    def file(self, id: int) -> Path:
        return self.root / self.keys[id]

    @property
    def version(self) -> str:
        return digest("\n".join(self.keys), self._stats.tobytes())

    @property
    def sizes(self) -> Ids:
        return self._stats[:, 0]

    @cached_property
    def _stats(self) -> Ids:
        """Size, time and inode. The last shows two files swapping names."""
        stats = (os.stat(f"{self.root}/{key}") for key in self.keys)  # noqa: PTH116 (twice as fast)
        rows = ((s.st_size, s.st_mtime_ns, s.st_ino % 2**63) for s in stats)
        return np.fromiter(rows, np.dtype((np.int64, 3)), len(self.keys))


def list_images(folder: Path, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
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
            if name.startswith(".") or name in ("__MACOSX", "@eaDir"):
                continue
            if entry.is_dir():
                yield from list_images(folder / name, f"{prefix}{name}/", (*above, real))
            elif name[name.rfind(".") :].lower() in images.SUFFIXES and entry.is_file():
                yield prefix + name
