"""Calls a strategy, and checks that its query keeps the contract."""

from dataclasses import replace

import numpy as np
import torch

from deepal.errors import UserError
from deepal.pool import Pool
from deepal.records import Query
from deepal.runtime.seeds import derive
from deepal.strategies.base import Strategy
from deepal.strategies.random import Random


def choose(
    strategy: Strategy, pool: Pool, k: int, *, seed: int, round: int, subset: int | None = None
) -> Query:
    """Select k items, among a fresh random `subset` of the pool if one is given."""
    if subset is not None and max(subset, k) < len(pool):
        ids = pool.sample(max(subset, k), derive(seed, round, "subset"))
        pool = replace(pool, unlabeled=np.sort(ids))
    if not (pool.trained or strategy.picks_start):
        strategy = Random()
    with torch.no_grad():
        query = strategy.select(pool, k, derive(seed, round, "select"))
    name = type(strategy).__name__
    if not isinstance(query, Query) or len(query.scores) != len(query):
        raise UserError(f"{name}.select must return a deepal.Query, with one score for each id.")
    if len(query) != k or len(np.unique(query.ids)) != k or not pool.offers(query.ids):
        raise UserError(
            f"{name}.select returned the ids {query.ids[:10].tolist()}…\n"
            f"It must return {k} distinct ids from pool.unlabeled."
        )
    return replace(query, round=round)
