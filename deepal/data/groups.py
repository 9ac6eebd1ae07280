"""Which items belong together, as the images of one burst, part, patient or site do."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime.keys import BATCH, as_column, hashes_of

GROUP = "group"  # A column, a field or an array of this name is taken up unasked.
NO_GROUP = 0  # The code of an id whose item is missing.


@dataclass(frozen=True)
class Groups:
    """codes: [N], a hash of each item's group, which is the same in every data set.

    name: of an item's group. origin: the column, the field or the pattern that gave them.
    """

    codes: Ids
    name: Callable[[int], str]
    origin: str

    @classmethod
    def of(
        cls,
        names: Iterable[Any],
        key: Callable[[int], str],
        name: Callable[[int], str],
        origin: str,
    ) -> Self | None:
        """names: Arrow columns of text, in turn. None if all of that is empty.

        An item with no name is a group of its own.
        """
        codes = np.concatenate([hashes_of(_plain(part)) for part in names]).view(np.int64)
        if len(alone := np.flatnonzero(codes == 0)) == len(codes):
            return None
        if len(alone):
            own = _columns(f"\0{key(id)}" for id in alone.tolist())
            codes[alone] = np.concatenate([*map(hashes_of, own)]).view(np.int64)
        return cls(codes, lambda id: name(id) or key(id), origin)

    @classmethod
    def named(
        cls, name: Callable[[int], str], count: int, key: Callable[[int], str], origin: str
    ) -> Self | None:
        return cls.of(_columns(map(name, range(count))), key, name, origin)

    def take(self, positions: Ids) -> Self:
        codes = np.where(positions < 0, NO_GROUP, self.codes[positions])
        return type(self)(codes, lambda id: self.name(int(positions[id])), self.origin)


def of_array(label: str, values: Any, count: int) -> Groups | None:
    """label: the array's name, as group_train. values: a number or a text for each item."""
    if values is None:
        return None
    column = np.asarray(values.cpu() if hasattr(values, "cpu") else values).reshape(-1)
    if len(column) != count:
        raise UserError(f"{label} has {len(column)} entries for {count} items. Give one an item.")

    def name(id: int) -> str:
        value = column[id : id + 1].tolist()[0]
        if isinstance(value, float):  # As pandas stores numbers with gaps.
            return "" if np.isnan(value) else str(value).removesuffix(".0")
        return "" if value is None else value.decode() if isinstance(value, bytes) else str(value)

    if column.dtype.kind not in "iu":
        return Groups.named(name, count, lambda id: f"{label} {id}", GROUP)
    parts = (pa.array(column[at : at + BATCH]).cast(pa.string()) for at in range(0, count, BATCH))
    return Groups.of(parts, str, name, GROUP)


def by_pattern(pattern: str, key: Callable[[int], str], count: int) -> Groups | None:
    """A key's group is the first capture of `pattern` in it. None if it captures nothing."""
    try:
        search = re.compile(pattern)
    except re.error:  # It may be meant as a column's name.
        return None
    if not search.groups:
        return None

    def name(id: int) -> str:
        found = search.search(key(id))
        return (found and found[1]) or ""

    return Groups.named(name, count, key, pattern)


def held_by_group(groups: Ids | None, count: int, share: float, rng: Generator) -> np.ndarray:
    """A mask of about that share of `count` items, in whole `groups` unless there is only one."""
    names, members = np.unique(np.arange(count) if groups is None else groups, return_inverse=True)
    if len(names) < 2:
        return held_by_group(None, count, share, rng) if count > 1 else np.zeros(count, bool)
    sizes, is_held = np.bincount(members), np.zeros(len(names), bool)
    order = rng.permutation(len(names))
    small = order[2 * sizes[order] <= count]  # The greater part of the items is never held out.
    is_held[small[sizes[small].cumsum() - sizes[small] < share * count][: len(names) - 1]] = True
    return is_held[members]


def _plain(names: Any) -> Any:
    """One spelling for S4 and s4, and for 4, 04 and 4.0, as programs save a name differently."""
    lower = pc.utf8_lower(pc.utf8_trim_whitespace(names.fill_null("")))
    return pc.replace_substring_regex(lower, r"^0*(\d+)(\.0*)?$", r"\1")


def _columns(texts: Iterable[str]) -> Iterator[Any]:
    rest = iter(texts)
    while some := [*islice(rest, BATCH)]:
        yield as_column(some)
