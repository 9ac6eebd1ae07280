"""How many of a fixed model's labels can still be wrong. NumPy and SciPy only.

A uniform sample bounds the model's errors among all the items that it was drawn from. Each error
that a person finds among those is then one fewer. So one sample serves every cut of the ranking,
every look and every error rate at once. The idea of a bound from a sample, and a cut by
confidence, is that of PAC labels (Candès, Ilyas and Zrnic, 2025).
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import floor

from deepal.pool.remaining import Remaining

RISK = 0.05


def risk_of(number: int) -> float:
    """Return the chance that a run's n-th sample misleads. These sum to at most `RISK`.

    >>> [round(risk_of(number), 4) for number in range(4)]
    [0.045, 0.0025, 0.0013, 0.0006]
    """
    return RISK * (0.1 / 2**number if number else 0.9)


@lru_cache(64)
def most_errors(population: int, drawn: int, wrong: int, risk: float) -> int:
    """Return the exact upper bound on a population's errors, from a sample's `wrong` ones.

    >>> most_errors(10_000, 100, 0, 0.05), most_errors(100, 100, 7, 0.05)
    (293, 7)
    """
    from scipy.stats import hypergeom

    def is_refuted(errors: int) -> bool:
        return hypergeom.cdf(wrong, population, errors, drawn) <= risk

    return bisect_left(range(population - drawn + wrong + 1), True, lo=wrong, key=is_refuted) - 1


@dataclass(frozen=True)
class Sample:
    """ranks: drawn uniformly from all but `outside`, the ranks that were already closed."""

    ranks: Sequence[int]
    outside: Collection[int]
    risk: float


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

    @property
    def answered_samples(self) -> list[Sample]:
        return [sample for sample in self.samples if self.closed.issuperset(sample.ranks)]

    def errors_in(self, sample: Sample) -> int:
        """Count the sample's errors. An item that was left out after the draw counts as one."""
        return sum(self.wrong.get(rank, True) for rank in sample.ranks)

    def _bound_by(self, sample: Sample) -> int:
        outside, seen = set(sample.outside), self.errors_in(sample)
        most = most_errors(self.total - len(outside), len(sample.ranks), seen, sample.risk)
        counted = outside.union(sample.ranks)
        found = seen + sum(wrong for rank, wrong in self.wrong.items() if rank not in counted)
        undone = len(outside - self.closed)  # The sample says nothing about these.
        return max(most - found, 0) + undone
