"""The base class of all strategies."""

from abc import ABC, abstractmethod

from numpy.random import Generator

from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Query

ANY_TASK = ("single label", "multilabel")


class Strategy(ABC):
    """Chooses what to label. A subclass needs `select`."""

    picks_start = False
    """Whether it can choose before there are labels. If not, the first query is random."""
    supported_tasks: tuple[str, ...] = ("single label",)
    """Add "multilabel" if it copes with `pool.labels` as [L, C], and with sigmoid outputs."""
    spreads_over_groups = True
    """Whether picks that crowd into a few groups are chosen again, among the other groups."""

    @abstractmethod
    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        """`k` distinct unlabelled ids of `pool`, best first, drawn by `rng` only. k ≤ len(pool)."""

    def check(self, network: Network) -> None:  # noqa: B027 (most strategies suit any model)
        """Refuse a model that this strategy cannot work with, before anything is trained."""
