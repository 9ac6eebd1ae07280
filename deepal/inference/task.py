"""The single-label and the multilabel task: their targets, losses and metrics."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepal.records import Ids, as_label, classes_in

BINS = 15  # of confidence, for the calibration error and its plot


class Task(Protocol):
    name: str

    def encode(self, labels: Iterable[str], classes: Sequence[str]) -> Ids:
        """Turn labels, as the log holds them, into targets."""

    def decode(self, targets: Ids, classes: Sequence[str]) -> list[str]:
        """Turn targets back into labels."""

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[B], from logits [B, C]."""

    def probabilities(self, logits: Tensor) -> Tensor:
        """[B, C]."""

    def decide(self, probabilities: Tensor) -> Tensor:
        """The likeliest guesses, in the form of targets."""

    def confidence(self, probabilities: Tensor, guess: Tensor) -> Tensor:
        """The probability of each entry of `guess`."""

    def metrics(self, guess: Ids, confidence: np.ndarray, truth: Ids) -> dict[str, float]:
        """Each becomes a column of metrics.csv, for the test set and for the audit."""


class SingleLabel:
    """Targets are [N], class numbers."""

    name = "single label"

    def encode(self, labels: Iterable[str], classes: Sequence[str]) -> Ids:
        number = {name: index for index, name in enumerate(classes)}
        return np.array([number[label] for label in labels], np.int64)

    def decode(self, targets: Ids, classes: Sequence[str]) -> list[str]:
        return [classes[number] for number in targets.tolist()]

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="none")

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def decide(self, probabilities: Tensor) -> Tensor:
        return probabilities.argmax(dim=1)

    def confidence(self, probabilities: Tensor, guess: Tensor) -> Tensor:
        return probabilities.gather(1, guess[:, None])[:, 0]

    def metrics(self, guess: Ids, confidence: np.ndarray, truth: Ids) -> dict[str, float]:
        """Accuracy, its mean over the classes that occur, and the expected calibration error."""
        right = guess == truth
        return {
            "accuracy": float(right.mean()),
            "balanced_accuracy": _mean_recall(right, truth),
            "ece": calibration_error(confidence, right),
        }


class MultiLabel:
    """Targets are [N, C], of 0 and 1."""

    name = "multilabel"

    def encode(self, labels: Iterable[str], classes: Sequence[str]) -> Ids:
        sets = [set(classes_in(label)) for label in labels]
        rows = [[name in given for name in classes] for given in sets]
        return np.array(rows, np.int64).reshape(len(sets), len(classes))

    def decode(self, targets: Ids, classes: Sequence[str]) -> list[str]:
        return [as_label(classes[at] for at in np.flatnonzero(row).tolist()) for row in targets]

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        truth = targets.to(logits.dtype)
        return functional.binary_cross_entropy_with_logits(logits, truth, reduction="none").sum(1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def decide(self, probabilities: Tensor) -> Tensor:
        return (probabilities > 0.5).long()

    def confidence(self, probabilities: Tensor, guess: Tensor) -> Tensor:
        return torch.where(guess > 0, probabilities, 1 - probabilities)

    def metrics(self, guess: Ids, confidence: np.ndarray, truth: Ids) -> dict[str, float]:
        """An image is right if all of its classes are. Means are over the classes that occur."""
        right, p = is_right(guess, truth), np.where(guess, confidence, 1 - confidence)
        balanced = map(_mean_recall, (guess == truth).T, truth.T)
        metrics = {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float(np.mean([*balanced])),
            "ece": calibration_error(overall(confidence), right),
        }
        if not (occurs := truth.any(0)).any():
            return metrics
        guess, truth, p = guess[:, occurs], truth[:, occurs], p[:, occurs]
        return metrics | {
            "mean_ap": float(np.mean([*map(average_precision, p.T, truth.T)])),
            "f1": float(np.mean(2 * (guess * truth).sum(0) / (guess.sum(0) + truth.sum(0)))),
        }


SINGLE_LABEL: Task = SingleLabel()
MULTILABEL: Task = MultiLabel()


def task_for(multilabel: bool) -> Task:
    return MULTILABEL if multilabel else SINGLE_LABEL


def is_right(guess: Ids, truth: Ids) -> np.ndarray:
    """[N], from targets of any task."""
    return (guess == truth).all(axis=tuple(range(1, guess.ndim)))


def overall(confidence: np.ndarray) -> np.ndarray:
    """[N]: the confidence that all of an item's guess is right."""
    return confidence.prod(axis=tuple(range(1, confidence.ndim)))


def average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """The mean, over the true items, of the precision among all that score as high.

    >>> round(average_precision(np.array([0.9, 0.8, 0.7]), np.array([1, 0, 1])), 3)
    0.833
    """
    ranked, positives = np.sort(scores), np.sort(scores[truth > 0])
    as_high = len(ranked) - np.searchsorted(ranked, positives)
    return float(np.mean((len(positives) - np.searchsorted(positives, positives)) / as_high))


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = BINS) -> float:
    """The mean gap between confidence and accuracy, in equal bins (Guo et al., 2017)."""
    slots = np.minimum(confidence * bins, bins - 1).astype(int)
    return float(np.abs(np.bincount(slots, weights=right - confidence)).sum() / len(right))


def _mean_recall(right: np.ndarray, truth: Ids) -> float:
    return float(np.mean([right[truth == label].mean() for label in np.unique(truth)]))
