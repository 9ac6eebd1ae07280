"""Copies on this disk of files that cannot be read in pieces, such as arrays and sheets."""

import shutil
from collections.abc import Collection
from pathlib import Path

from deepal.data import eviction, storage
from deepal.data.scanners.kinds import files_in
from deepal.data.source import digest
from deepal.errors import UserError
from deepal.runtime import atomic
from deepal.runtime.paths import cache_folder


def on_this_disk(given: object, cache: str | None, names: Collection[str] = ()) -> Path:
    """The path itself, or for a URL a copy in the cache. Of a folder, only `names` are copied."""
    if not storage.is_url(place := storage.absolute(given).rstrip("/")):
        return Path(str(given).removeprefix("file://")).expanduser()
    if files := files_in(place, names):
        return _copies(place, files, cache)
    if single := storage.described(place, Path(place.partition("?")[0]).name):
        return _copies(place, [single], cache) / single.name
    raise UserError(f"{place} does not exist, or holds none of the files. Correct the address.")


def _copies(place: str, files: list[storage.Listed], cache: str | None) -> Path:
    with eviction.writing(root := cache_folder(cache)):
        entry = eviction.private_entry(root / "downloads", place)
        folder = entry / digest(*(f"{file.name} {file.size} {file.version}" for file in files))
        folder.mkdir(exist_ok=True)
        for old in (old for old in entry.glob("[!.]*") if old != folder):
            shutil.rmtree(old, ignore_errors=True)
        for file in (f for f in files if not (f.version and (folder / f.name).exists())):
            with atomic.replacing(folder / file.name) as scratch, scratch.open("wb") as copy:
                shutil.copyfileobj(storage.opened(file), copy, storage.BLOCK_BYTES)
    return folder
