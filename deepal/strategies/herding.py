"""Uncertainty herding (Bae et al., 2025), which is MaxHerding (Bae et al., 2024) without labels.

An item is covered by its most similar labelled item. Each pick adds the most coverage, weighted
by how uncertain the covered items are. The kernel narrows as labels come closer together, so
the picks move from covering the pool towards plain uncertainty.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.config import checks
from deepal.inference.committees import Committee, Ensemble
from deepal.inference.geometry import (
    CELL,
    blocks,
    cells,
    nearest,
    neighbours,
    on_sphere,
    squared_distances,
)
from deepal.inference.task import task_for
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.strategies.base import ANY_TASK
from deepal.strategies.optimal_design import NOISE, reduce_variance, whitened
from deepal.strategies.random import Random
from deepal.strategies.scarce import seek_scarce
from deepal.strategies.shortlist import FeatureStrategy, by_score, by_share
from deepal.strategies.typiclust import MOST_CLUSTERS, TypiClust

MOST_COMPARED = 5000  # Up to this many labels, the kernel's width comes from all their pairs.
# The kernel's width for a large first batch, whose items lie close. Chosen on validation splits
# of Fashion-MNIST, CIFAR-10, and grocery and satellite photos.
START_WIDTH = 0.3
SHARPENING = 1.7  # Scales the logits for the design. Chosen on benchmarks/multilabel.py's splits.


def herd(similarity: Tensor, covered: Tensor, weights: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Greedily maximise Σᵢ weightᵢ · max(coveredᵢ, maxⱼ similarityᵢⱼ) over k picks j.

    similarity: [n, n]. covered, weights: [n]. Returns the picks, and what each one gained.
    """
    all_rows, covered = torch.arange(len(weights), device=weights.device), covered.clone()
    gains = torch.zeros_like(weights)
    for part in blocks(all_rows, 16 * len(weights)):
        gains += weights[part] @ (similarity[part] - covered[part, None]).relu_()
    rows, scores = [], []
    for _ in range(k):
        row = gains.argmax()
        rows.append(row)
        scores.append(gains[row].clone())
        # Only the few items that this pick covers better change what others would gain.
        better = similarity[:, row]
        for part in blocks(all_rows[better > covered], 16 * len(weights)):
            low, high = covered[part, None], better[part, None]
            gains -= weights[part] @ similarity[part].clamp_(low, high).sub_(low)
        covered = torch.maximum(covered, better)
        gains[row] = -torch.inf
    return torch.stack(rows), torch.stack(scores)


