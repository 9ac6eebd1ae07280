"""Learners that narrow a finite class by asking an oracle for labels.

Points are drawn by `weights`, uniformly by default. A learner stops once its hypothesis is
within `epsilon` of the best in error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from deepal.config import checks
from deepal.theory.bounds import hoeffding_exponent
from deepal.theory.disagreement import disputed
from deepal.theory.inputs import (
    Floats,
    Ints,
    Oracle,
    as_class,
    as_distribution,
    as_rng,
    ask,
    fraction,
)

FIRST_SAMPLE = 64


@dataclass(frozen=True, eq=False)
class Learned:
    """The row chosen, all rows not ruled out, and how many labels it took."""

    hypothesis: int
    survivors: Ints
    labels: int


def binary_search(count: int, oracle: Oracle, epsilon: float = 0.0) -> Learned:
    """Find a row of `thresholds(count)` from noiseless labels. The matrix is never built.

    count: how many thresholds there are. oracle, epsilon: as for `cal`.

    >>> binary_search(16, lambda point: point >= 11)
    Learned(hypothesis=11, survivors=array([11]), labels=4)
    """
    checks.whole("count", count, least=2)
    checks.number("epsilon", epsilon, below=1)
    low, high, labels = 0, count - 1, 0
    while high - low > epsilon * (count - 1):
        middle = (low + high) // 2
        low, high = (low, middle) if ask(oracle, middle) else (middle + 1, high)
        labels += 1
    return Learned((low + high) // 2, np.arange(low, high + 1), labels)


def cal(
    matrix: ArrayLike,
    oracle: Oracle,
    epsilon: float = 0.0,
    *,
    weights: ArrayLike | None = None,
    seed: int = 0,
) -> Learned:
    """Label only the draws on which the version space disagrees (Cohn, Atlas and Ladner, 1994).

    It believes every label, so a single wrong one loses the target for good.

    matrix: [hypotheses, points], of booleans. oracle: from a point to its label.
    epsilon: the error to reach. weights: each point's chance. seed: of the draws.
    """
    return _eliminate(matrix, oracle, epsilon, weights, seed, selective=True)


def passive(
    matrix: ArrayLike,
    oracle: Oracle,
    epsilon: float = 0.0,
    *,
    weights: ArrayLike | None = None,
    seed: int = 0,
) -> Learned:
    """The baseline for `cal`: it learns and stops in the same way, but labels every draw.

    matrix, oracle, epsilon, weights, seed: as for `cal`.
    """
    return _eliminate(matrix, oracle, epsilon, weights, seed, selective=False)


def a_squared(
    matrix: ArrayLike,
    oracle: Oracle,
    epsilon: float,
    delta: float = 0.05,
    *,
    budget: int | None = None,
    weights: ArrayLike | None = None,
    seed: int = 0,
) -> Learned:
    """Drop a row only once it is surely worse than another (Balcan, Beygelzimer, Langford, 2006).

    Under any noise, the best row survives with probability 1 − `delta`. Each round labels a new
    sample from the region of disagreement. A `budget` of labels can end it short of epsilon.

    matrix, oracle, epsilon, weights, seed: as for `cal`.
    """
    hypotheses, rng = as_class(matrix), as_rng(seed)
    mass = as_distribution(weights, hypotheses.shape[1])
    fraction("epsilon", epsilon)
    fraction("delta", delta)
    checks.whole("budget", budget, optional=True)
    exponent = hoeffding_exponent(epsilon, delta, len(hypotheses))
    alive, region = np.arange(len(hypotheses)), mass * disputed(hypotheses)
    best, labels, sample = 0, 0, FIRST_SAMPLE
    while (before := region.sum()) > epsilon and (room := (budget or inf) - labels):
        points = rng.choice(len(mass), int(min(sample, room)), p=region / before)
        signs = [1 - 2 * ask(oracle, point) for point in points]
        labels += len(points)
        # Up to a constant, a row's mistakes are the negatives less the positives that it covers.
        errors = hypotheses[alive] @ np.bincount(points, signs, len(mass)) / len(points)
        slack = sqrt(exponent / (2 * len(points)))
        best, alive = int(alive[errors.argmin()]), alive[errors <= errors.min() + 2 * slack]
        if 2 * slack * before <= epsilon:
            break
        region = mass * disputed(hypotheses[alive])
        if region.sum() > before / 2:
            sample *= 2
    return Learned(best, alive, labels)


def _eliminate(
    matrix: ArrayLike,
    oracle: Oracle,
    epsilon: float,
    weights: ArrayLike | None,
    seed: int,
    *,
    selective: bool,
) -> Learned:
    hypotheses, rng = as_class(matrix), as_rng(seed)
    mass = as_distribution(weights, hypotheses.shape[1])
    checks.number("epsilon", epsilon, below=1)
    alive, labels = np.arange(len(hypotheses)), 0
    while (region := mass * disputed(hypotheses[alive])).sum() > epsilon:
        # To skip the draws outside the region is to draw from the region.
        for point in _draws(region if selective else mass, rng):
            label, labels = ask(oracle, point), labels + 1
            if region[point]:
                alive = alive[hypotheses[alive, point] == label]
                break
    return Learned(int(alive[0]), alive, labels)


def _draws(mass: Floats, rng: Generator) -> Iterator[int]:
    while True:
        yield from rng.choice(len(mass), 256, p=mass / mass.sum()).tolist()
