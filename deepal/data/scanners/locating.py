"""Finding a table's images where its cells are no paths from its folder, as with bare ids."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import pyarrow as pa

from deepal.data import images, storage
from deepal.data.scanners.splits import split_of_file
from deepal.data.source import spread
from deepal.errors import UserError
from deepal.runtime.keys import Columns, as_column, hashes_of

TRIED, MOST_SEARCHED = 16, 2_000_000
_ANNOTATIONS = r"annotations?|labels?|meta(data)?|lists?|splits?|csvs?"  # Its images lie beside it.

Files = dict[str, list[list[str]]]  # Paths from the root, as their parts, by the file's stem.


class Locator:
    """root: where the keys start. folder: `data.images`, the only place to look, if it is given."""

    def __init__(self, root: str, folder: str | None) -> None:
        self.root, self.folder, self._files_under = root, folder, cache(self._listed)

    def located(self, table: storage.Listed, index: Path) -> Path | pa.Table:
        """The index, with the paths of the images as its keys."""
        rows = Columns([index])
        sample = [rows.cell("key", row) for row in spread(len(rows), TRIED).tolist()]
        is_elsewhere = self.root.startswith("http") or any(map(storage.is_url, sample))
        if not sample or rows.cell("spare", 0) or is_elsewhere:
            return index
        if not self.folder and any(
            storage.described(storage.below(self.root, x), "") for x in sample
        ):
            return index
        own = "".join(f"{part}/" for part in table.name.split("/")[:-1])
        for files in map(self._files_under, self._places(own)):
            if any(_fitting(key.removeprefix(own), files) for key in sample):
                break
        else:
            return index
        if len(rows) > MOST_SEARCHED:
            raise self._too_many(table.place)
        pairs = zip(*(rows.table[name].to_pylist() for name in ("key", "split")), strict=True)
        keys = as_column(_only(key, own, split, files, table) for key, split in pairs)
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
        files: Files = defaultdict(list)
        for name in (name for name in found if storage.ending(name) in images.SUFFIXES):
            parts = f"{start}/{name}".removeprefix("./").split("/")
            files[_stem(parts[-1])].append(parts)
        return files

    def _too_many(self, place: str) -> UserError:
        return UserError(
            f"The table does not give its images' paths, and {place} has over {MOST_SEARCHED:,} "
            "to match. Write each path from the table's folder, with its ending."
        )


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if storage.ending(name) in images.SUFFIXES else name


def _fitting(cell: str, files: Files) -> list[list[str]]:
    """Those with its name, where the folders of one are the last folders of the other."""
    *folders, name = cell.split("/")

    def fits(parts: list[str]) -> bool:
        pairs = zip(folders[::-1], parts[-2::-1], strict=False)
        return name in (parts[-1], _stem(parts[-1])) and all(b in (a, "..") for a, b in pairs)

    return [*filter(fits, files.get(_stem(name), ()))]


def _only(key: str, own: str, split: str | None, files: Files, table: storage.Listed) -> str:
    """The one file that the row can mean. With none, it keeps its key, and is named as gone."""
    paths = ["/".join(parts) for parts in _fitting(key.removeprefix(own), files)]
    of_split = [path for path in paths if split_of_file(posixpath.dirname(path)) == split]
    if len(paths := of_split or paths) > 1:
        raise UserError(
            f'"{key.removeprefix(own)}" in {table.place} may be {paths[0]} or {paths[1]}. '
            "Set data.images to the folder that holds the table's images, or write whole paths."
        )
    return paths[0] if paths else key
