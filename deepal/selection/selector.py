"""Where a run's next items come from. Each setting of active learning has its selector."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from deepal.pool import Pool
from deepal.records import Query
from deepal.store import RunFolder
from deepal.store.figures import Row
from deepal.strategies import Strategy
from deepal.strategies.choosing import choose


@dataclass
class Selector(ABC):
    store: RunFolder
    seed: int

    @abstractmethod
    def pick(self, pool: Pool, k: int) -> Query | None:
        """Up to k items for the round in progress, or None if there is none to be had now."""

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
        return choose(self.strategy, pool, k, seed=self.seed, round=round, subset=self.subset)
