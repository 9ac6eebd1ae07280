"""The label that a cell gives."""

from deepal.errors import UserError, suggest
from deepal.labelers.names import NameLookup, plain, quoted
from deepal.records import NO_CLASS, NONE_OF_THESE, as_label
from deepal.store.classes import Classes

SKIPS = ("skip", "cannot tell", "can't tell")


class LabelReader(NameLookup[str]):
    """It knows former names too, and gives each as it was said. The store brings it up to date."""

    def __init__(self, classes: Classes) -> None:
        super().__init__({name: name for name in classes.names})
        self.classes = classes
        junk = [] if NONE_OF_THESE in map(str.casefold, classes.names) else [NONE_OF_THESE]
        self.others = NameLookup({name: name for name in (*classes.former, *junk)})

    def find(self, cell: str) -> str | None:
        if not self.classes.multilabel:
            return self._name(cell)
        if plain(cell) in (NO_CLASS, NONE_OF_THESE):
            return NO_CLASS
        names = [self._name(part) for part in cell.split("|") if part.strip()]
        is_sound = names and not {None, NONE_OF_THESE} & {*names}
        return as_label(map(str, names)) if is_sound else None

    def read(self, cell: str, hint: bool = True) -> str | None:
        """None is a skip."""
        if (label := self.find(cell)) is not None or plain(cell) in SKIPS:
            return label
        parts = cell.split("|") if self.classes.multilabel else [cell]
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
        exact = cell.strip() if cell.strip() in self.others.exact else None
        return exact or super().find(cell) or self.others.find(cell)
