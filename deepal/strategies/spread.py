"""Batches whose items lie far apart: in feature space, or in the space of gradients."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.geometry import nearest, seed_centres
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.parts import by_score, by_share
from deepal.strategies.shortlist import OnFeatures, picked


def k_center(features: Tensor, distance: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Pick k rows, each the farthest from all before it (Sener and Savarese, 2018).

    features: [n, D]. distance: [n], squared, to the nearest labelled item.
    Returns the rows, and how far away each was.
    """
    norms, rows, found = features.square().sum(1), [], []
    for _ in range(k):
        row = distance.argmax(0, keepdim=True)
        rows.append(row)
        found.append(distance[row].sqrt())
        to_row = (norms + norms[row] - 2 * (features @ features[row][0])).clamp_(min=0)
        distance = torch.minimum(distance, to_row).index_fill_(0, row, -1)
    return torch.cat(rows), torch.cat(found).nan_to_num()


def badge(features: Tensor, residuals: Tensor, k: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """k-means++ on the last layer's gradients, from the largest on (Ash et al., 2020).

    A gradient is residual [C] ⊗ feature [D]. It is never built, as ⟨a⊗f, b⊗g⟩ = ⟨a, b⟩⟨f, g⟩.
    """
    norms = residuals.square().sum(1) * features.square().sum(1)

    def dots(row: Tensor) -> Tensor:
        return (residuals @ residuals[row][0]) * (features @ features[row][0])

    return seed_centres(norms, dots, norms.argmax(0, keepdim=True), k, rng)


@dataclass(kw_only=True)
class KCenter(OnFeatures):
    picks_start = True

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features = pool.features(ids)
        distance, _ = nearest(features, pool.features(pool.labeled))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return k_center(features[rows], distance[rows], count)

        return picked(ids, *by_score(self.regions(features, k), k, pick))


@dataclass(kw_only=True)
class Badge(OnFeatures):
    picks_start = True

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, logits = pool.features_and_logits(ids)
        residuals = torch.ones_like(logits[:, :1])  # With no model yet, only the features differ.
        if pool.trained:
            residuals = logits.softmax(1) - functional.one_hot(logits.argmax(1), logits.shape[1])

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return badge(features[rows], residuals[rows], count, rng)

        return picked(ids, *by_share(self.dealt(len(ids), k, features.device), k, pick))
