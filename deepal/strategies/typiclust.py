"""TypiClust: the most typical items of clusters that lack labels."""

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.inference.geometry import k_means, nearest, neighbours, on_sphere
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.base import ANY_TASK
from deepal.strategies.shortlist import FeatureStrategy, by_share, query_for

MOST_CLUSTERS = 500


def typicality(features: Tensor, count: int = 20) -> Tensor:
    """[n]: one over each row's mean distance to its `count` nearest neighbours."""
    if len(features) == 1:
        return torch.zeros_like(features[:, 0])
    return 1 / (neighbours(features, count)[0].sqrt().mean(1) + 1e-5)


def typiclust(features: Tensor, labeled: Tensor, k: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Pick k rows, each the most typical of the largest cluster with the fewest labels.

    features: [n, D]. labeled: [L, D]. Returns the rows and their typicality (Hacohen et al., 2022).
    """
    count, everything = len(features), torch.cat([features, labeled])
    clusters = min(len(labeled) + k, MOST_CLUSTERS)
    _, cluster = k_means(everything, clusters, rng)
    sizes = torch.bincount(cluster, minlength=clusters).tolist()
    label_counts = torch.bincount(cluster[count:], minlength=clusters).tolist()
    unpicked = torch.bincount(cluster[:count], minlength=clusters).tolist()
    free = torch.arange(len(everything), device=features.device) < count
    typical: dict[int, tuple[Tensor, Tensor]] = {}  # A cluster's members, and their typicality.
    # A cluster of under five is a clump of outliers, and comes last, unless most are that small.
    least_size = min(5, len(everything) / clusters / 3)
    rows, scores = [], []
    for _ in range(k):
        open_clusters = (c for c in range(clusters) if unpicked[c])
        best = min(open_clusters, key=lambda c: (sizes[c] < least_size, label_counts[c], -sizes[c]))
        if best not in typical:
            members = (cluster == best).nonzero()[:, 0]
            typical[best] = members, typicality(everything[members])
        members, values = typical[best]
        value, position = torch.where(free[members], values, -1).max(0)
        rows.append(members[position])
        scores.append(value)
        free[rows[-1]] = False
        label_counts[best] += 1
        unpicked[best] -= 1
    return torch.stack(rows), torch.stack(scores)


class TypiClust(FeatureStrategy):
    picks_start = True
    supported_tasks = ANY_TASK
    candidates_per_pick = 10

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, labeled = on_sphere(pool.features(ids), pool.features(pool.labeled))
        regions = self.regions(features, k)
        if len(regions) == 1:
            return query_for(ids, *typiclust(features, labeled, k, rng))
        _, closest = nearest(labeled, features)  # A label counts in its nearest candidate's region.

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return typiclust(features[rows], labeled[torch.isin(closest, rows)], count, rng)

        return by_share(ids, regions, k, pick)
