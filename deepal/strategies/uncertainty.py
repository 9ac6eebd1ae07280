"""The items that one model is least sure of, or that a committee disagrees on most.

Least confidence: Lewis and Gale, 1994. Margin: Scheffer et al., 2001.
Vote entropy: Dagan and Engelson, 1995. KL to consensus: McCallum and Nigam, 1998,
which is also BALD (Houlsby et al., 2011).
"""

from dataclasses import dataclass

from numpy.random import Generator

from deepal import checks, committees
from deepal.kernels import SCORES
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.base import Strategy

DISAGREEMENTS = ("vote_entropy", "kl_consensus")


@dataclass
class Uncertainty(Strategy):
    """The k highest scores. With more than one member, the committee is MC dropout."""

    score: str
    members: int = 1

    def __post_init__(self) -> None:
        checks.choice("strategy.score", self.score, SCORES)
        checks.whole("strategy.members", self.members, 2 if self.score in DISAGREEMENTS else 1)

    def check(self, network: Network) -> None:
        if self.members > 1:
            committees.require_dropout(network)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        committee = pool.committee(self.members, rng) if self.members > 1 else None
        return pool.top(k, self.score, committee)
