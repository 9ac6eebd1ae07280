"""ALFA-Mix: the items whose class changes when a little of a labelled class is mixed into them."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.config import checks
from deepal.data.transfer import send
from deepal.inference.geometry import blocks, on_sphere, squared_distances
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.drop_query import central
from deepal.strategies.shortlist import FeatureStrategy, by_share, highest


def least_mix(features: Tensor, logits: Tensor, weight: Tensor, anchors: Tensor) -> Tensor:
    """[n]: the smallest ε at which mixing with some anchor changes an item's predicted class.

    The mix that raises the loss most moves z by ε‖anchor − z‖ along the loss's gradient. The head
    is linear, so the farthest anchor changes the class first, and no mix has to be tried.
    features: [n, D]. logits: [n, C]. weight: [C, D], the head's. anchors: [A, D].
    """
    best, guess = logits.max(1, keepdim=True)
    # The gradient of the cross-entropy, but for a factor that would underflow for a sure guess.
    rivals = logits.scatter(1, guess, -torch.inf).softmax(1)
    direction = functional.normalize(rivals.scatter(1, guess, -1) @ weight)
    rates = direction @ weight.T
    gains = rates - rates.gather(1, guess)
    steps = torch.where(gains > 0, (best - logits) / gains, torch.inf).amin(1)
    return steps / squared_distances(features, anchors).amax(1).sqrt().clamp(min=1e-12)


@dataclass(kw_only=True)
class AlfaMix(FeatureStrategy):
    """Cluster the items that a mix of `epsilon` / √D changes, and take the cluster centres
    (Parvaneh et al., 2022). If those are fewer than the batch, the next easiest to change join.
    """

    candidates_per_pick = 10
    epsilon: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("strategy.epsilon", self.epsilon)

    def check(self, network: Network) -> None:
        network.require_final_head()

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids, weight = self.sample(pool, k, rng), pool.head.weight.float()
        features, logits = pool.features_and_logits(ids)
        anchors = _class_means(pool) if len(pool.labeled) else features.mean(0, keepdim=True)
        parts = zip(blocks(features, len(weight)), blocks(logits, len(weight)), strict=True)
        needed = torch.cat([least_mix(x, z, weight, anchors) for x, z in parts])
        changed = int((needed < self.epsilon / features.shape[1] ** 0.5).sum())
        ids = highest(ids, -needed, max(k, changed)).ids
        (unit,) = on_sphere(pool.features(ids))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return central(unit[rows], count, rng)

        return by_share(ids, self.regions(unit, k), k, pick)


def _class_means(pool: Pool) -> Tensor:
    """[A, D], for the classes that have a label."""
    features = pool.features(pool.labeled)
    _, members, sizes = send(pool.known_classes(), features.device).unique(False, True, True)
    sums = features.new_zeros(len(sizes), features.shape[1]).index_add_(0, members, features)
    return sums / sizes[:, None]
