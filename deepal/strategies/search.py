"""Active search: the items that are likeliest to be of one class."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from deepal.errors import UserError, suggest
from deepal.inference.geometry import WhitenedPCA, spans
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.base import ANY_TASK
from deepal.strategies.shortlist import FeatureStrategy
from deepal.strategies.typiclust import TypiClust

log = logging.getLogger(__name__)

# Chosen on the validation splits of benchmarks/cases.py.
AXES, FLATTENING = 200, 0.5
KERNEL_GAMMA, NOISE = 2.0, 0.1
NAME_WEIGHT = 0.02  # For each standard deviation of likeness to the name. An example counts 1.
MOST_EXAMPLES = 1000  # of the class, and as many of the rest


@dataclass(kw_only=True)
class Search(FeatureStrategy):
    """Kernel regression of "is it `target`?" on the labels, with the class's name as the prior.

    target: a class. candidates: how many items the features' principal axes are taken from.
    """

    picks_start = True
    spreads_over_groups = False
    supported_tasks = ANY_TASK
    target: str | int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target is None:
            raise UserError("strategy=search needs strategy.target: the class to find more of.")

    def place_among(self, classes: list[str]) -> int:
        if (target := str(self.target)) not in classes:
            raise UserError(f'strategy.target is "{target}", no class. {suggest(target, classes)}')
        return classes.index(target)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        if pool.classes is None or pool.labels is None:
            raise UserError(
                "strategy=search needs the labels and classes of a run. Use deepal.run."
            )
        target = self.place_among(pool.classes)
        hits = pool.labels[:, target] > 0 if pool.network.multilabel else pool.labels == target
        if not hits.any() and pool.names is None:
            log.info('No label says "%s" yet, so this batch covers the pool.', self.target)
            return TypiClust(candidates=self.candidates).select(pool, k, rng)

        rows = np.concatenate([np.flatnonzero(side)[-MOST_EXAMPLES:] for side in (hits, ~hits)])
        labeled, typical = (
            pool.features(pool.labeled[rows]),
            pool.features(self.sample(pool, k, rng)),
        )
        name = torch.zeros_like(typical[0]) if pool.names is None else pool.names[target]
        name = name * NAME_WEIGHT / (typical @ name).std(correction=0).clamp(min=1e-6)
        whitened = WhitenedPCA(torch.cat([typical, labeled]), AXES, FLATTENING)
        points = whitened(labeled)

        def kernel(features: Tensor) -> Tensor:
            return (whitened(features) @ points.T).sub_(1).mul_(KERNEL_GAMMA).exp_()

        residuals = labeled.new_tensor(hits[rows]) - (labeled - whitened.centre) @ name
        noise = NOISE * torch.eye(len(rows), device=labeled.device)
        weights = torch.linalg.solve(kernel(labeled) + noise, residuals)

        def score(features: Tensor) -> Tensor:
            parts = (features[part] for part in spans(len(features), max(len(rows), 1)))
            return torch.cat([(x - whitened.centre) @ name + kernel(x) @ weights for x in parts])

        return pool.top_by(k, score)
