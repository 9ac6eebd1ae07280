"""Calls a strategy, and checks that its query keeps the contract."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import ceil

import numpy as np
import torch
from numpy.random import Generator

from deepal.data.source import spread
from deepal.errors import UserError
from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.runtime.seeds import derive
from deepal.strategies.base import Strategy
from deepal.strategies.random import Random

MOST_REPEATS = 4  # Each is a further pass over the pool.


def choose(
    strategy: Strategy, pool: Pool, k: int, *, seed: int, round: int, subset: int | None = None
) -> Query:
    """Select k items, among a fresh random `subset` of the pool if one is given."""
    if subset is not None and max(subset, k) < len(pool):
        ids = pool.sample(max(subset, k), derive(seed, round, "subset"))
        pool = replace(pool, unlabeled=np.sort(ids))
    if not (pool.trained or strategy.picks_start):
        strategy = Random()
    rng = derive(seed, round, "select")
    query = _checked(strategy, pool, k, rng)
    if pool.groups is not None and strategy.spreads_over_groups and k < len(pool):
        query = _spread(query, pool, pool.groups, lambda rest, n: _checked(strategy, rest, n, rng))
    return replace(query, round=round)


def _spread(query: Query, pool: Pool, groups: Ids, select: Callable[[Pool, int], Query]) -> Query:
    """A group gets at most twice an even share of the picks. The rest are picked again."""
    k, counts = len(query), Counter[int]()
    most = ceil(2 * k / len(np.unique(groups[pool.unlabeled[spread(len(pool), 100 * k)]])))
    is_surplus: list[bool] = []
    for repeat in range(MOST_REPEATS + 1):
        for group in groups[query.ids[len(is_surplus) :]].tolist():
            counts[group] += 1
            is_surplus.append(counts[group] > most)
        if (lacking := k - is_surplus.count(False)) <= 0 or repeat == MOST_REPEATS:
            break
        full = [group for group, count in counts.items() if count >= most]
        if not len(rest := pool.without(np.r_[query.ids, np.flatnonzero(np.isin(groups, full))])):
            break
        query = query.joined(select(rest, min(lacking * 2**repeat, len(rest))))
    return query.take(np.sort(np.argsort(is_surplus, kind="stable")[:k]))


def _checked(strategy: Strategy, pool: Pool, k: int, rng: Generator) -> Query:
    with torch.no_grad():
        query = strategy.select(pool, k, rng)
    name = type(strategy).__name__
    if not isinstance(query, Query) or len(query.scores) != len(query):
        raise UserError(f"{name}.select must return a deepal.Query, with one score for each id.")
    if len(query) != k or len(np.unique(query.ids)) != k or not pool.offers(query.ids):
        raise UserError(
            f"{name}.select returned the ids {query.ids[:10].tolist()}…\n"
            f"It must return {k} distinct ids from pool.unlabeled."
        )
    return query