def cover_and_match(similarity: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Pick half of k rows for the most coverage, and the rest by kernel herding.

    Coverage alone gives a biased sample, so each later pick is the row where the picks' density
    falls most short of the density of all rows.
    similarity: [n, n]. Returns the picks, and each one's gain in mean coverage or its shortfall.
    """
    density = similarity.mean(0)
    uniform = torch.full_like(density, 1 / len(density))
    first, gains = herd(similarity, torch.zeros_like(density), uniform, math.ceil(k / 2))
    rows, scores = [first], [gains]
    picked_density = similarity[first].sum(0).index_fill_(0, first, torch.inf)
    for count in range(len(first), k):
        shortfall, row = (density - picked_density / (count + 1)).max(0, keepdim=True)
        picked_density.add_(similarity[row][0]).index_fill_(0, row, torch.inf)
        rows.append(row)
        scores.append(shortfall)
    return torch.cat(rows), torch.cat(scores)


@dataclass(kw_only=True)
class Herding(FeatureStrategy):
    """uncertain: weight items by their margin, and narrow the kernel. False gives MaxHerding."""

    picks_start = True
    supported_tasks = ANY_TASK
    candidates_per_pick = 10
    uncertain: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("strategy.uncertain", self.uncertain)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        informed = self.uncertain and pool.trained
        if informed:
            ids, weights = self._uncertain_sample(pool, k, rng)
        else:
            ids = self.sample(pool, k, rng)
            weights = np.ones(len(ids))
        features, labeled = on_sphere(_embedding(pool, ids), _embedding(pool, pool.labeled))
        width = _least_squared_distance(labeled) if informed else 1.0
        if informed and pool.trust:  # The less that features explain, the less a label covers.
            width *= pool.trust.coverage
        covered = (nearest(features, labeled)[0] / -width).exp()
        worth = features.new_tensor(weights)

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return herd(_similarity(features[rows], width), covered[rows], worth[rows], count)

        return by_score(ids, self.regions(features, k), k, pick)

    def _uncertain_sample(self, pool: Pool, k: int, rng: Generator) -> tuple[Ids, np.ndarray]:
        """Draw candidates from the whole pool by margin, with importance weights for the draw."""
        drawn = pool.draw(self.shortlist_size(pool, k), "margin", rng, _second_opinion(pool, rng))
        return drawn.ids, drawn.scores / _inclusion_probability(drawn, len(pool))


class TypicalHerding(Herding):
    """TypiClust's first batch, which finds small classes more often, and herding from then on.

    A first batch with more items than TypiClust has clusters is herded too. Where the model
    reads class names or is fitted in closed form, a few picks seek the classes that lack labels.
    In a multilabel task, an optimal design takes the place of herding.
    """

    def check(self, network: Network) -> None:
        """The default suits any model. One without features is herded on its probabilities."""

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        multilabel = pool.network.multilabel and pool.labels is not None
        seeks = pool.trust or pool.names is not None or multilabel
        sought = seek_scarce(pool, k, self.sample(pool, 1, rng), rng) if seeks else pool.labeled[:0]
        if not len(sought):
            return self._cover(pool, k, rng)
        rest = replace(pool.without(sought), labeled=np.r_[pool.labeled, sought], labels=None)
        others = self._cover(rest, k - len(sought), rng)
        top_scores = [others.scores.max()] * len(sought)
        return Query(np.r_[sought, others.ids], np.r_[top_scores, others.scores])

    def _cover(self, pool: Pool, k: int, rng: Generator) -> Query:
        if pool.trained and pool.network.multilabel:
            return self._design(pool, k, rng)
        if pool.trained:
            return super().select(pool, k, rng)
        if not _has_features(pool.network):
            return Random().select(pool, k, rng)
        if k <= MOST_CLUSTERS:
            return TypiClust(candidates=self.candidates).select(pool, k, rng)
        return self._large_start(pool, k, rng)

    def _design(self, pool: Pool, k: int, rng: Generator) -> Query:
        drawn = pool.draw(self.shortlist_size(pool, k), "margin", rng)
        unit = on_sphere(_embedding(pool, drawn.ids), _embedding(pool, pool.labeled))
        z = whitened(*(functional.pad(part, (0, 1), value=1) for part in unit))
        p = (pool.logits(drawn.ids) * SHARPENING).sigmoid()
        variance = (p * (1 - p)).amax(1)
        # An outlier's label is noisier.
        informativeness = variance / (z.square().sum(1) + NOISE).sqrt()
        importance = variance / variance.new_tensor(_inclusion_probability(drawn, len(pool)))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return reduce_variance(z[rows], importance[rows], informativeness[rows], count)

        return by_score(drawn.ids, self.regions(unit[0], k), k, pick)

    def _large_start(self, pool: Pool, k: int, rng: Generator) -> Query:
        """Each region supplies its share, so that the batch is distributed as the pool is."""
        ids = self.sample(pool, k, rng)
        (features,) = on_sphere(pool.features(ids))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return cover_and_match(_similarity(features[rows], START_WIDTH), count)

        return by_share(ids, self.regions(features, k), k, pick)


def _inclusion_probability(drawn: Query, among: int) -> np.ndarray:
    """[n]: the chance that each drawn item had of being among the draws (see `Ranking`)."""
    if len(drawn) == among or drawn.probabilities is None:
        return np.ones(len(drawn))
    rates = drawn.scores.astype(np.float64)
    return -np.expm1(-rates * (drawn.probabilities / rates).sum())


def _similarity(features: Tensor, width: float) -> Tensor:
    return squared_distances(features, features).div_(-width).exp_()


def _has_features(network: Network) -> bool:
    return network.layer is not None or network.anatomy.head is not None


def _embedding(pool: Pool, ids: Ids) -> Tensor:
    if _has_features(pool.network):
        return pool.features(ids)
    return task_for(pool.network.multilabel).probabilities(pool.logits(ids))


def _second_opinion(pool: Pool, rng: Generator) -> Committee | None:
    """Pair a semi-supervised model with one that saw only the labels.

    The first is sure of its wrong pseudo-labels too. Their mean is unsure wherever they differ.
    """
    if not pool.self_taught or pool.train_another is None or pool.labels is None:
        return None
    return Ensemble([pool.network, pool.train_another(pool.labeled, pool.labels, rng)])


def _least_squared_distance(labeled: Tensor) -> float:
    """The least between two labelled items. Duplicates are skipped, or the kernel would vanish.

    Among many labels, only those that share a cell are compared. The nearest pairs mostly do.
    """
    if len(labeled) < 2:
        return 1.0
    count = 1 if len(labeled) <= MOST_COMPARED else math.ceil(len(labeled) / CELL)
    distances = torch.cat([neighbours(labeled[rows], 1)[0] for rows in cells(labeled, count)])
    apart = distances[distances > 1e-4]
    return apart.min().item() if len(apart) else 1.0
