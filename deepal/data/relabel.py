"""The data's own labels, put in the terms of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from deepal.data.source import Data
from deepal.errors import UserError
from deepal.records import NO_CLASS, NONE_OF_THESE, Ids, classes_in

REMOVED = -1  # The truth of an item whose class was removed.


def for_task(data: Data, multilabel: bool) -> Data:
    """With `multilabel`, a class such as "a|b" stands for two, and "none" for none."""
    given = [y for y in (data.truth, data.test_truth) if y is not None]
    if not multilabel:
        for y in (y for y in given if y.ndim > 1):
            raise UserError(
                f"The labels have shape {y.shape}. Give one label an item (for one-hot rows, the "
                "argmax). If an image may have several, set data.multilabel=true."
            )
        return data
    parts = [classes_in(name) for name in data.classes]
    if any(y.ndim > 1 for y in given) and parts != [[name] for name in data.classes]:
        raise UserError(
            f'With data.multilabel, no class may have a | in its name, or be called "{NO_CLASS}" '
            f'or "{NONE_OF_THESE}". Rename it. An image with no class has a row of zeros.'
        )
    return _as_multilabel(data, [*dict.fromkeys(name for part in parts for name in part)], parts)


def renamed(data: Data, become: Mapping[str, str | None], names: Sequence[str]) -> Data:
    """become: what each of the data's classes is among `names`, or None if it was removed."""
    data = replace(data, renamed={old: new for old, new in become.items() if old != new})
    if _has_rows(data):
        return _as_multilabel(
            data, names, [[*filter(None, [become[name]])] for name in data.classes]
        )
    if not data.renamed and list(names[: len(data.classes)]) == list(data.classes):
        return replace(data, classes=names)  # The truth of a huge pool stays on disk.
    number = {name: place for place, name in enumerate(names)} | {None: REMOVED}
    places = np.array([number[become[name]] for name in data.classes])
    truth, test_truth = (None if y is None else places[y] for y in (data.truth, data.test_truth))
    return replace(data, classes=names, truth=truth, test_truth=test_truth)


def _has_rows(data: Data) -> bool:
    return any(y is not None and y.ndim > 1 for y in (data.truth, data.test_truth))


def _as_multilabel(data: Data, names: Sequence[str], parts: Sequence[Sequence[str]]) -> Data:
    """Make the truth rows of 0 and 1. parts: the `names` that each of its classes implies."""
    if _has_rows(data) and [*parts] == [[name] for name in names]:
        return replace(data, classes=names)
    table = np.array([[name in part for name in names] for part in parts])

    def rows(y: Ids | None) -> Ids | None:
        return None if y is None else (table[y] if y.ndim == 1 else (y > 0) @ table).astype(np.int8)

    return replace(data, classes=names, truth=rows(data.truth), test_truth=rows(data.test_truth))
