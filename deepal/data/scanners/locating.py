"""Finding a table's images where its cells are no paths from its folder, as with bare ids."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import pyarrow as pa

from deepal.data import images, storage
from deepal.data.scanners.members import is_companion
from deepal.data.scanners.splits import split_of_file
from deepal.data.source import spread
from deepal.errors import UserError
from deepal.runtime.keys import Columns, as_column, hashes_of

TRIED, MOST_SEARCHED = 16, 1_000_000
_ANNOTATIONS = r"annotations?|labels?|meta(data)?|lists?|splits?|csvs?"  # Its images lie beside it.


class Files:
    """Image files by the last parts of their paths, with no ending."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.by_end: dict[str, list[str]] = defaultdict(list)
        self.by_whole: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            ends = _ends(re.sub(r"^(\.\./)+", "", path))
            self.by_whole[ends[0]].append(path)
            for end in ends:
                self.by_end[end].append(path)

    def fitting(self, cell: str) -> list[str]:
        """Those whose paths end with the cell, or else with which the cell ends."""
        ends, suffix = _ends(cell), storage.ending(cell)
        longest = next(filter(None, map(self.by_whole.get, ends)), [])
        found = self.by_end.get(ends[0], longest)
        return [x for x in found if suffix not in images.SUFFIXES or storage.ending(x) == suffix]


class Locator:
    """root: where the keys start. folder: `data.images`, the only place to look, if it is given."""

    def __init__(self, root: str, folder: str | None) -> None:
        self.root, self.folder, self._files_under = root, folder, cache(self._listed)

    def located(self, table: storage.Listed, index: Path) -> Path | pa.Table:
        """The index, with the paths of the images as its keys."""
        rows = Columns([index])
        sample = [rows.cell("key", row) for row in spread(len(rows), TRIED).tolist()]
        is_elsewhere = (self.folder or self.root).startswith("http") or any(
            map(storage.is_url, sample)
        )
        if not sample or rows.cell("spare", 0) or is_elsewhere:
            return index
        if not self.folder and any(
            storage.described(storage.below(self.root, x), "") for x in sample
        ):
            return index
        own = "".join(f"{part}/" for part in table.name.split("/")[:-1])
        for files in map(self._files_under, self._places(own)):
            if any(files.fitting(key.removeprefix(own)) for key in sample):
                break
        else:
            return index
        if len(rows) > MOST_SEARCHED:
            raise self._too_many(table.place)
        named, splits = (rows.table[name].to_pylist() for name in ("key", "split"))
        found = _matched([key.removeprefix(own) for key in named], splits, files)
        for key, paths in (pair for pair in zip(named, found, strict=True) if len(pair[1]) > 1):
            either = " or ".join(sorted(paths)[:2])
            raise UserError(
                f'"{key.removeprefix(own)}" in {table.place} may be {either}. '
                "Set data.images to the folder that holds the table's images, or write whole paths."
            )
        # A row that fits no file keeps its key, and is named as gone.
        keys = as_column(next(iter(paths), key) for key, paths in zip(named, found, strict=True))
        return rows.table.set_column(0, "key", keys).set_column(1, "key_hash", [hashes_of(keys)])

    def _places(self, own: str) -> Iterator[str]:
        if self.folder:
            yield self.folder
            return
        yield (folder := f"{self.root}/{own}".rstrip("/"))
        if own or re.fullmatch(_ANNOTATIONS, posixpath.basename(folder), re.I):
            yield self.root if own else posixpath.dirname(folder)

    def _listed(self, place: str) -> Files:
        if storage.is_url(place):
            names = iter([file.name for file in storage.find(place)[1]])
        else:
            names = storage.list_files(Path(place)) if Path(place).is_dir() else iter(())
        if len(found := [*islice(names, MOST_SEARCHED + 1)]) > MOST_SEARCHED:
            raise self._too_many(place)
        is_apart = storage.is_url(place) != storage.is_url(self.root)
        start = place if is_apart else os.path.relpath(place, self.root).replace(os.sep, "/")
        pictures = (name for name in found if storage.ending(name) in images.SUFFIXES)
        return Files(f"{start}/{name}".removeprefix("./") for name in pictures)

    def _too_many(self, place: str) -> UserError:
        return UserError(
            f"The table does not give its images' paths, and {place} has over {MOST_SEARCHED:,} "
            "to match. Write each path from the table's folder, with its ending."
        )


def _ends(path: str) -> list[str]:
    """
    >>> _ends("a/b/c.png")
    ['a/b/c', 'b/c', 'c']
    """
    parts = (path.rpartition(".")[0] if storage.ending(path) in images.SUFFIXES else path).split(
        "/"
    )
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _matched(cells: list[str], splits: list[str | None], files: Files) -> list[list[str]]:
    """The files that each row may mean. What is ruled out is so for the whole table.

    Those are folders of masks beside folders of photos, and for a split that has a folder of its
    own, those of the other splits.
    """
    fitting = [*map(files.fitting, cells)]
    folders = {posixpath.dirname(path) for paths in fitting for path in paths}
    photos = {folder for folder in folders if not is_companion(folder)} or folders
    split_of = {folder: split_of_file(folder) for folder in photos}
    with_folder = {*split_of.values()}

    def is_allowed(path: str, split: str | None) -> bool:
        own = split_of.get(posixpath.dirname(path))
        return own is not None and (own in ("", split) or split not in with_folder)

    pairs = zip(fitting, splits, strict=True)
    return [[path for path in paths if is_allowed(path, split)] for paths, split in pairs]
