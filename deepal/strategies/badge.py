"""BADGE: batches that lie far apart in the space of gradients."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.inference.geometry import seed_centres
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.parts import by_share
from deepal.strategies.shortlist import OnFeatures, picked


def badge(features: Tensor, residuals: Tensor, k: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """k-means++ on the last layer's gradients, from the largest on (Ash et al., 2020).

    A gradient is residual [C] ⊗ feature [D]. It is never built, as ⟨a⊗f, b⊗g⟩ = ⟨a, b⟩⟨f, g⟩.
    """
    norms = residuals.square().sum(1) * features.square().sum(1)

    def dots(row: Tensor) -> Tensor:
        return (residuals @ residuals[row][0]) * (features @ features[row][0])

    return seed_centres(norms, dots, norms.argmax(0, keepdim=True), k, rng)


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
