"""A sheet from another program. Its ids are not deepal's, so they are read as file names."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from deepal.data.scanners.table_files import JSON, JSON_LINES, PARQUET
from deepal.data.storage import ending
from deepal.errors import UserError
from deepal.labelers.cells import NameLookup, quoted
from deepal.labelers.sheet import Sheet
from deepal.labelers.spreadsheet import NoHeader, Row
from deepal.labelers.table_rows import table_rows
from deepal.store.classes import Classes

_LABELS = "label", "class"


class ForeignSheet(Sheet):
    """place: the folder or table that the keys of `items` are relative to.

    It may also have any form of a table. first_label: as the setting, for class numbers there.
    """

    first_label: int | None = None

    def __init__(
        self, path: Path, items: Mapping[int, str], classes: Classes, source: str, place: str | None
    ) -> None:
        super().__init__(path, items, classes, source)
        self.keys, self.roots = by_any_name(items), set[str]()
        if place:
            root = Path(place).parent if Path(place).is_file() else Path(place)
            self.roots = {posixpath.normpath(root.as_posix()), root.resolve().as_posix()}

    def _rows(self) -> Iterator[Row]:
        return iter(self._as_table) if self._as_table is not None else super()._rows()

    @cached_property
    def _as_table(self) -> list[Row] | None:
        """None where it reads as a sheet, which can name a faulty row and keep the others."""
        if ending(self.path.name) not in (*PARQUET, *JSON_LINES, *JSON):
            with suppress(NoHeader):
                cells = (row.get(name, "") for _, row in super()._rows() for name in _LABELS)
                filled = (cell.strip() for cell in cells if cell.strip())
                first = next(filled, None)
                if first is None or not all(map(self._is_number_or_list, chain([first], filled))):
                    return None
        return [*table_rows(self.path, self.classes, self.first_label)]

    def _is_number_or_list(self, cell: str) -> bool:
        return bool(re.fullmatch(r"[-\d., ]+|\[.*\]", cell)) and not self.labels.find(cell)

    def _id(self, row: dict[str, str]) -> int:
        if (id := self.keys.find(name := self._name(row))) is None:
            raise UserError(
                f"{quoted(name)} does not name one item of the data. Give its path there."
            )
        return id

    def _name(self, row: dict[str, str]) -> str:
        """Return the row's name for its item. A path under the data's folder becomes a key."""
        name = row.get("key", row.get("id", ""))
        if name in self.keys.exact:
            return name
        path = name.strip()
        path = unquote(path.removeprefix("file://")) if path.startswith("file://") else path
        path = posixpath.normpath(path.replace("\\", "/"))
        if whole := {f"{root}/{path}" for root in self.roots} & self.keys.exact.keys():
            return min(whole)
        starts = (*self.roots, *map(posixpath.basename, self.roots))  # The latter from above.
        below = (path.removeprefix(f"{start}/") for start in starts)
        return next((key for key in below if key != path), name)


def by_any_name(items: Mapping[int, str]) -> NameLookup[int]:
    """Look items up by path, or by a unique file name with or without its suffix."""
    paths = ((id, PurePosixPath(key)) for id, key in items.items())
    short = [(name, id) for id, path in paths for name in {path.name, path.stem}]
    counts = Counter(name for name, _ in short)
    unique = {name: id for name, id in short if counts[name] == 1}
    return NameLookup(unique | {key: id for id, key in items.items()})
