"""A model's figures on labelled items: for each class, each confusion and each confidence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor

import numpy as np

from deepal.data.groups import Groups
from deepal.evaluation.estimates import by_group
from deepal.inference.task import BINS, Task, is_right, overall
from deepal.records import Ids

Share = tuple[float | None, float | None, float | None]
THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class ClassFigures:
    """items: how many have the class. predicted: how many are predicted to. 0/0 is None."""

    name: str
    items: int
    predicted: int
    precision: float | None
    precision_low: float | None
    precision_high: float | None
    recall: float | None
    recall_low: float | None
    recall_high: float | None


@dataclass(frozen=True)
class Bin:
    """The items whose confidence is from `start` up to `end`."""

    start: float
    end: float
    items: int
    confidence: float
    accuracy: float | None
    accuracy_low: float | None
    accuracy_high: float | None


@dataclass(frozen=True)
class Kept:
    """The items whose confidence is at least `threshold`, and their share of all."""

    threshold: float
    items: int
    share: float
    accuracy: float | None
    accuracy_low: float | None
    accuracy_high: float | None


@dataclass(frozen=True)
class GroupFigures:
    group: str
    items: int
    accuracy: float


@dataclass
class Measured:
    """Predictions and true labels. Intervals are 95%, and count the `groups` if there are any."""

    task: Task
    names: Sequence[str]
    guess: Ids
    confidence: np.ndarray
    truth: Ids
    groups: Groups | None = None

    @cached_property
    def right(self) -> np.ndarray:
        return is_right(self.guess, self.truth)

    @cached_property
    def figures(self) -> dict[str, float]:
        mean, low, high, count = by_group(self.right, self._codes)
        found = self.task.metrics(self.guess, self.confidence, self.truth)
        found |= {"group_accuracy": mean, "groups": count} if self.groups else {}
        return {"items": len(self.right), "low": low, "high": high} | found

    @property
    def headline(self) -> str:
        found = self.figures
        low, high = floor(1000 * found["low"]) / 1000, ceil(1000 * found["high"]) / 1000
        kind = "wholly right" if self.truth.ndim > 1 else "right"
        ranked = f", mean AP {found['mean_ap']:.3f}" if "mean_ap" in found else ""
        share = f"{found['accuracy']:.1%} of {found['items']:,} items are {kind}"
        interval = f"95% interval {low:.1%} to {high:.1%}"
        rest = f"{found['balanced_accuracy']:.1%} balanced{ranked}, ECE {found['ece']:.3f}."
        if not self.groups:
            return f"{share} ({interval}), {rest}"
        mean, count = found["group_accuracy"], found["groups"]
        return f"{share}, {rest} On a new group: {mean:.1%} ({interval}, from {count:,} groups)."

    @cached_property
    def classes(self) -> list[ClassFigures]:
        rows = []
        for place, name in enumerate(self.names):
            if self.truth.ndim > 1:
                actual, predicted = self.truth[:, place] > 0, self.guess[:, place] > 0
            else:
                actual, predicted = self.truth == place, self.guess == place
            counts = int(actual.sum()), int(predicted.sum())
            precision, recall = self._share(actual, predicted), self._share(predicted, actual)
            rows.append(ClassFigures(name, *counts, *precision, *recall))
        return rows

    @cached_property
    def specificities(self) -> dict[str, float | None]:
        """In a multilabel run: the share of the items without a class that are not given it."""
        columns = zip(self.names, self.guess.T, self.truth.T, strict=True)
        return {name: self._share(guess == 0, truth == 0)[0] for name, guess, truth in columns}

    @cached_property
    def thresholds(self) -> list[Kept]:
        masks = ((least, overall(self.confidence) >= least) for least in THRESHOLDS)
        return [
            Kept(least, int(kept.sum()), float(kept.mean()), *self._share(self.right, kept))
            for least, kept in masks
        ]

    @cached_property
    def by_group(self) -> list[GroupFigures]:
        """The least accurate first."""
        if self.groups is None:
            return []
        _, first, members, sizes = np.unique(self.groups.codes, True, True, True)
        names, means = (
            map(self.groups.name, first.tolist()),
            np.bincount(members, self.right) / sizes,
        )
        rows = map(GroupFigures, names, sizes.tolist(), means.tolist())
        return sorted(rows, key=lambda row: (row.accuracy, row.group))

    @cached_property
    def confusion(self) -> Counter[tuple[str, str]]:
        """Counts by (label, prediction). In a multilabel run, each set of classes is a label."""
        labels, guesses = (self.task.decode(y, self.names) for y in (self.truth, self.guess))
        return Counter(zip(labels, guesses, strict=True))

    @cached_property
    def calibration(self) -> list[Bin]:
        sure = overall(self.confidence)
        slots, bins = np.minimum(sure * BINS, BINS - 1).astype(int), []
        for slot in np.unique(slots).tolist():
            inside, span = slots == slot, (slot / BINS, (slot + 1) / BINS)
            items, confidence = int(inside.sum()), float(sure[inside].mean())
            bins.append(Bin(*span, items, confidence, *self._share(self.right, inside)))
        return bins

    @cached_property
    def mistakes(self) -> list[tuple[int, str, str, float]]:
        """(row, label, prediction, confidence), the surest first."""
        wrong, sure = np.flatnonzero(~self.right), overall(self.confidence)
        rows = wrong[np.argsort(-sure[wrong], kind="stable")]
        labels, guesses = (self.task.decode(y[rows], self.names) for y in (self.truth, self.guess))
        return [*zip(rows.tolist(), labels, guesses, sure[rows], strict=True)]

    @property
    def _codes(self) -> Ids | None:
        return self.groups.codes if self.groups else None

    def _share(self, hits: np.ndarray, among: np.ndarray) -> Share:
        """Both are masks. The share of `hits` among those, and the ends of its interval."""
        if not among.any():
            return None, None, None
        codes = None if self._codes is None else self._codes[among]
        share, low, high, _ = by_group(hits[among], codes, by_size=True)
        return share, min(low, share), max(high, share)
