"""A run's classes: what a label may be, and what earlier names have become."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

from deepal.errors import UserError, suggest
from deepal.records import NO_CLASS, NONE_OF_THESE, as_label, classes_in

LONGEST_NAME = 100


@dataclass(frozen=True)
class Classes:
    """names: as they are now. added: those of them that the data does not name.

    changes: each rename as [old, new], and each removal as [old, None], in order.
    original: the names before the first of those.
    reclaimed: the numbers of the changes whose old name has been added again since.
    """

    names: Sequence[str]
    multilabel: bool = False
    added: Sequence[str] = ()
    changes: Sequence[Sequence[Any]] = ()
    original: Sequence[str] = ()
    reclaimed: Sequence[int] = ()

    def record(self) -> Any:
        """The fields as plain lists, for the event log."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: x if isinstance(x, bool) else [*x] for name, x in values}

    def of(self, label: str) -> list[str]:
        """The classes that a label names."""
        return classes_in(label) if self.multilabel else [label]

    def label(self, names: Sequence[str]) -> str:
        return as_label(names) if self.multilabel else names[0]

    def fits(self, label: str) -> bool:
        return self._known.issuperset(self.of(label))

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.names)

    @property
    def former(self) -> list[str]:
        """Names that an old sheet may hold."""
        return [*dict.fromkeys(old for old, _ in self.changes if old not in self.names)]

    @property
    def ever(self) -> list[str]:
        """The data's original classes in their order, and then those added since."""
        return [*dict.fromkeys([*self.original, *self.names])]

    def now(self, name: str) -> str | None:
        """The class that someone means by `name` today. None if it was removed."""
        since = [at for at, (old, _) in enumerate(self.changes) if old == name]
        return name if name in self._known or not since else self.after(name, since[-1])

    def present(self, label: str) -> str | None:
        """A label in today's names. None if one of its classes was removed."""
        names = [self.now(name) for name in self.of(label)]
        return None if None in names else self.label([*map(str, names)])

    def of_data(self, names: Sequence[str]) -> dict[str, str | None]:
        """Today's class for each of the data's `names`, even if a name has been reused."""
        became = self._originals_now().get if set(names) <= set(self.original) else self.now
        return {name: became(name) for name in names}

    def with_data(self, names: Sequence[str], multilabel: bool) -> Self:
        """The run's classes, when its data names the classes `names`."""
        added = [name for name in self.added if not (multilabel and name == NONE_OF_THESE)]
        found = [*dict.fromkeys([*filter(None, self.of_data(names).values()), *added])]
        is_same = self.changes and set(found) == set(self.names)
        return replace(
            self, names=self.names if is_same else found, multilabel=multilabel, added=added
        )

    def adding(self, name: str) -> Self:
        self._require_free(name, self.names)
        last = [at for at, (old, _) in enumerate(self.changes) if old == name][-1:]
        names, added = [*self.names, name], [*self.added, name]
        return replace(self, names=names, added=added, reclaimed=[*self.reclaimed, *last])

    def changing(self, old: str, new: str | None) -> Self:
        """Rename `old`, merge it into `new` if that exists, or remove it if `new` is None."""
        if old not in self.names:
            raise UserError(f'"{old}" is not a class. {suggest(old, self.names)}')
        if old == new:
            raise UserError(f'The class is called "{old}" already. Give another name.')
        if new is not None and new not in self.names:
            self._require_free(new, [name for name in self.names if name != old])

        def changed(names: Sequence[str]) -> list[str]:
            kept = (name if name != old else None if new in names else new for name in names)
            return [*filter(None, kept)]

        if len(changed(self.names)) < 2:
            raise UserError("A classifier needs two classes or more. Add another first.")
        history = [*self.changes, [old, new]], self.original or self.names, self.reclaimed
        return type(self)(changed(self.names), self.multilabel, changed(self.added), *history)

    def after(self, name: str, start: int) -> str | None:
        """What the changes from number `start` on have made of a class."""
        for old, new in self.changes[start:]:
            if name == old and new is None:
                return name if name in self.added else None  # It may have been added again.
            name = new if name == old else name
        return name

    def _originals_now(self) -> dict[str, str | None]:
        """A class that is added again after a merge or a removal takes back the data's name."""
        now: dict[str, str | None] = {first: first for first in self.original}
        for at, (old, new) in enumerate(self.changes):
            is_undone = at in self.reclaimed and (new is None or new in now.values())
            now = {first: new if x == old and not is_undone else x for first, x in now.items()}
        return now

    def _require_free(self, name: str, others: Sequence[str]) -> None:
        if not name.strip() or name != name.strip() or not name.isprintable():
            raise UserError(
                f"{name!r} cannot name a class. Use visible text, with no outer spaces."
            )
        if len(name) > LONGEST_NAME:
            raise UserError(f"A class name may have {LONGEST_NAME} characters. Shorten it.")
        reserved = ["skip", NO_CLASS, NONE_OF_THESE] if self.multilabel else ["skip"]
        if name.casefold() in {known.casefold() for known in (*reserved, *others)}:
            raise UserError(f'The name "{name}" is taken. Choose another.')
        if self.multilabel and "|" in name:
            raise UserError(f'"{name}" has a |, which parts the classes of a label. Leave it out.')
