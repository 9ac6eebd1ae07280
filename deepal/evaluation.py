"""How good a model is on labelled items that it was not trained on."""

import numpy as np
import torch
from torch import Tensor

from deepal.chunks import Chunker
from deepal.data import Source
from deepal.models import Network
from deepal.records import Ids


def predict(
    network: Network, source: Source, ids: Ids, chunker: Chunker, title: str = "Predicting"
) -> tuple[Ids, np.ndarray]:
    """Each item's most probable class, and that probability."""

    def top(items: Tensor) -> Tensor:
        confidence, guess = network.logits(items).softmax(dim=1).max(dim=1)
        return torch.stack([guess.float(), confidence], dim=1)

    chunks = chunker.map(top, source, ids, network.anatomy.item_bytes, title)
    guess, confidence = torch.cat([chunk for _, chunk in chunks]).cpu().numpy().T
    return guess.astype(np.int64), confidence


class Evaluator:
    """The only reader of the test labels. What it returns is recorded, and steers nothing."""

    def __init__(self, test: Source | None, truth: Ids | None, chunker: Chunker) -> None:
        self.test, self.truth, self.chunker = test, truth, chunker

    def __call__(self, network: Network) -> dict[str, float]:
        if self.test is None or self.truth is None:
            return {}
        guess, _ = predict(network, self.test, np.arange(len(self.test)), self.chunker, "Testing")
        return {"accuracy": float(np.mean(guess == self.truth))}
