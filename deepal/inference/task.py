"""What kind of label an image has, and all that follows from it: the loss and the metrics."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor
from torch.nn import functional

from deepal.records import Ids


class Task(Protocol):
    name: str

    def encode(self, labels: Iterable[str], classes: Sequence[str]) -> Ids:
        """Targets, from labels as the log holds them."""

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[B], from logits [B, C]."""

    def probabilities(self, logits: Tensor) -> Tensor:
        """[B, C]."""

    def decide(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Guesses, in the form of targets, and the confidence in each."""

    def metrics(self, guess: Ids, confidence: np.ndarray, truth: Ids) -> dict[str, float]:
        """Each becomes a column of metrics.csv, for the test set and for the audit."""


class SingleLabel:
    name = "single label"

    def encode(self, labels: Iterable[str], classes: Sequence[str]) -> Ids:
        number = {name: index for index, name in enumerate(classes)}
        return np.array([number[label] for label in labels], np.int64)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="none")

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def decide(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        confidence, guess = probabilities.max(dim=1)
        return guess, confidence

    def metrics(self, guess: Ids, confidence: np.ndarray, truth: Ids) -> dict[str, float]:
        """Accuracy, its mean over the classes that occur, and the expected calibration error."""
        right = guess == truth
        recalls = [right[truth == label].mean() for label in np.unique(truth)]
        return {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float(np.mean(recalls)),
            "ece": calibration_error(confidence, right),
        }


SINGLE_LABEL: Task = SingleLabel()


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, in equal bins (Guo et al., 2017)."""
    slots = np.minimum(confidence * bins, bins - 1).astype(int)
    return float(np.abs(np.bincount(slots, weights=right - confidence)).sum() / len(right))
