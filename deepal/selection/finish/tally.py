"""How many of a fixed model's labels can still be wrong. NumPy and SciPy only.

A uniform sample bounds the model's errors among all the items that it was drawn from. Each error
that a person finds among those is then one fewer. So one sample serves every cut of the ranking,
every look and every error rate at once. The idea of a bound from a sample, and a cut by
confidence, is that of PAC labels (Candès, Ilyas and Zrnic, 2025).

The sample grows until it suffices. A count of errors is refuted once the answers are 1 / risk
times as likely under a forecast, made before the draw, as under that count. For the true count
that ratio is a martingale, so by Ville's inequality it ever gets there with at most that risk.
"""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import takewhile
from math import floor, log
from typing import Any

from deepal.pool.remaining import Remaining

RISK = 0.05
PRIOR_ERRORS = 8  # A forecast is a beta distribution, as sure as if it had seen so many errors.


def risk_of(number: int) -> float:
    """Return the chance that a run's n-th sample misleads. These sum to at most `RISK`.

    >>> [round(risk_of(number), 4) for number in range(4)]
    [0.045, 0.0025, 0.0013, 0.0006]
    """
    return RISK * (0.1 / 2**number if number else 0.9)


def risk_of_each(risk: float, recalled: int) -> float:
    """A sample bounds the errors, and the misses and false alarms of each recalled class."""
    return risk / (1 + 2 * recalled)


def evidence(population: Any, errors: Any, drawn: Any, wrong: Any, rate: Any) -> Any:
    """The log of how much likelier a sample is under the forecast `rate` than under `errors`.

    The first is beta-binomial, and the second hypergeometric. Arguments may be arrays of reals.
    """
    from scipy.special import betaln, gammaln

    def log_falling(start: Any, count: Any) -> Any:
        return gammaln(start + 1) - gammaln(start - count + 1)

    a, b, right = PRIOR_ERRORS, PRIOR_ERRORS * (1 - rate) / rate, drawn - wrong
    ways = log_falling(errors, wrong) + log_falling(population - errors, right)
    return betaln(a + wrong, b + right) - betaln(a, b) - ways + log_falling(population, drawn)


@lru_cache(64)
def most_errors(population: int, drawn: int, wrong: int, risk: float, rate: float | None) -> int:
    """Return the exact upper bound on a population's errors, from a sample's `wrong` ones.

    rate: the forecast for a sample that may grow, or None for one of a fixed size.

    >>> most_errors(10_000, 100, 0, 0.05, None), most_errors(100, 100, 7, 0.05, 0.01)
    (293, 7)
    """
    from scipy.stats import hypergeom

    def is_refuted(errors: int) -> bool:
        if rate is None:
            return hypergeom.cdf(wrong, population, errors, drawn) <= risk
        return evidence(population, errors, drawn, wrong, rate) >= -log(risk)

    most = population - drawn + wrong
    likeliest = min(wrong * (population + 1) // max(drawn, 1), most)
    return bisect_left(range(most + 1), True, lo=likeliest + 1, key=is_refuted) - 1


@dataclass(frozen=True)
class Sample:
    """ranks: drawn uniformly, in this order, from all but `outside`, which were already closed.

    rate: the share of errors that was forecast. Without one, the sample cannot grow.
    recalled: the same for the misses of each class whose recall it bounds. They share its risk.
    """

    ranks: Sequence[int]
    outside: Collection[int]
    risk: float
    rate: float | None = None
    recalled: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ErrorTally:
    """Items are identified by rank, from 0, the most doubtful, to `total` − 1.

    wrong: for each answered item, whether the answer differs from the guess. A skip differs.
    unlabelled: those that will get no label at all: skipped, or left out.
    """

    total: int
    wrong: dict[int, bool]
    unlabelled: set[int]
    samples: Sequence[Sample]

    @cached_property
    def closed(self) -> set[int]:
        return self.wrong.keys() | self.unlabelled

    @cached_property
    def open(self) -> Remaining:
        """The unanswered ranks, which the model would label."""
        return Remaining(self.total, [*self.closed])

    @property
    def labelled(self) -> int:
        return self.total - len(self.unlabelled)

    def allowed(self, error: float) -> int:
        return floor(error * self.labelled + 1e-9)

    @cached_property
    def bound(self) -> int:
        """The most open items that the model has wrong, unless a sample misleads."""
        return min([len(self.open), *map(self._bound_by, self.answered_samples)])

    @cached_property
    def answered_samples(self) -> list[Sample]:
        """Each up to its first item without an answer. One of a fixed size counts only whole."""
        parts = ((s, [*takewhile(self.closed.__contains__, s.ranks)]) for s in self.samples)
        return [
            replace(sample, ranks=ranks)
            for sample, ranks in parts
            if ranks and (sample.rate or len(ranks) == len(sample.ranks))
        ]

    def errors_in(self, sample: Sample) -> int:
        """Count the sample's errors. An item that was left out after the draw counts as one."""
        return sum(self.wrong.get(rank, True) for rank in sample.ranks)

    def found_since(self, sample: Sample) -> int:
        """The errors that are known among those that it was drawn from, its own too."""
        counted = {*sample.outside, *sample.ranks}
        others = sum(wrong for rank, wrong in self.wrong.items() if rank not in counted)
        return self.errors_in(sample) + others

    def _bound_by(self, sample: Sample) -> int:
        population, seen = self.total - len(sample.outside), self.errors_in(sample)
        risk = risk_of_each(sample.risk, len(sample.recalled))
        most = most_errors(population, len(sample.ranks), seen, risk, sample.rate)
        undone = len({*sample.outside} - self.closed)  # The sample says nothing about these.
        return max(most - self.found_since(sample), 0) + undone
