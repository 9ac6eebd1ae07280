"""What costly strategies share: they work on a bounded number of candidates."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.geometry import CELL, cells
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.strategies.base import Strategy
from deepal.strategies.committee import CommitteeSettings


@dataclass(kw_only=True)
class Shortlisting(Strategy):
    """Looks at `candidates` items of the pool, or at `choice` for each pick if that is more.

    A strategy whose cost grows faster than its candidates then works on them in parts.
    """

    choice: ClassVar[int] = 4
    candidates: int

    def __post_init__(self) -> None:
        checks.whole("strategy.candidates", self.candidates)

    def room(self, pool: Pool, k: int) -> int:
        return min(max(self.candidates, self.choice * k), len(pool))

    def sample(self, pool: Pool, k: int, rng: Generator) -> Ids:
        """Uniform candidates. Their random order is what breaks ties between them."""
        return pool.sample(self.room(pool, k), rng)

    def dealt(self, count: int, k: int, device: torch.device) -> list[Tensor]:
        """The positions of `count` candidates, dealt out like cards, so that parts are alike."""
        parts = min(k, math.ceil(count / self.candidates))
        return [torch.arange(first, count, parts, device=device) for first in range(parts)]

    def regions(self, features: Tensor, k: int) -> list[Tensor]:
        """The positions of the candidates, in parts that lie apart from each other."""
        if len(features) <= self.candidates:
            return cells(features, 1)
        return cells(features, min(k, math.ceil(len(features) / min(self.candidates, CELL))))


@dataclass(kw_only=True)
class OnFeatures(Shortlisting):
    """Works on the candidates' features."""

    def check(self, network: Network) -> None:
        network.require_features()


@dataclass(kw_only=True)
class ByCommittee(CommitteeSettings, Shortlisting):
    def __post_init__(self) -> None:
        CommitteeSettings.__post_init__(self)
        Shortlisting.__post_init__(self)
        self.require_several()


def picked(ids: Ids, rows: Tensor, scores: Tensor) -> Query:
    """The query for the positions `rows` among the candidates `ids`."""
    return Query(ids[rows.cpu().numpy()], scores)


def highest(ids: Ids, scores: Tensor, k: int) -> Query:
    rows = torch.argsort(scores, descending=True, stable=True)[:k]
    return picked(ids, rows, scores[rows])
