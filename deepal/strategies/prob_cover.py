"""ProbCover: the items whose neighbourhoods hold the most of the pool that no label covers."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.geometry import k_means, nearest, on_sphere, squared_distances
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.base import ANY_TASK
from deepal.strategies.shortlist import FeatureStrategy, by_score

STRIP = 256


def upper_distances(features: Tensor) -> dict[int, Tensor]:
    """Squared. They are symmetric, so each strip of rows has only the columns from its start."""
    return {
        start: squared_distances(features[start : start + STRIP], features[start:])
        for start in range(0, len(features), STRIP)
    }


def pure_radius(strips: dict[int, Tensor], cluster: Tensor, purity: float) -> Tensor:
    """The largest squared radius at which that share of the balls hold only one cluster's items."""
    to_other = strips[0].new_full(cluster.shape, 4)
    for start, strip in strips.items():
        rows, columns = slice(start, start + STRIP), slice(start, None)
        apart = strip.masked_fill(cluster[rows, None] == cluster[columns], 4)
        to_other[rows].clamp_(max=apart.amin(1))
        to_other[columns].clamp_(max=apart.amin(0))
    return to_other.quantile(1 - purity, interpolation="lower") * (1 - 1e-6)


def within(strips: dict[int, Tensor], radius: Tensor | float) -> Tensor:
    """[n, n]: whether two items lie within the squared radius."""
    count = strips[0].shape[1]
    edges = strips[0].new_empty((count, count), dtype=torch.bool)
    for start, strip in strips.items():
        is_near = strip <= radius
        edges[start:, start : start + STRIP] = is_near.T
        edges[start : start + STRIP, start:] = is_near
    return edges.fill_diagonal_(True)


def prob_cover(edges: Tensor, is_open: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Pick k rows, each with the most edges to items that are not covered yet.

    edges: [n, n], boolean. is_open: [n], true where no labelled item is near.
    Returns the rows, and how many items each newly covers.
    """
    centres, members = edges.nonzero().unbind(1)
    is_open, taken, rows, gains = is_open.float(), torch.zeros_like(is_open).float(), [], []
    for _ in range(k):
        degrees = taken.index_add(0, centres, is_open[members])
        rows.append(row := degrees.argmax(0, keepdim=True))
        gains.append(degrees[row])
        is_open = is_open.masked_fill(edges[row][0], 0)
        taken.index_fill_(0, row, -1)
    return torch.cat(rows), torch.cat(gains)


@dataclass(kw_only=True)
class ProbCover(FeatureStrategy):
    """Cover the pool with balls of radius `delta` (Yehuda et al., 2022).

    Without a `delta`, k-means stands in for the classes, and it is the largest radius at which
    the share `purity` of the balls lie within one cluster.
    """

    picks_start = True
    supported_tasks = ANY_TASK
    delta: float | None
    purity: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("strategy.purity", self.purity, below=1)
        if self.delta is not None:
            checks.number("strategy.delta", self.delta)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, labelled = on_sphere(pool.features(ids), pool.features(pool.labeled))
        to_labelled, classes = nearest(features, labelled)[0], pool.network.anatomy.classes

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            distances = upper_distances(part := features[rows])
            if self.delta is None:
                cluster = k_means(part, min(classes, len(part)), rng)[1]
                radius: Tensor | float = pure_radius(distances, cluster, self.purity)
            else:
                radius = self.delta**2
            return prob_cover(within(distances, radius), to_labelled[rows] > radius, count)

        return by_score(ids, self.regions(features, k), k, pick)
