"""FixMatch (Sohn et al., 2020): a confident guess for an image must hold when it is distorted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from deepal.data import Source
from deepal.data.augment import Augment, distort
from deepal.learners.examples import Examples, shuffled
from deepal.models import Network
from deepal.models.network import evaluating
from deepal.records import Ids

BATCH, THRESHOLD = 128, 0.95


def consistency(weak: Tensor, strong: Tensor, threshold: float) -> Tensor:
    """The loss of the `strong` view's logits [B, C] on the `weak` view's confident classes."""
    confidence, guess = weak.softmax(1).max(1)
    losses = functional.cross_entropy(strong, guess, reduction="none")
    return (losses * (confidence >= threshold)).mean()


class FixMatch:
    """For images, trained end to end."""

    def __init__(self, source: Source, network: Network, augment: Augment) -> None:
        self.source, self.network, self.augment = source, network, augment

    def prepare(self, examples: Examples, sample: Ids, rng: Generator) -> Callable[[], Tensor]:
        """Returns the loss on one more batch of the sample's unlabelled items."""
        unlabeled = np.setdiff1d(sample, examples.ids)
        batches = shuffled(len(unlabeled), BATCH, rng)

        def loss() -> Tensor:
            images = self.source.fetch(unlabeled[next(batches)]).to(self.network.device)
            with evaluating(self.network.model):
                weak = self.network.logits(self.augment(images))
            with _frozen_statistics(self.network.model):
                strong = self.network.logits(distort(self.augment(images)))
            return consistency(weak, strong, THRESHOLD)

        return loss


@contextmanager
def _frozen_statistics(model: nn.Module) -> Iterator[None]:
    """BatchNorm must go on describing real images, not distorted ones."""
    norms = [layer for layer in model.modules() if getattr(layer, "track_running_stats", False)]
    for layer in norms:
        layer.track_running_stats = False  # type: ignore[assignment]
    try:
        yield
    finally:
        for layer in norms:
            layer.track_running_stats = True  # type: ignore[assignment]
