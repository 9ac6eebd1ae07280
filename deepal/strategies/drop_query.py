"""DropQuery: the cluster centres of the items whose predicted class is least stable."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.committees import FoldedDropout
from deepal.inference.geometry import k_means, nearest_each, on_sphere
from deepal.models import Network
from deepal.models.anatomy import DropoutSite
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.shortlist import FeatureStrategy, by_share, highest


def central(features: Tensor, k: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """The row nearest to each of k cluster centres, and that cluster's size, largest first."""
    centres, cluster = k_means(features, k, rng)
    sizes, order = torch.bincount(cluster, minlength=k).sort(descending=True, stable=True)
    return nearest_each(centres[order], features), sizes


@dataclass(kw_only=True)
class DropQuery(FeatureStrategy):
    """Cluster the items whose class changes under most of `members` heavy dropouts of their
    features, and take the cluster centres (Gupte et al., 2024).
    """

    picks_start = True
    candidates_per_pick = 10
    rate: float
    members: int

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("strategy.rate", self.rate, below=1)
        checks.whole("strategy.members", self.members)

    def check(self, network: Network) -> None:
        network.require_final_head()

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        if pool.trained:
            masks = DropoutSite(self.rate, (pool.head.in_features,)).draw(self.members, rng)
            masks = torch.cat([torch.ones_like(masks[:1]), masks])
            guesses = pool.samples(ids, FoldedDropout(pool.network, masks)).argmax(2)
            changes = (guesses[1:] != guesses[0]).sum(0)
            ids = highest(ids, changes, max(k, int((2 * changes > self.members).sum()))).ids
        (features,) = on_sphere(pool.features(ids))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return central(features[rows], count, rng)

        return by_share(ids, self.regions(features, k), k, pick)
