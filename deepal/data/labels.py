"""The labels that come with arrays and Datasets: class numbers or class names."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from deepal.data.source import Data, Source, class_names
from deepal.errors import UserError, suggest
from deepal.records import Ids

log = logging.getLogger(__name__)

MOST_CLASSES = 100_000
_UNLABELLED = "Label every item, or give no y and put the labels that exist in data.labels."


def with_labels(
    train: Source, y_train: Any, test: Source | None, y_test: Any, classes: Iterable[object] | None
) -> Data:
    """Pair sources with labels, which are class numbers or class names."""
    names = [] if classes is None else class_names(classes)
    given = {"train": (train, y_train), "test": (test, y_test)}
    labels = {
        split: _column(split, y, len(x)) for split, (x, y) in given.items() if x and y is not None
    }
    if any(y.ndim > 1 for y in labels.values()):
        return Data(train, _of_rows(labels, names), labels.get("train"), test, labels.get("test"))
    if len({y.dtype.kind == "U" for y in labels.values()}) > 1:
        raise UserError("One split's labels are names and the other's numbers. Use one kind.")
    if _are_names(labels.values(), names):
        labels = {split: y.astype(str) for split, y in labels.items()}
    if any(y.dtype.kind == "U" for y in labels.values()):
        names = names or np.unique(np.concatenate(list(labels.values()))).tolist()
        labels = {split: _by_name(split, y, names) for split, y in labels.items()}
    elif labels:
        if names and "0" not in names and _could_be_names(labels.values(), names):
            log.warning(
                'Labels are taken as class numbers from 0, so 1 is "%s". If they are the names '
                "themselves, give them as text.",
                names[1],
            )
        names = _by_number(max(int(y.max()) for y in labels.values()) + 1, names)
    truth = labels.get("train")
    if truth is not None and truth.min() == truth.max():
        raise UserError(
            f'y_train holds one class only, "{names[truth[0]]}". '
            "A classifier needs two or more: add items of another class."
        )
    return Data(train, names, truth, test, labels.get("test"))


def _of_rows(labels: Mapping[str, NDArray[Any]], names: list[str]) -> list[str]:
    """The classes of labels that are rows of 0 and 1."""
    shapes = {y.shape[1:] for y in labels.values()} | ({(len(names),)} if names else set())
    if len(shapes) > 1:
        found = " and ".join(f"y_{split} has shape {y.shape}" for split, y in labels.items())
        named = f", and data.classes has {len(names)} names" if names else ""
        raise UserError(f"{found}{named}. Give each one column for each class.")
    return names or [str(number) for number in range(*shapes.pop())]


def _are_names(columns: Collection[NDArray[Any]], names: Sequence[str]) -> bool:
    """Whether the numbers are too large to be class numbers, and are names, such as 1, 2, 3."""
    if not (names and columns) or any(y.dtype.kind == "U" for y in columns):
        return False
    return max(y.max() for y in columns) >= len(names) and _could_be_names(columns, names)


def _could_be_names(columns: Collection[NDArray[Any]], names: Sequence[str]) -> bool:
    numeric = len(names) > 1 and any(map(str.isdecimal, names))
    return numeric and all({*map(str, np.unique(y).tolist())} <= {*names} for y in columns)


def _column(split: str, labels: Any, length: int) -> NDArray[Any]:
    y = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim != 1 and not (y.ndim == 2 and np.isin(y, (0, 1)).all()):
        raise UserError(
            f"y_{split} has shape {y.shape}. Give one label an item, or with data.multilabel=true "
            "a row of 0 and 1."
        )
    if len(y) != length:
        raise UserError(
            f"The lengths differ: x_{split} has {length} items and y_{split} has {len(y)} labels. "
            "Give one label an item."
        )
    if np.ma.is_masked(labels):
        raise UserError(f"y_{split} has masked entries. {_UNLABELLED}")
    if y.dtype.kind in "USOT":
        return _as_names(split, y, labels)
    if y.dtype.kind not in "biuf":
        raise UserError(f"y_{split} holds {y.dtype}. Give class numbers or names.")
    if y.dtype.kind not in "iu":
        if not (np.isfinite(y).all() and (y == np.round(y)).all()):
            raise UserError(f"y_{split} holds fractions or NaN. Give class numbers or names.")
        y = y.astype(np.int64)
    if y.min() < 0 or y.max() >= MOST_CLASSES:
        raise UserError(
            f"y_{split} holds labels from {y.min()} to {y.max()}. "
            f"Number the classes 0, 1, 2, … up to {MOST_CLASSES - 1:,} at most."
        )
    return y


def _as_names(split: str, y: NDArray[Any], given: Any) -> NDArray[Any]:
    cells = given if isinstance(given, list) and y.ndim == np.ndim(given) else y.tolist()
    for row, cell in enumerate(cells):  # NumPy would make the name "nan" of a gap in a list.
        is_gap = not isinstance(cell, str | bytes) and str(cell) in ("None", "nan", "<NA>", "NaT")
        if is_gap or not str(cell).strip():
            raise UserError(f"y_{split} has no label in row {row}. {_UNLABELLED}")
    return np.array(class_names(c.decode() if isinstance(c, bytes) else c for c in y.tolist()))


def numbered(labels: list[Any] | None, names: Sequence[str]) -> list[Any] | None:
    """Turn class names into their positions in `names`, and leave numbers as they are."""
    places = {name: place for place, name in enumerate(names)}
    for name in (y for y in labels or () if isinstance(y, str) and y not in places):
        raise UserError(
            f'A data set has the class "{name}", which the pool lacks. {suggest(name, names)}\n'
            "List every class in classes=."
        )
    return labels and [places[y] if isinstance(y, str) else y for y in labels]


def _by_name(split: str, labels: NDArray[Any], names: Sequence[str]) -> Ids:
    found, inverse = np.unique(labels, return_inverse=True)
    if unknown := sorted(set(found.tolist()) - set(names)):
        raise UserError(f'y_{split} holds "{unknown[0]}", which data.classes lacks. Add it there.')
    return np.array([names.index(name) for name in found])[inverse]


def _by_number(count: int, names: list[str]) -> list[str]:
    if names and len(names) < count:
        raise UserError(
            f"The labels go up to {count - 1}, but data.classes has {len(names)} names. "
            f"Give it {count}."
        )
    return names or [str(number) for number in range(count)]
