"""What the labels of a scan mean."""

import ast
import logging
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from deepal.data.csv_format import MISREAD
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.tags import known_tags, look_like_tags, parted, separator_in
from deepal.errors import UserError, suggest
from deepal.records import as_label, classes_in

log = logging.getLogger(__name__)

NO_LABEL = ("-1", "NA", "N/A", "nan", "NaN", "null", "NULL")  # As other programs write "no label".
_ENTRY = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+"""
_FLAGS = {"0": False, "1": True, "False": False, "True": True}

Parsed = list[list[str] | None]


def class_numbers(scan: Scan, multilabel: bool) -> tuple[list[str], np.ndarray]:
    """The classes, and the number of each of the scan's label values, or −1.

    With `multilabel`, each set of classes that occurs is a further name, as in `a|b`.
    """
    scan.require_consistent()
    said, classes = parsed_labels(scan, multilabel), [*scan.classes]
    if multilabel:
        classes = [*dict.fromkeys(name for label in classes for name in classes_in(label))]
    found = {name for parts in said for name in parts or ()}
    are_numbers = all(map(str.isdecimal, found))
    names = classes or sorted(found, key=lambda name: int(name) if are_numbers else name)
    meant = {name.casefold(): name for name in names} | {name: name for name in names}
    if (
        found
        and are_numbers
        and not (scan.is_labelled_by_folders or any(map(str.isdecimal, names)))
    ):
        first = scan.first_label = _first_label(scan, {*map(int, found)}, names)
        meant |= {str(number): name for number, name in enumerate(names, first)}
        meant |= {x: meant[str(int(x))] for x in found if str(int(x)) in meant}
        log.info('The labels are taken as class numbers, so %d is "%s".', first, names[0])
    for name in sorted(found - meant.keys()):
        if name.casefold() not in meant:
            raise UserError(
                f'"{name}" is a label in {scan.root}, and no class. {suggest(name, names)}\n'
                "Correct it, or list every class in data.classes."
                + " If the labels are in another column, set data.label_column."
                * (scan.kind == "table")
                + ("" if name.isascii() or scan.is_labelled_by_folders else f" {MISREAD}")
            )
        meant[name] = meant[name.casefold()]
    joined = as_label if multilabel else next
    labels = [None if parts is None else joined(meant[name] for name in parts) for parts in said]
    names = [*dict.fromkeys([*names, *filter(None, labels)])]
    places = {name: number for number, name in enumerate(names)}
    return names, np.array([-1 if label is None else places[label] for label in labels], np.int64)


def _first_label(scan: Scan, numbers: set[int], names: Sequence[str]) -> int:
    if scan.first_label is not None or 0 in numbers:
        return scan.first_label or 0
    if max(numbers) < len(names):
        raise UserError(
            f"The labels in {scan.root} run from {min(numbers)} to {max(numbers)}, so 1 may be "
            f'"{names[0]}" or "{names[1]}". For the first, set data.first_label=1, and else 0.'
        )
    return 1


def parsed_labels(scan: Scan, multilabel: bool) -> Parsed:
    """The class names in each of the scan's label values, or None where that is no label."""
    classes, values = scan.classes, scan.labels.values
    if scan.is_labelled_by_folders:  # A folder called NA or [1] is a class of that name.
        return [None if x is None else classes_in(x) if multilabel else [x] for x in values]
    lists = {value: _as_list(value) for value in values if value and value not in classes}
    cells = [value for value, listed in lists.items() if listed is None and value not in NO_LABEL]
    if not multilabel and any(len(listed or ()) > 1 for listed in lists.values()):
        raise UserError(f"The labels in {scan.root} are lists. Set data.multilabel=true.")
    if not (multilabel or classes) and look_like_tags(cells):
        raise UserError(
            f'The labels in {scan.root} look like several tags each, as "{max(cells, key=len)}" '
            "does. Set data.multilabel=true, or if each is one class, list them in data.classes."
        )
    known = {name.casefold() for label in classes for name in classes_in(label)}
    separator = separator_in(cells, scan.root) if multilabel and not classes else None

    def tags(value: str) -> list[str]:
        if re.fullmatch(r"\[.*\]", value) and value not in classes:
            return value[1:-1].split(",")
        if separator:
            return parted(value, separator)
        return known_tags(value, lambda name: name.casefold() in known or name.isdecimal())

    def parts(value: str | None) -> list[str] | None:
        if not value or (value in NO_LABEL and value not in classes):
            return None
        if (listed := lists.get(value)) is None:
            listed = tags(value) if multilabel else [value]
        return [name.strip() for name in listed] if listed or multilabel else None

    said = [*map(parts, values)]
    found = {name for some in said for name in some or ()}
    # pandas writes 1.0 in a column of whole numbers that has gaps.
    if all(re.fullmatch(r"-?\d+\.0", name) for name in found) and not found & {*classes}:
        said = [some and [name.removesuffix(".0") for name in some] for some in said]
        said = [None if some == ["-1"] and "-1" not in classes else some for some in said]
    return _from_flags(said, classes, scan.root) if multilabel else said


def remarks_on_labels(scan: Scan, names: Sequence[str], numbers: np.ndarray) -> list[str]:
    spelt = {name.casefold(): name for name in names if len(name) > 1}
    twins = ((name, spelt.get(name.casefold(), name)) for name in names)
    said = [
        f'"{a}" and "{b}" are two classes. `deepal classes` merges.' for a, b in twins if a != b
    ]
    values = zip(scan.labels.values, numbers, strict=True)
    return said[:1] + [
        f'The label "{value}" counts as none. If it is a class, list it in data.classes.'
        for value, number in values
        if value and value != "[]" and number < 0
    ]


def names_in(value: str) -> list[str]:
    """Of a label whose names are known to be whole, as a file's own classes are."""
    listed = _as_list(value)
    return [name for name in ([value] if listed is None else listed) if name not in NO_LABEL]


def _as_list(value: str) -> list[str] | None:
    """The index holds a list as Python writes it. A CSV file may have it as NumPy does.

    >>> _as_list("['a b', 'c']"), _as_list("['a' 'b']"), _as_list("[0 1]"), _as_list("[unsure]")
    (['a b', 'c'], ['a', 'b'], ['0', '1'], None)
    """
    if value.startswith("[") and value.endswith("]"):
        entries = re.findall(_ENTRY, re.sub(r"\bnp\.\w+\((.*?)\)(?=[,\]])", r"\1", value)[1:-1])
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [str(ast.literal_eval(entry)) for entry in entries]
    return None


def _from_flags(said: Parsed, classes: Sequence[str], root: str) -> Parsed:
    """Lists of one length that hold only 0 and 1 have a flag for each class."""
    lists = [some for some in said if some is not None]
    lengths = {*map(len, lists)}
    if len(lengths) != 1 or lengths <= {0, 1} or any({*some} - _FLAGS.keys() for some in lists):
        return said
    if classes and len(classes) < max(lengths):
        raise UserError(
            f"The labels in {root} have {max(lengths)} flags each, but data.classes has "
            f"{len(classes)} names. Name a class for each flag."
        )
    names = classes or [*map(str, range(max(lengths)))]
    return [some and [names[n] for n, flag in enumerate(some) if _FLAGS[flag]] for some in said]
