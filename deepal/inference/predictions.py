"""A model's predictions for many items."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepal.data import Source
from deepal.errors import UserError
from deepal.inference.chunks import Chunker, IdList
from deepal.inference.task import Task, task_for
from deepal.models import Network
from deepal.records import Ids


class Chances(NamedTuple):
    """Both are [B, C]. deciding: the plain reading of the logits, which gives the label.

    probabilities: what is said of each class, after the model's `Confidence`.
    """

    deciding: Tensor
    probabilities: Tensor

    def decided(self, task: Task) -> tuple[Tensor, Tensor]:
        """Guesses, in the form of targets, and the confidence in each entry."""
        guess = task.decide(self.deciding)
        return guess, task.confidence(self.probabilities, guess)

    def on_cpu(self, rows: np.ndarray | slice = slice(None)) -> "Chances":
        return Chances(*(part.cpu()[rows] for part in self))


def chances(
    network: Network, source: Source, ids: IdList, chunker: Chunker
) -> Iterator[tuple[Ids, Chances]]:
    """Yield each chunk's ids, and its chances on the network's device."""
    task = task_for(network.multilabel)

    def both(items: Tensor) -> Tensor:
        logits, probabilities = network.logits_and_probabilities(items)
        return torch.stack([task.probabilities(logits), probabilities], 1)

    for chunk, found in chunker.map(both, source, ids, network.judging_bytes, "Predicting"):
        if (broken := found.flatten(1).isnan().any(1).cpu().numpy()).any():
            key = source.key(int(chunk[broken.argmax()]))
            raise UserError(
                f"The model's prediction for item {key} is NaN. Mend or remove that item."
            )
        yield chunk, Chances(*found.unbind(1))


def predict(network: Network, source: Source, ids: Ids, chunker: Chunker) -> tuple[Ids, np.ndarray]:
    """Each item's guess and the confidence in it, as `Chances.decided` gives them."""
    task = task_for(network.multilabel)
    chunks = (found.decided(task) for _, found in chances(network, source, ids, chunker))
    guess, confidence = (torch.cat(parts).cpu().numpy() for parts in zip(*chunks, strict=True))
    return guess, confidence
