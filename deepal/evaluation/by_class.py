"""A model's figures on labelled items: for each class, each confusion and each confidence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor

import numpy as np

from deepal.evaluation.estimates import interval
from deepal.inference.task import Task, is_right, overall
from deepal.records import Ids

BINS = 10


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


@dataclass
class Measured:
    """Predictions and true labels. guess, confidence: from `task.decide`. Intervals are 95%."""

    task: Task
    names: Sequence[str]
    guess: Ids
    confidence: np.ndarray
    truth: Ids

    @cached_property
    def right(self) -> np.ndarray:
        return is_right(self.guess, self.truth)

    @cached_property
    def figures(self) -> dict[str, float]:
        low, high = interval(int(self.right.sum()), len(self.right))
        found = self.task.metrics(self.guess, self.confidence, self.truth)
        return {"items": len(self.right), "low": low, "high": high} | found

    @property
    def headline(self) -> str:
        found = self.figures
        low, high = floor(1000 * found["low"]) / 1000, ceil(1000 * found["high"]) / 1000
        kind = "wholly right" if self.truth.ndim > 1 else "right"
        ranked = f", mean AP {found['mean_ap']:.3f}" if "mean_ap" in found else ""
        return (
            f"{found['accuracy']:.1%} of {found['items']:,} items are {kind} (95% interval "
            f"{low:.1%} to {high:.1%}), {found['balanced_accuracy']:.1%} balanced{ranked}, "
            f"ECE {found['ece']:.3f}."
        )

    @cached_property
    def classes(self) -> list[ClassFigures]:
        rows = []
        for place, name in enumerate(self.names):
            if self.truth.ndim > 1:
                actual, predicted = self.truth[:, place] > 0, self.guess[:, place] > 0
            else:
                actual, predicted = self.truth == place, self.guess == place
            counts = int(actual.sum()), int(predicted.sum())
            precision, recall = _share(actual[predicted]), _share(predicted[actual])
            rows.append(ClassFigures(name, *counts, *precision, *recall))
        return rows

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
            bins.append(Bin(*span, items, confidence, *_share(self.right[inside])))
        return bins

    @cached_property
    def mistakes(self) -> list[tuple[int, str, str, float]]:
        """(row, label, prediction, confidence), the surest first."""
        wrong, sure = np.flatnonzero(~self.right), overall(self.confidence)
        rows = wrong[np.argsort(-sure[wrong], kind="stable")]
        labels, guesses = (self.task.decode(y[rows], self.names) for y in (self.truth, self.guess))
        return [*zip(rows.tolist(), labels, guesses, sure[rows], strict=True)]


def _share(hits: np.ndarray) -> tuple[float | None, float | None, float | None]:
    if not len(hits):
        return None, None, None
    return float(hits.mean()), *interval(int(hits.sum()), len(hits))
