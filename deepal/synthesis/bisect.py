"""Finding the model's decision boundary between two items (after Baum, 1991)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.geometry import squared_distances
from deepal.models import Network

STEPS = 8  # Halvings, which are enough to tell apart any two 8-bit pixel values.
POWER = 8  # Chosen among 0, 2 and 8, on validation splits of the digits and Fashion-MNIST.


@dataclass(frozen=True)
class Bisect:
    """The `method.*` settings. Without `latent` dimensions, it works in the input space."""

    supported_tasks = ("single label",)
    nearest: bool
    latent: int | None = None

    def __post_init__(self) -> None:
        checks.whole("method.latent", self.latent, optional=True)
        checks.flag("method.nearest", self.nearest)

    def check(self, network: Network) -> None:
        network.require_features()


def doubted_rows(margins: Tensor, k: int, rng: Generator) -> Tensor:
    """k rows, drawn in proportion to their margin score to the power `POWER`."""
    gumbel = torch.from_numpy(rng.gumbel(size=len(margins)))
    keys = POWER * margins.clamp(min=1e-9).log().cpu() + gumbel
    return keys.topk(min(k, len(keys))).indices.to(margins.device)


def opposite_pairs(features: Tensor, classes: Tensor, first: Tensor) -> Tensor:
    """[k, 2]: each of the rows `first`, with its nearest row of another class.

    A short chord crosses the boundary where the data lies. features: [n, D]. classes: [n].
    """
    distances = squared_distances(features[first], features)
    distances[classes[first, None] == classes] = torch.inf
    return torch.stack([first, distances.argmin(1)], dim=1)


def bisect(inside: Tensor, outside: Tensor, classify: Callable[[Tensor], Tensor]) -> Tensor:
    """Find the points between `inside` and `outside`, both [k, D], where the class changes.

    >>> found = bisect(torch.zeros(1, 1), torch.ones(1, 1), lambda x: x[:, 0] > 0.3)
    >>> round(found.item(), 2)
    0.3
    """
    own = classify(inside)
    for _ in range(STEPS):
        middle = (inside + outside) / 2
        same = (classify(middle) == own)[:, None]
        inside, outside = torch.where(same, middle, inside), torch.where(same, outside, middle)
    return (inside + outside) / 2
