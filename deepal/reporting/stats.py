"""The statistics of a report, as pure functions. A sample has one value for each seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtrc, entr, stdtrit
from scipy.stats import wilcoxon

Floats = NDArray[np.float64]

CONFIDENCE = 0.95
# Two seeds often agree by chance, and their interval then has no width.
FEWEST_SEEDS = 3
# Accuracies that differ by less than this differ by rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """The mean of `n` values, with its Student t interval. Equal values give no interval."""

    n: int
    mean: float
    low: float | None
    high: float | None

    @property
    def sign(self) -> int:
        """1 or −1 where the mean is clearly above or below zero. 0 where the seeds cannot tell."""
        if self.n < FEWEST_SEEDS or self.low is None or self.high is None:
            return 0
        return (self.low > ROUNDING) - (self.high < -ROUNDING)


@dataclass(frozen=True, eq=False)
class Curve:
    """Accuracy against labels, with straight lines between the rounds. labels: [R], rising."""

    labels: Floats
    accuracy: Floats

    def at(self, labels: ArrayLike) -> Floats:
        return np.interp(np.asarray(labels, float), self.labels, self.accuracy)


def half_width(samples: Floats) -> Floats:
    """Return half the width of the mean's Student t interval. samples: [n, ...], n ≥ 2."""
    n = len(samples)
    return stdtrit(n - 1, (1 + CONFIDENCE) / 2) * samples.std(axis=0, ddof=1) / np.sqrt(n)


def estimate(values: ArrayLike) -> Estimate | None:
    sample = np.asarray(values, float)
    if not len(sample):
        return None
    mean = float(sample.mean())
    if np.ptp(sample) <= ROUNDING:
        return Estimate(len(sample), mean, None, None)
    margin = float(half_width(sample))
    return Estimate(len(sample), mean, mean - margin, mean + margin)


def estimate_share(values: ArrayLike) -> Estimate | None:
    """For values from 0 to 1, whose mean cannot lie outside that.

    >>> estimate_share([0.9, 1.0, 1.0]).high
    1.0
    """
    found = estimate(values)
    if found is None or found.low is None or found.high is None:
        return found
    return replace(found, low=max(found.low, 0.0), high=min(found.high, 1.0))


def differences(ours: Mapping[int, float], theirs: Mapping[int, float]) -> Floats:
    """Ours minus theirs, for each seed that both have.

    >>> differences({0: 5.0, 1: 7.0}, {1: 4.0, 2: 9.0}).tolist()
    [3.0]
    """
    return np.array([ours[seed] - theirs[seed] for seed in sorted(ours.keys() & theirs.keys())])


def shared_grid(curves: Sequence[Curve]) -> Floats:
    """The curves' label counts, within the range that all of them cover. It may be empty."""
    if not curves:
        return np.empty(0)
    first, last = max(c.labels[0] for c in curves), min(c.labels[-1] for c in curves)
    counts = np.unique(np.concatenate([curve.labels for curve in curves]))
    return counts[(first <= counts) & (counts <= last)]


def mean_curve(curves: Sequence[Curve]) -> Curve | None:
    grid = shared_grid(curves)
    return Curve(grid, np.mean([c.at(grid) for c in curves], axis=0)) if len(grid) else None


def area(curve: Curve, first: float, last: float) -> float:
    """The area under the curve over its width: the mean accuracy from `first` to `last` labels."""
    if first == last:
        return float(curve.at(first))
    grid = np.unique(np.clip(curve.labels, first, last))
    return float(np.trapezoid(curve.at(grid), grid) / (last - first))


def labels_needed(curve: Curve, target: float) -> float | None:
    """Where the curve first reaches `target`, if it does.

    >>> labels_needed(Curve(np.array([20.0, 40.0]), np.array([0.5, 1.0])), 0.75)
    30.0
    """
    reached = np.flatnonzero(curve.accuracy >= target - ROUNDING)
    if not len(reached):
        return None
    step = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return float(np.interp(target, curve.accuracy[step], curve.labels[step]))


def friedman(ranks: Floats) -> float:
    """The p of Friedman's test that all groups rank alike, with ties. ranks: [blocks, groups]."""
    centred, freedom = ranks - (ranks.shape[1] + 1) / 2, ranks.shape[1] - 1
    if not (spread := np.square(centred).sum()):
        return 1.0
    return float(chdtrc(freedom, freedom * np.square(centred.sum(0)).sum() / spread))


def signed_rank(differences: Floats) -> float:
    """The two-sided p of Wilcoxon's test."""
    return float(wilcoxon(differences).pvalue) if differences.any() else 1.0


def holm(p: Sequence[float]) -> Floats:
    """Each p, corrected for there being so many.

    >>> holm([0.04, 0.01, 0.03]).round(2).tolist()
    [0.06, 0.03, 0.06]
    """
    order = np.argsort(p)
    scaled = np.sort(p) * np.arange(len(p), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[order.argsort()]


def balance(counts: Floats) -> float:
    """The entropy of the classes' shares, scaled so that 1 is even and 0 is one class only."""
    return float(entr(counts / counts.sum()).sum() / np.log(len(counts)))
