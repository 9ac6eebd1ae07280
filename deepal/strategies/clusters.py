"""Typical items: from dense regions, or from the middle of clusters."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal import checks
from deepal.committees import FoldedDropout
from deepal.geometry import (
    k_means,
    nearest,
    nearest_each,
    neighbours,
    on_sphere,
    spans,
    squared_distances,
)
from deepal.kernels import score
from deepal.models import Network
from deepal.models.dropout import Site
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.parts import by_share
from deepal.strategies.shortlist import OnFeatures, highest, picked

MOST_CLUSTERS = 500
REFERENCE_ITEMS = 2000


def density(features: Tensor, reference: Tensor) -> Tensor:
    """[n]: each row's mean similarity, exp(−distance²), to the rows of `reference`."""
    found = features.new_empty(len(features))
    for part in spans(len(features), len(reference)):
        found[part] = squared_distances(features[part], reference).neg_().exp_().mean(1)
    return found


def typicality(features: Tensor, count: int = 20) -> Tensor:
    """[n]: one over each row's mean distance to its `count` nearest neighbours."""
    if len(features) == 1:
        return torch.zeros_like(features[:, 0])
    return 1 / (neighbours(features, count)[0].sqrt().mean(1) + 1e-5)


def typiclust(features: Tensor, labeled: Tensor, k: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """The most typical item of the largest cluster that has the fewest labels, k times over
    (Hacohen et al., 2022). features: [n, D]. labeled: [L, D]. Returns rows and typicalities.
    """
    count, everything = len(features), torch.cat([features, labeled])
    clusters = min(len(labeled) + k, MOST_CLUSTERS)
    _, cluster = k_means(everything, clusters, rng)
    sizes = torch.bincount(cluster, minlength=clusters).tolist()
    covered = torch.bincount(cluster[count:], minlength=clusters).tolist()
    spare = torch.bincount(cluster[:count], minlength=clusters).tolist()
    free = torch.arange(len(everything), device=features.device) < count
    typical: dict[int, tuple[Tensor, Tensor]] = {}  # A cluster's members, and their typicality.
    rows, found = [], []
    for _ in range(k):
        # A cluster of a few items is a clump of outliers, and comes last.
        _, _, _, best = min(
            (sizes[c] < 5, covered[c], -sizes[c], c) for c in range(clusters) if spare[c]
        )
        if best not in typical:
            members = (cluster == best).nonzero()[:, 0]
            typical[best] = members, typicality(everything[members])
        members, values = typical[best]
        value, place = torch.where(free[members], values, -1).max(0)
        rows.append(members[place])
        found.append(value)
        free[rows[-1]] = False
        covered[best] += 1
        spare[best] -= 1
    return torch.stack(rows), torch.stack(found)


def central(features: Tensor, k: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """The row nearest to each of k cluster centres, and that cluster's size, largest first."""
    centres, cluster = k_means(features, k, rng)
    sizes, order = torch.bincount(cluster, minlength=k).sort(descending=True, stable=True)
    return nearest_each(centres[order], features), sizes


@dataclass(kw_only=True)
class InformationDensity(OnFeatures):
    """Margin × density ** beta (Settles and Craven, 2008)."""

    picks_start = True
    beta: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("strategy.beta", self.beta)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, logits = pool.features_and_logits(ids)
        (features,) = on_sphere(features)
        worth = density(features, features[:REFERENCE_ITEMS]) ** self.beta
        return highest(ids, worth * (score(logits, "margin")["margin"] if pool.trained else 1), k)


@dataclass(kw_only=True)
class TypiClust(OnFeatures):
    picks_start = True
    choice = 10

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, labeled = on_sphere(pool.features(ids), pool.features(pool.labeled))
        regions = self.regions(features, k)
        if len(regions) == 1:
            return picked(ids, *typiclust(features, labeled, k, rng))
        _, beside = nearest(labeled, features)  # A label counts in its nearest candidate's region.

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return typiclust(features[rows], labeled[torch.isin(beside, rows)], count, rng)

        return picked(ids, *by_share(regions, k, pick))


@dataclass(kw_only=True)
class DropQuery(OnFeatures):
    """Cluster the items whose class changes under most of `members` heavy dropouts of their
    features, and take the cluster centres (Gupte et al., 2024).
    """

    picks_start = True
    choice = 10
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
            masks = Site(self.rate, (pool.head.in_features,)).draw(self.members, rng)
            masks = torch.cat([torch.ones_like(masks[:1]), masks])
            guesses = pool.samples(ids, FoldedDropout(pool.network, masks)).argmax(2)
            changes = (guesses[1:] != guesses[0]).sum(0)
            ids = highest(ids, changes, max(k, int((2 * changes > self.members).sum()))).ids
        (features,) = on_sphere(pool.features(ids))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return central(features[rows], count, rng)

        return picked(ids, *by_share(self.regions(features, k), k, pick))
