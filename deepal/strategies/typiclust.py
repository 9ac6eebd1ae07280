"""TypiClust: the most typical items of clusters that lack labels."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.inference.geometry import (
    k_means,
    nearest,
    neighbours,
    on_sphere,
)
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.base import ANY_TASK
from deepal.strategies.parts import by_share
from deepal.strategies.shortlist import OnFeatures, picked

MOST_CLUSTERS = 500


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
    # A cluster of under five is a clump of outliers, and comes last, unless most are that small.
    few = min(5, len(everything) / clusters / 3)
    rows, found = [], []
    for _ in range(k):
        _, _, _, best = min(
            (sizes[c] < few, covered[c], -sizes[c], c) for c in range(clusters) if spare[c]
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


@dataclass(kw_only=True)
class TypiClust(OnFeatures):
    picks_start = True
    supported_tasks = ANY_TASK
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
