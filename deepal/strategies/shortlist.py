"""What costly strategies share: they work on a bounded number of candidates."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal import checks
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.strategies.base import Strategy


@dataclass(kw_only=True)
class Shortlisting(Strategy):
    """Looks at `candidates` items of the pool, or at k if that is more."""

    candidates: int

    def __post_init__(self) -> None:
        checks.whole("strategy.candidates", self.candidates)

    def room(self, pool: Pool, k: int) -> int:
        return min(max(self.candidates, k), len(pool))

    def sample(self, pool: Pool, k: int, rng: Generator) -> Ids:
        """Uniform candidates. Their random order is what breaks ties between them."""
        return pool.sample(self.room(pool, k), rng)


@dataclass(kw_only=True)
class OnFeatures(Shortlisting):
    """Works on the candidates' features."""

    def check(self, network: Network) -> None:
        network.require_features()


def picked(ids: Ids, rows: Tensor, scores: Tensor) -> Query:
    """The query for the positions `rows` among the candidates `ids`."""
    return Query(ids[rows.cpu().numpy()], scores)


def highest(ids: Ids, scores: Tensor, k: int) -> Query:
    rows = torch.argsort(scores, descending=True, stable=True)[:k]
    return picked(ids, rows, scores[rows])
