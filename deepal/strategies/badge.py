"""BADGE: batches that lie far apart in the space of gradients."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.inference.geometry import seed_centres
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.shortlist import FeatureStrategy, by_share


def badge(features: Tensor, residuals: Tensor, k: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Run k-means++ on the last layer's gradients, starting at the largest (Ash et al., 2020).

    features: [n, D]. residuals: [n, C]. Returns the rows, and their squared distances.
    A gradient is residual ⊗ feature. It is never built, as ⟨a⊗f, b⊗g⟩ = ⟨a, b⟩⟨f, g⟩.
    """
    norms = residuals.square().sum(1) * features.square().sum(1)

    def dots(row: Tensor) -> Tensor:
        return (residuals @ residuals[row][0]) * (features @ features[row][0])

    return seed_centres(norms, dots, norms.argmax(0, keepdim=True), k, rng)


class Badge(FeatureStrategy):
    picks_start = True

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, logits = pool.features_and_logits(ids)
        residuals = torch.ones_like(logits[:, :1])  # With no model yet, only the features differ.
        if pool.trained:
            residuals = logits.softmax(1) - functional.one_hot(logits.argmax(1), logits.shape[1])

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return badge(features[rows], residuals[rows], count, rng)

        return by_share(ids, self.interleaved(len(ids), k, features.device), k, pick)
