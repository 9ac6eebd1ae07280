"""Finding what a cell names, however it was typed."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Generic, TypeVar
from unicodedata import normalize

T = TypeVar("T")


@lru_cache(256)  # The label column repeats a few names.
def plain(cell: str) -> str:
    """A cell without what spreadsheets and typists vary: case, spacing, the form of a number.

    >>> [plain(cell) for cell in (" Red  Fox ", "'=a", "007", "3,0", "1.50")]
    ['red fox', '=a', '7', '3', '1.5']
    """
    text = " ".join(normalize("NFKC", cell).replace("\u200b", "").replace("’", "'").split())
    text = text.strip("'\"“” ").casefold().replace("\\", "/").removeprefix("./")
    if number := re.fullmatch(r"(\d+)(?:[.,](\d*))?", text):
        whole, fraction = number[1].lstrip("0") or "0", (number[2] or "").rstrip("0")
        return f"{whole}.{fraction}" if fraction else whole
    return text


def quoted(cell: str) -> str:
    """A cell as a message shows it."""
    return f'"{cell[:200]}…"' if len(cell) > 200 else f'"{cell}"'


class NameLookup(Generic[T]):
    """Finds what a cell names: exactly, or in its plain form where only one name has that."""

    def __init__(self, named: Mapping[str, T]) -> None:
        self.exact = named

    @cached_property
    def alike(self) -> dict[str, list[T]]:
        alike = defaultdict(list)
        for name, value in self.exact.items():
            alike[plain(name)].append(value)
        return alike

    def find(self, cell: str) -> T | None:
        for form in (cell, cell.strip(), cell.strip().removeprefix("'")):
            if form in self.exact:
                return self.exact[form]
        alike = self.alike.get(plain(cell), [])
        return alike[0] if len(alike) == 1 else None
