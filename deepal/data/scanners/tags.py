"""Cells that name several classes, parted by bars, semicolons, commas or spaces."""

import re
from collections import Counter
from collections.abc import Callable, Collection

from deepal.errors import UserError
from deepal.records import classes_in

SEPARATORS = "|", ";", ",", " "


def parted(cell: str, separator: str) -> list[str]:
    return [*filter(None, map(str.strip, classes_in(cell.replace(separator, "|"))))]


def known_tags(cell: str, is_class: Callable[[str], object]) -> list[str]:
    """By the first separator that leaves only classes, or else by the first that it holds."""
    ways = [parted(cell, separator) for separator in SEPARATORS]
    return next((way for way in ways if all(map(is_class, way))), max(ways[:3], key=len))


def separator_in(cells: Collection[str], place: str) -> str:
    """That of all the distinct `cells` of a data set whose classes are not known."""
    separator = _first_separator(cells)
    if separator != " " or look_like_tags(cells) or all(re.fullmatch(r"[\d ]+", x) for x in cells):
        return separator
    uses = Counter(word for cell in cells for word in {*cell.split()})
    for cell in (
        x for x in sorted(cells) if " " in x and max(map(uses.__getitem__, x.split())) > 1
    ):
        raise UserError(
            f'The label "{cell}" in {place} may be one class or several. List them in data.classes.'
        )
    return "|"


def look_like_tags(cells: Collection[str]) -> bool:
    """Whether they combine fewer parts, or one of them is made of others."""
    separator = _first_separator(cells)
    sets = [{*parted(cell, separator)} for cell in cells]
    alone = {tag for tags in sets if len(tags) == 1 for tag in tags}
    is_made_of_others = any(len(tags) > 1 and tags <= alone for tags in sets)
    if separator in "|;":  # No name has these, but for a path in a taxonomy.
        return len(set().union(*sets)) < sum(map(len, sets))
    has_any_length = len({*map(len, sets)}) > 2  # Unlike "red car" and "blue van".
    return is_made_of_others or (has_any_length and len(sets) > len(set().union(*sets)))


def _first_separator(cells: Collection[str]) -> str:
    return next((mark for mark in SEPARATORS if any(mark in cell for cell in cells)), "|")
