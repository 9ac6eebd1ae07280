"""Labels that need no asking: from class folders, from `data.labels`, and from doubts.csv."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from deepal.data import Source
from deepal.data.downloads import on_this_disk
from deepal.errors import SheetError, UserError
from deepal.labelers.names import Names, quoted
from deepal.labelers.sheet import Sheet, as_one, read_sheets, saved_forms
from deepal.labelers.spreadsheet import read_rows
from deepal.records import Answer
from deepal.runtime.keys import PackedKeys, positions_among
from deepal.store import RunFolder
from deepal.store.labels import Line

DOUBTS = "doubts.csv"
MOST_NAMED = 200_000


def labels_file(setting: object, cache: str | None) -> Path | None:
    if setting is None:
        return None
    if not (path := on_this_disk(setting, cache).absolute()).is_file():
        raise UserError(f"{path} does not exist. Set data.labels to a sheet of key and label.")
    return path


def existing_labels(
    run: RunFolder, source: Source, given: Mapping[int, str], file: Path | None
) -> Iterator[Answer]:
    """They are read whenever a run is opened, and count from the moment that they change."""
    yield from (Answer(id, name, source="folder") for id, name in given.items())
    sheets: list[Sheet] = [] if file is None else [_Imported(file, run, source)]
    if (run.root / DOUBTS).exists():
        items = {id: source.key(id) for id in run.log.latest}
        edition = run.manifest.get("doubts_written", 0)
        listed = (run.root / DOUBTS).stat().st_mtime  # An older workbook is of an earlier list.
        files = (f for f in saved_forms(run.root / DOUBTS) if f.stat().st_mtime >= listed)
        sheets.append(as_one(Sheet(f, items, run.class_list, f"doubts {edition}") for f in files))
    yield from read_sheets(sheets)


class _Imported(Sheet):
    """A sheet from elsewhere. Its ids are not ours, so they too are read as names of files."""

    def __init__(self, path: Path, run: RunFolder, source: Source) -> None:
        items = _nameable(path, run, source)
        super().__init__(path, items, run.class_list, source="data.labels")
        self.keys = by_any_name(items)
        pool = run.config.data.path
        pool = str(Path(pool).parent) if pool and Path(pool).is_file() else pool  # of a table
        self.roots = (
            {posixpath.normpath(Path(pool).as_posix()), Path(pool).resolve().as_posix()}
            if pool
            else set()
        )
        self.earlier = run.log.said_by(self.source)
        self.earlier_keys = by_any_name({id: line["key"] for id, line in self.earlier.items()})

    def _id(self, row: dict[str, str]) -> int:
        """An unchanged row still means the image that it meant, whatever that is called now."""
        name = self._name(row)
        id = self.earlier_keys.find(name)
        if id is None or not self._unchanged(name, row["label"], self.earlier[id]):
            id = self.keys.find(name)
        if id is None:
            raise UserError(
                f"{quoted(name)} does not name one item of the pool. Give its path there."
            )
        return id

    def _unchanged(self, name: str, label: str, line: Line) -> bool:
        """A row that is only like the line's key is a new one, if another row has that very key."""
        if line.get("said", line["label"]) != self._label(label):
            return False
        return name == line["key"] or name not in self.keys.exact or line["key"] not in self._names

    @cached_property
    def _names(self) -> set[str]:
        names: set[str] = set()
        with suppress(SheetError):  # `answers` tells of it.
            names.update(
                self._name(row) for _, row in read_rows(self.path, (self.keys, self.labels))
            )
        return names

    def _name(self, row: dict[str, str]) -> str:
        """An absolute path under `data.path` becomes a key."""
        name = row.get("key", row.get("id", ""))
        if name in self.keys.exact:
            return name
        path = name.strip()
        path = unquote(path.removeprefix("file://")) if path.startswith("file://") else path
        path = posixpath.normpath(path.replace("\\", "/"))
        if whole := {f"{root}/{path}" for root in self.roots} & self.keys.exact.keys():
            return min(whole)
        below = (path.removeprefix(f"{root}/") for root in self.roots)
        return next((key for key in below if key != path), name)


def _nameable(path: Path, run: RunFolder, source: Source) -> dict[int, str]:
    """All the items. Of a huge table, only those whose whole key is in the sheet."""
    keys = run.catalog.keys if run.catalog else getattr(source, "keys", None)
    if not (isinstance(keys, PackedKeys) and len(source) > MOST_NAMED):
        return {id: source.key(id) for id in range(len(source))}
    names: list[str] = []
    with suppress(SheetError):  # `answers` tells of it.
        names.extend(row.get("key", "").strip() for _, row in read_rows(path, ()))
    ids = {*positions_among(names, keys).tolist(), *run.log.said_by("data.labels")}
    return {id: source.key(id) for id in ids - {-1}}


def by_any_name(items: Mapping[int, str]) -> Names[int]:
    """Paths, and also file names with or without their ending where only one item has them."""
    paths = ((id, PurePosixPath(key)) for id, key in items.items())
    short = [(name, id) for id, path in paths for name in {path.name, path.stem}]
    counts = Counter(name for name, _ in short)
    unique = {name: id for name, id in short if counts[name] == 1}
    return Names(unique | {key: id for id, key in items.items()})
