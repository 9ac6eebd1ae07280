"""Which `data=` choice reads a path, where the user has given only that."""

import re
from collections.abc import Iterable
from pathlib import Path

from deepal.data import images, storage
from deepal.data.archives import is_zip
from deepal.data.scanners.shards import SHARDS
from deepal.data.scanners.table_files import KINDS
from deepal.data.scanners.tables import may_be_table
from deepal.data.storage import ending, list_files


def indexed_kind(place: str) -> str | None:
    """`table`, `webdataset`, or for a zip `folder`. None for a folder that has any images."""
    if is_zip(place):
        return "folder"
    if kind := _of_name(place.partition("?")[0]) if not Path(place).is_dir() else None:
        return kind
    if storage.is_url(place):
        names = iter([file.name for file in storage.find(place)[1]])
    else:
        names = list_files(Path(place)) if Path(place).is_dir() else iter(())
    found = set()
    for name in names:
        if ending(name) in images.SUFFIXES:
            return None
        found.add(_of_name(name) if may_be_table(name) else None)
    return next((kind for kind in ("webdataset", "table") if kind in found), None)


def files_in(place: str, names: Iterable[str]) -> list[storage.Listed]:
    """Those of `names` that a folder has. A server is not asked what lies below a file."""
    if storage.is_url(place) and (_of_name(place) or re.search(r"[?*{\[]|\.(np[yz]|zip)$", place)):
        return []
    return [*filter(None, (storage.described(f"{place}/{name}", name) for name in names))]


def _of_name(name: str) -> str | None:
    if name.lower().endswith(SHARDS):
        return "webdataset"
    return "table" if any(ending(name) in kind for kind in KINDS) else None
