"""Where a run's next items come from. Each setting of active learning has its selector."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from deepal.pool import Pool
from deepal.records import Query
from deepal.store import RunFolder
from deepal.store.figures import Row
from deepal.store.writer import Store
from deepal.strategies import Strategy
from deepal.strategies.choosing import choose
from deepal.strategies.random import Random
from deepal.strategies.replay import Replay


@dataclass
class Selector(ABC):
    store: RunFolder
    seed: int

    @abstractmethod
    def pick(self, pool: Pool, k: int) -> Query | None:
        """Up to k items for the round in progress, or None if there is none to be had now."""

    def batch(self, usual: int) -> int:
        """The size of the next query. usual: by `loop.initial` and `loop.batch`."""
        return usual

    def exhausted(self) -> str | None:
        """Why there will never be another item, in words."""
        return "The whole pool is labelled." if not self.store.open_items else None

    def measures(self) -> Row:
        """Further columns of metrics.csv, for the round in progress."""
        return {}


@dataclass
class PoolSelector(Selector):
    """The strategy sees all unlabelled items, or a fresh random `subset` of them."""

    strategy: Strategy
    subset: int | None

    def pick(self, pool: Pool, k: int) -> Query | None:
        if not len(pool):
            return None
        k, round = min(k, len(pool)), self.store.round
        is_random = not round and self.store.config.loop.start == "random"
        strategy = Random() if is_random else self.strategy
        return choose(strategy, pool, k, seed=self.seed, round=round, subset=self.subset)


@dataclass
class ReplaySelector(Selector):
    """Another run's batches, whatever their sizes."""

    store: Store
    replay: Replay

    def __post_init__(self) -> None:
        self.replay.require_same_rows(self.store)

    def batch(self, usual: int) -> int:
        return self.store.items

    def pick(self, pool: Pool, k: int) -> Query | None:
        ids = self.replay.owed(pool.source, self._gone, self.store.round)[:k]
        return Query(ids, np.zeros(len(ids)), round=self.store.round) if len(ids) else None

    def exhausted(self) -> str | None:
        is_over = not len(self.replay.owed(self.store.source, self._gone, 0))
        return f"All the picks of {self.replay.run} are replayed." if is_over else None

    @property
    def _gone(self) -> list[int]:
        return [*self.store.taken, *self.store.reserved]
