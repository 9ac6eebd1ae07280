"""What to ask next so that the bound is met at least cost. A poor forecast only costs labels."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.random import Generator

from deepal.records import Ids
from deepal.selection.finish.tally import ErrorTally

PILOT = 40  # This many labels, from all along the ranking, calibrate the model's confidence.
EARLY_SAMPLE_FACTOR = 1.6  # Sample while this multiple of the planned errors is still left.
MIN_QUERY, USUAL_MAX_QUERY = 10, 500
POINTS = 128  # Cuts of the ranking to try, on a linear and again on a logarithmic scale.
PRIOR_MEAN, PRIOR_PRECISION = (0.0, 1.0, 0.75), (0.5, 6.0, 6.0)  # For the calibration's weights.
# Plan for this many standard deviations more errors in a sample, since a failed one is costly.
PLANNING_MARGIN_SD = 0.5


@dataclass(frozen=True)
class LabellingPlan:
    """How many of the most doubtful items to label, and the size of a sample of the rest."""

    doubtful: int
    sample: int = 0

    @property
    def cost(self) -> int:
        return self.doubtful + self.sample


@dataclass(frozen=True)
class NextBatch:
    kind: Literal["doubtful", "sample"]
    ranks: Ids


@dataclass(frozen=True)
class Forecast:
    """doubts: [N], by rank, the model's own probability of being wrong.

    trained: the ranks that it was trained on, whose answers say nothing about its calibration.
    error: the allowed share of wrong labels. risk: the chance that the next sample may mislead.
    """

    tally: ErrorTally
    doubts: np.ndarray
    trained: Collection[int]
    error: float
    risk: float

    @property
    def cost(self) -> int:
        """How many more labels it should take."""
        most = len(self.tally.open) - self.tally.allowed(self.error)
        return min(self.plan.cost + PILOT * self._needs_pilot, max(most, 0))

    @cached_property
    def plan(self) -> LabellingPlan:
        """Go on with the samples so far, unless drawing a new one is clearly cheaper."""
        cuts, left, allowed = self._cuts, self._errors_left(), self.tally.allowed(self.error)
        to_find = self.tally.bound - allowed
        if to_find <= 0:
            return LabellingPlan(0)
        without_sample = min(np.interp(to_find, left[0] - left, cuts), cuts[-1] - allowed)
        sampling = _cheapest(cuts, left, allowed, self.risk)
        return (
            sampling
            if 1.1 * sampling.cost < without_sample
            else LabellingPlan(ceil(without_sample))
        )

    def step(self, rng: Generator) -> NextBatch:
        plan, ranks, cuts = self.plan, self.tally.open, self._cuts
        if self._needs_pilot:
            mass = _integral(np.sqrt(self._doubts_at_cuts + 1e-4), cuts)
            places = np.interp((np.arange(PILOT) + 0.5) / PILOT, mass / mass[-1], cuts)
            return NextBatch("doubtful", ranks[np.unique(places.astype(int))])
        due = plan.doubtful
        if plan.sample:
            left = self._errors_left()
            due = ceil(np.interp(-EARLY_SAMPLE_FACTOR * np.interp(due, cuts, left), -left, cuts))
            if due < max(MIN_QUERY, plan.sample / 10):
                return NextBatch(
                    "sample", ranks[rng.choice(len(ranks), plan.sample, replace=False)]
                )
        count = max(MIN_QUERY, min(ceil(0.6 * due), max(USUAL_MAX_QUERY, due // 5)))
        return NextBatch(
            "doubtful", ranks[: min(count, len(ranks) - self.tally.allowed(self.error))]
        )

    def after_training(self) -> tuple[int, int]:
        """The best number of further training labels, and the whole cost with them.

        It supposes that errors fall with the square root of the labels trained on.
        """
        cuts, allowed = self._cuts, self.tally.allowed(self.error)
        costs, had = {0: self.cost}, max(len(self.trained), 10)
        for more in (had // 2, had, 2 * had, 4 * had, 8 * had):
            if 2 * more < cuts[-1]:
                left = self._errors_left() * (had / (had + more)) ** 0.5
                costs[more] = more + PILOT + _cheapest(cuts, left, allowed, self.risk).cost
        return min(costs.items(), key=lambda pair: pair[1])

    def chances(self, doubts: np.ndarray) -> np.ndarray:
        """Return the probabilities of an error, calibrated on the answers so far."""
        return _sigmoid(_features(doubts) @ self._calibration)

    @property
    def _needs_pilot(self) -> bool:
        return len(self._informative_ranks) < PILOT / 2 and self.tally.bound > (
            self.tally.allowed(self.error) + 3 * PILOT
        )

    @cached_property
    def _informative_ranks(self) -> list[int]:
        return [rank for rank in self.tally.wrong if rank not in self.trained]

    @cached_property
    def _calibration(self) -> np.ndarray:
        """The weights of a logistic regression, whose prior nearly keeps the model's doubts."""
        x = _features(self.doubts[self._informative_ranks])
        y = np.array([self.tally.wrong[rank] for rank in self._informative_ranks])
        prior, precision = np.array(PRIOR_MEAN), np.array(PRIOR_PRECISION)

        def loss(weights: np.ndarray) -> float:
            log_loss = np.logaddexp(0, np.where(y, -1, 1) * (x @ weights)).sum()
            return log_loss + precision @ (weights - prior) ** 2 / 2

        weights = prior
        for _ in range(20):  # Newton's steps, shortened where they would overshoot
            p = _sigmoid(x @ weights)
            curvature = (x.T * p * (1 - p)) @ x + np.diag(precision)
            step = np.linalg.solve(curvature, x.T @ (p - y) + precision * (weights - prior))
            if np.abs(step).max() < 0.01:
                break
            weights = min((weights - share * step for share in (1, 0.3, 0.05, 0.002)), key=loss)
        return weights

    @cached_property
    def _cuts(self) -> Ids:
        """Places among the open items, from none to all, and closer together near the top."""
        count = len(self.tally.open)
        places = np.r_[np.linspace(0, count, POINTS), np.geomspace(1, max(count, 1), POINTS)]
        return np.unique(places.round().astype(np.int64))

    @cached_property
    def _doubts_at_cuts(self) -> np.ndarray:
        ranks = self.tally.open
        return self.doubts[ranks[np.minimum(self._cuts, len(ranks) - 1)]]

    def _errors_left(self) -> np.ndarray:
        """Return the expected number of errors below each cut."""
        if not len(self.tally.open):
            return np.zeros(len(self._cuts))
        above = _integral(self.chances(self._doubts_at_cuts), self._cuts)
        return above[-1] - above


