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
from deepal.strategies.parts import by_score, by_share
from deepal.strategies.random import Random
from deepal.strategies.scarce import seek_scarce
from deepal.strategies.shortlist import OnFeatures, picked
from deepal.strategies.typiclust import MOST_CLUSTERS, TypiClust

MOST_COMPARED = 5000  # Up to this many labels, the kernel's width comes from all their pairs.
# Of the kernel for a large first batch, whose items lie close together. Chosen on validation splits
# of Fashion-MNIST, CIFAR-10, and grocery and satellite photos.
START_WIDTH = 0.3
SHARPENING = 1.7  # Of the logits that weigh a design. Chosen on benchmarks/multilabel.py's splits.


def herd(similarity: Tensor, covered: Tensor, weights: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Greedily maximise Σᵢ weightᵢ · max(coveredᵢ, maxⱼ similarityᵢⱼ) over k picks j.

    similarity: [n, n]. covered, weights: [n]. Returns the picks, and what each one gained.
    """
    everyone, covered = torch.arange(len(weights), device=weights.device), covered.clone()
    gains = torch.zeros_like(weights)
    for part in blocks(everyone, 16 * len(weights)):
        gains += weights[part] @ (similarity[part] - covered[part, None]).relu_()
    rows, found = [], []
    for _ in range(k):
        row = gains.argmax()
        rows.append(row)
        found.append(gains[row].clone())
        # Only the few items that this pick covers better change what others would gain.
        better = similarity[:, row]
        for part in blocks(everyone[better > covered], 16 * len(weights)):
            low, high = covered[part, None], better[part, None]
            gains -= weights[part] @ similarity[part].clamp_(low, high).sub_(low)
        covered = torch.maximum(covered, better)
        gains[row] = -torch.inf
    return torch.stack(rows), torch.stack(found)


def cover_and_match(similarity: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Half of k picks for the most coverage, and the rest by kernel herding: each is the row where
    the picks' density falls most short of all rows'. Coverage alone gives a biased sample.

    similarity: [n, n]. Returns the picks, and each one's gain in mean coverage or its shortfall.
    """
    density = similarity.mean(0)
    even = torch.full_like(density, 1 / len(density))
    first, gains = herd(similarity, torch.zeros_like(density), even, math.ceil(k / 2))
    rows, found = [first], [gains]
    taken = similarity[first].sum(0).index_fill_(0, first, torch.inf)
    for count in range(len(first), k):
        shortfall, row = (density - taken / (count + 1)).max(0, keepdim=True)
        taken.add_(similarity[row][0]).index_fill_(0, row, torch.inf)
        rows.append(row)
        found.append(shortfall)
    return torch.cat(rows), torch.cat(found)


@dataclass(kw_only=True)
class Herding(OnFeatures):
    """uncertain: weight items by their margin, and narrow the kernel. False gives MaxHerding."""

    picks_start = True
    supported_tasks = ANY_TASK
    choice = 10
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
        features, labeled = on_sphere(_places(pool, ids), _places(pool, pool.labeled))
        width = _least_squared_distance(labeled) if informed else 1.0
        if informed and pool.trust:  # The less that features explain, the less a label covers.
            width *= pool.trust.coverage
        covered = (nearest(features, labeled)[0] / -width).exp()
        worth = features.new_tensor(weights)

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return herd(_similarity(features[rows], width), covered[rows], worth[rows], count)

        return picked(ids, *by_score(self.regions(features, k), k, pick))

    def _uncertain_sample(self, pool: Pool, k: int, rng: Generator) -> tuple[Ids, np.ndarray]:
        """Candidates drawn by margin from the whole pool, each weighted to stand for its like."""
        drawn = pool.draw(self.room(pool, k), "margin", rng, _second_opinion(pool, rng))
        return drawn.ids, drawn.scores / _chance_of_draw(drawn, len(pool))


@dataclass(kw_only=True)
class TypicalHerding(Herding):
    """TypiClust's first batch, which finds small classes more often, and herding from then on.

    A first batch with more items than TypiClust has clusters is herded too. Where the model
    reads names or is fitted in closed form, a few picks seek the classes that lack labels.
    With several labels an image, an optimal design takes the place of herding.
    """

    def check(self, network: Network) -> None:
        """The default suits any model. One without features is herded on its probabilities."""

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        several = pool.network.multilabel and pool.labels is not None
        seeks = pool.trust or pool.names is not None or several
        if not seeks or not len(sought := seek_scarce(pool, k, self.sample(pool, 1, rng), rng)):
            return self._cover(pool, k, rng)
        rest = replace(pool.without(sought), labeled=np.r_[pool.labeled, sought], labels=None)
        others = self._cover(rest, k - len(sought), rng)
        return Query(
            np.r_[sought, others.ids], np.r_[[others.scores.max()] * len(sought), others.scores]
        )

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
        drawn = pool.draw(self.room(pool, k), "margin", rng)
        spread = on_sphere(_places(pool, drawn.ids), _places(pool, pool.labeled))
        z = whitened(*(functional.pad(part, (0, 1), value=1) for part in spread))
        chances = (pool.logits(drawn.ids) * SHARPENING).sigmoid()
        doubt = (chances * (1 - chances)).amax(1)
        tells = doubt / (z.square().sum(1) + NOISE).sqrt()  # An outlier's label is noisier.
        matters = doubt / doubt.new_tensor(_chance_of_draw(drawn, len(pool)))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return reduce_variance(z[rows], matters[rows], tells[rows], count)

        return picked(drawn.ids, *by_score(self.regions(spread[0], k), k, pick))

    def _large_start(self, pool: Pool, k: int, rng: Generator) -> Query:
        """Each region supplies its share, so that the batch is distributed as the pool is."""
        ids = self.sample(pool, k, rng)
        (features,) = on_sphere(pool.features(ids))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return cover_and_match(_similarity(features[rows], START_WIDTH), count)

        return picked(ids, *by_share(self.regions(features, k), k, pick))


def _chance_of_draw(drawn: Query, among: int) -> np.ndarray:
    """The draws are a race (see `Ranking`). By its end, an item has arrived with this chance."""
    if len(drawn) == among or drawn.probabilities is None:
        return np.ones(len(drawn))
    rates = drawn.scores.astype(np.float64)
    return -np.expm1(-rates * (drawn.probabilities / rates).sum())


def _similarity(features: Tensor, width: float) -> Tensor:
    return squared_distances(features, features).div_(-width).exp_()


def _has_features(network: Network) -> bool:
    return network.layer is not None or network.anatomy.head is not None


def _places(pool: Pool, ids: Ids) -> Tensor:
    if _has_features(pool.network):
        return pool.features(ids)
    return task_for(pool.network.multilabel).probabilities(pool.logits(ids))


def _second_opinion(pool: Pool, rng: Generator) -> Committee | None:
    """A model that learnt from its own guesses is sure of the wrong ones too. Averaged with one
    that saw labels only, it is unsure wherever the two differ.
    """
    if not pool.self_taught or pool.train_another is None or pool.labels is None:
        return None
    return Ensemble([pool.network, pool.train_another(pool.labeled, pool.labels, rng)])


def _least_squared_distance(labeled: Tensor) -> float:
    """Between two labelled items. Duplicates are passed over, or the kernel would vanish.

    Among many labels, only those that share a cell are compared. The nearest pairs mostly do.
    """
    if len(labeled) < 2:
        return 1.0
    count = 1 if len(labeled) <= MOST_COMPARED else math.ceil(len(labeled) / CELL)
    distances = torch.cat([neighbours(labeled[rows], 1)[0] for rows in cells(labeled, count)])
    apart = distances[distances > 1e-4]
    return apart.min().item() if len(apart) else 1.0
