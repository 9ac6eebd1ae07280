"""Whether to buy the item that has just arrived."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import ClassVar

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.errors import UserError
from deepal.kernels import SCORES
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Ids
from deepal.strategies.base import ANY_TASK
from deepal.strategies.committee import CommitteeSettings
from deepal.strategies.uncertainty import DISAGREEMENTS
from deepal.streaming.position import MOST_CREDIT, StreamPosition

Scorer = Callable[[Ids], Tensor]
LONGEST_WINDOW = 5000


class Rule(ABC):
    supported_tasks: tuple[str, ...] = ANY_TASK
    weighted = False
    """Whether a label counts in the loss by the inverse of the chance that it was bought with."""

    @abstractmethod
    def scorer(self, pool: Pool, rng: Generator) -> Scorer:
        """Scores arrivals with the model of this round."""

    @abstractmethod
    def chance(self, score: float, place: StreamPosition, rate: float) -> float:
        """The probability of buying the item, where the rate allows a label."""

    def check(self, network: Network) -> None:  # noqa: B027 (most rules suit any model)
        """Refuse a model that this rule cannot work with, before anything is trained."""


@dataclass
class Random(Rule):
    """The baseline, and every rule's stand-in until there are `loop.initial` labels."""

    def scorer(self, pool: Pool, rng: Generator) -> Scorer:
        return lambda ids: torch.zeros(len(ids))

    def chance(self, score: float, place: StreamPosition, rate: float) -> float:
        return _paced(place, rate)


@dataclass(kw_only=True)
class _Scored(CommitteeSettings, Rule):
    group: ClassVar[str] = "rule"
    score: str

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("rule.score", self.score, SCORES)
        if self.score in DISAGREEMENTS:
            self.require_several()

    def scorer(self, pool: Pool, rng: Generator) -> Scorer:
        committee = self.convene(pool, rng)
        return lambda ids: pool.scores(ids, self.score, committee)


@dataclass(kw_only=True)
class Threshold(_Scored):
    """Buy what scores above `threshold`. On vote entropy and at 0, that is the region where a
    committee disagrees (Seung et al., 1992; Cohn et al., 1994).
    """

    threshold: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("rule.threshold", self.threshold)

    def chance(self, score: float, place: StreamPosition, rate: float) -> float:
        return float(score > self.threshold + 1e-6)  # A unanimous vote may round to above 0.


@dataclass(kw_only=True)
class Adaptive(_Scored):
    """Buy the highest share of the recent scores, after Kottke et al., 2015.

    The window lets the threshold follow the scores. The share rises with unspent credit, so the
    rate holds however they drift.
    """

    def chance(self, score: float, place: StreamPosition, rate: float) -> float:
        recent = place.recent
        recent.append(score)
        del recent[: -min(ceil(MOST_CREDIT / rate), LONGEST_WINDOW)]
        above, level = sum(other > score for other in recent), recent.count(score)
        # Scores that tie share what is left of the quota.
        return min(max((_paced(place, rate) * len(recent) - above) / level, 0.0), 1.0)


@dataclass(kw_only=True)
class Iwal(CommitteeSettings, Rule):
    """Importance-weighted active learning (Beygelzimer et al., 2009): buy with a chance that grows
    with how far the members' losses can differ. The weights undo the bias of that choice.
    """

    group: ClassVar[str] = "rule"
    supported_tasks = ("single label",)
    weighted = True
    floor: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_several()
        checks.number("rule.floor", self.floor, most=1)
        if not self.floor:
            raise UserError("rule.floor is 0, which leaves the weights unbounded. Raise it.")

    def scorer(self, pool: Pool, rng: Generator) -> Scorer:
        committee = self.convene(pool, rng)
        return lambda ids: loss_spread(pool.samples(ids, committee))

    def chance(self, score: float, place: StreamPosition, rate: float) -> float:
        return self.floor + (1 - self.floor) * score


def loss_spread(logits: Tensor) -> Tensor:
    """[T, n, C] to [n]: the largest gap in the loss 1 − p(y), over all members and all labels y."""
    least, most = logits.softmax(2).aminmax(dim=0)
    return (most - least).amax(1)


def _paced(place: StreamPosition, rate: float) -> float:
    """The share of arrivals to buy: the rate at the usual credit, and all when it is full."""
    if place.credit > MOST_CREDIT - rate or rate == 1:
        return 1.0
    # A reserve lets a rule wait for good items. It is built up slowly, so the start is not delayed.
    usual = min(MOST_CREDIT / 2, 1 + rate * place.seen / 20)
    return min(1.0, rate * place.credit / usual)
