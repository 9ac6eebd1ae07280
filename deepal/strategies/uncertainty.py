"""The items that one model is least sure of, or that a committee disagrees on most.

Least confidence: Lewis and Gale, 1994. Margin: Scheffer et al., 2001.
Vote entropy: Dagan and Engelson, 1995. KL to consensus: McCallum and Nigam, 1998,
which is also BALD (Houlsby et al., 2011).
"""

from dataclasses import dataclass

from numpy.random import Generator

from deepal.config import checks
from deepal.kernels import SCORES
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.base import ANY_TASK, Strategy
from deepal.strategies.committee import CommitteeSettings

DISAGREEMENTS = ("vote_entropy", "kl_consensus")


@dataclass(kw_only=True)
class Uncertainty(CommitteeSettings, Strategy):
    """The k highest scores. With a `power`, k draws in proportion to score ** power instead,
    which spreads a batch out at no extra cost (Kirsch et al., 2023).
    """

    supported_tasks = ANY_TASK
    score: str
    power: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("strategy.score", self.score, SCORES)
        checks.number("strategy.power", self.power, below=20, optional=True)
        if self.score in DISAGREEMENTS:
            self.require_several()

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        committee = self.convene(pool, rng)
        if self.power is None:
            return pool.top(k, self.score, committee)
        return pool.draw(k, self.score, rng, committee, power=self.power)