def _cheapest(cuts: Ids, left: np.ndarray, allowed: int, risk: float) -> LabellingPlan:
    """The cut and the sample whose bound should just fit. This approximates `most_errors`."""
    rest, z = np.maximum(cuts[-1] - cuts, 1)[:, None], -NormalDist().inv_cdf(risk)
    sizes = np.unique(np.geomspace(5, max(cuts[-1], 5), 64).astype(int))
    seen = sizes * left[:, None] / rest
    seen += PLANNING_MARGIN_SD * np.sqrt(seen)
    margin = z * np.sqrt(seen + 1) + 1 + (z**2 - 1) / 3
    margin *= np.sqrt(np.maximum(1 - sizes / rest, 0))
    fits = (sizes < rest) & ((seen + margin) * rest / sizes - seen <= allowed)
    if not fits.any():
        return LabellingPlan(int(cuts[-1]))
    cut, size = np.unravel_index(np.where(fits, cuts[:, None] + sizes, np.inf).argmin(), fits.shape)
    return LabellingPlan(int(cuts[cut]), int(sizes[size]))


def _features(doubts: np.ndarray) -> np.ndarray:
    """Return [n, 3]. The surest guesses get their own slope, as they are often overconfident."""
    chances = np.clip(doubts.astype(float), 1e-6, 0.999)
    odds = np.log(chances / (1 - chances))
    return np.stack([np.ones_like(odds), np.maximum(odds, -2), np.minimum(odds + 2, 0)], 1)


def _integral(values: np.ndarray, places: Ids) -> np.ndarray:
    return np.r_[0, np.cumsum((values[1:] + values[:-1]) / 2 * np.diff(places))]


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -odds))
