"""Finding the item or the label that a cell names, however it was typed."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Generic, TypeVar
from unicodedata import normalize

from deepal.data.scanners.tags import known_tags
from deepal.errors import UserError, suggest
from deepal.records import NO_CLASS, NONE_OF_THESE, as_label
from deepal.store.classes import Classes

T = TypeVar("T")
SKIPS = ("skip", "cannot tell", "can't tell")


@lru_cache(256)  # The label column repeats a few names.
def plain(cell: str) -> str:
    """Normalise what spreadsheets and typists vary: case, spacing and the form of a number.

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
    def _by_plain_form(self) -> dict[str, list[T]]:
        found = defaultdict(list)
        for name, value in self.exact.items():
            found[plain(name)].append(value)
        return found

    def find(self, cell: str) -> T | None:
        for form in (cell, cell.strip(), cell.strip().removeprefix("'")):
            if form in self.exact:
                return self.exact[form]
        matches = self._by_plain_form.get(plain(cell), [])
        return matches[0] if len(matches) == 1 else None


class LabelReader(NameLookup[str]):
    """Reads labels. A class's former name is returned as it is, and the store renames it."""

    def __init__(self, classes: Classes) -> None:
        super().__init__({name: name for name in classes.names})
        self.classes = classes
        junk = [] if NONE_OF_THESE in map(str.casefold, classes.names) else [NONE_OF_THESE]
        self.other_names = NameLookup({name: name for name in (*classes.former, *junk)})

    def find(self, cell: str) -> str | None:
        if not self.classes.multilabel:
            return self._name(cell)
        if plain(cell) in (NO_CLASS, NONE_OF_THESE):
            return NO_CLASS
        names = [self._name(part) for part in known_tags(cell, self._name)]
        is_valid = names and not {None, NONE_OF_THESE} & {*names}
        return as_label(map(str, names)) if is_valid else None

    def read(self, cell: str, hint: bool = True) -> str | None:
        """Return the cell's label, or None for a skip. Anything else raises a UserError."""
        if (label := self.find(cell)) is not None or plain(cell) in SKIPS:
            return label
        parts = known_tags(cell, self._name) if self.classes.multilabel else [cell]
        wrong = next((part for part in parts if part.strip() and not self._name(part)), cell)
        cure = suggest(wrong.strip(), self.classes.names) if hint else ""
        if self.classes.multilabel:
            cure += f' Write several as a|b, and "{NO_CLASS}" alone for an image with none.'
        elif plain(cell) == NO_CLASS:
            cure = f'For junk, write "{NONE_OF_THESE}". For no answer, empty the cell.'
        elif "|" in cell:
            cure += " Several classes need data.multilabel=true."
        raise UserError(f"{quoted(wrong.strip())} is not a class. {cure}")

    def _name(self, cell: str) -> str | None:
        exact = cell.strip() if cell.strip() in self.other_names.exact else None
        return exact or super().find(cell) or self.other_names.find(cell)
