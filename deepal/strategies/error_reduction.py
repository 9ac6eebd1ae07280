"""Expected error reduction (Roy and McCallum, 2001), looking ahead on the last layer."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.config import checks
from deepal.inference.geometry import blocks, entropy
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.shortlist import FeatureStrategy, highest

LOSSES = {"zero_one": lambda p: 1 - p.amax(-1), "log": entropy}
OUTCOMES = 3  # How many of an item's most probable labels are tried.
PRIOR = 0.1  # The precision of the Gaussian prior on the weights.


def influence(features: Tensor, targets: Tensor, labeled: Tensor, prior: float) -> Tensor:
    """[n, m]: how far a label for each item moves each target's logits, for a unit of residual.

    Retraining is one Newton step, with Böhning's (1992) bound of ½ on the softmax's curvature:
    the Hessian is prior · I + ½ Σ φφᵀ, over the labelled items and the new one.
    """
    eye = torch.eye(features.shape[1], device=features.device)
    solved = torch.linalg.solve_ex(prior * eye + labeled.T @ labeled / 2, features.T).result.T
    return solved @ targets.T / (1 + (solved * features).sum(1, keepdim=True) / 2)


def expected_reduction(
    p: Tensor, logits: Tensor, moves: Tensor, loss: str, outcomes: int
) -> Tensor:
    """[n]: the targets' risk now, less its mean over each item's most probable labels.

    p: [n, C], of the items. logits: [m, C], of the targets. moves: [n, m], from `influence`.
    """
    risk, classes = LOSSES[loss], p.shape[1]
    top_p, labels = p.topk(min(outcomes, classes))
    residuals = functional.one_hot(labels, classes) - p[:, None]  # [n, outcomes, C]
    after = []
    for rows in blocks(torch.arange(len(p), device=p.device), 8 * outcomes * logits.numel()):
        # Classes before targets, so that the softmax runs along whole rows of memory.
        moved = logits.T + residuals[rows][..., None] * moves[rows][:, None, None]
        after.append(risk(moved.softmax(2).transpose(2, 3)).mean(2))
    return risk(logits.softmax(1)).mean() - (top_p * torch.cat(after)).sum(1) / top_p.sum(1)


@dataclass(kw_only=True)
class ErrorReduction(FeatureStrategy):
    """The risk is the model's own estimate, on `targets` items sampled from the pool."""

    loss: str
    targets: int

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("strategy.loss", self.loss, LOSSES)
        checks.whole("strategy.targets", self.targets)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, logits = pool.features_and_logits(ids)
        targets, target_logits = pool.features_and_logits(pool.sample(self.targets, rng))
        # Features of unit mean square give the prior one meaning for every model.
        scale = targets.square().sum(1).mean().sqrt().clamp(min=1e-12)
        labeled = pool.features(pool.labeled)
        moves = influence(features / scale, targets / scale, labeled / scale, PRIOR)
        gains = expected_reduction(logits.softmax(1), target_logits, moves, self.loss, OUTCOMES)
        return highest(ids, gains, k)
