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

PILOT = 40  # labels from all along the ranking, which show what the model's doubt is worth
EARLY = 1.6  # The sample is drawn while so many times the planned errors are left.
LEAST, USUAL_MOST = 10, 500  # in one query
POINTS = 128
PRIOR, PRIOR_PRECISION = (0.0, 1.0, 0.75), (0.5, 6.0, 6.0)  # of the weights of `_terms`
# Standard deviations of a sample's errors to plan for, as a miss is costly.
PLANNING_MARGIN_SD = 0.5


@dataclass(frozen=True)
class LabellingPlan:
    """So many of the most doubtful, and a sample of the rest."""

    doubtful: int
    sample: int = 0

    @property
    def cost(self) -> int:
        return self.doubtful + self.sample


@dataclass(frozen=True)
class Step:
    kind: Literal["doubtful", "sample"]
    ranks: Ids


@dataclass(frozen=True)
class Forecast:
    """doubts: [N], by rank: the model's own chance of being wrong.

    trained: ranks that it learnt from, and whose answers so say nothing of its doubt.
    risk: that of the next sample.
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
        """With the samples that there are, unless a new one is clearly cheaper."""
        cuts, left, allowed = self._cuts, self._errors_left(), self.tally.allowed(self.error)
        to_find = self.tally.bound - allowed
        if to_find <= 0:
            return LabellingPlan(0)
        going_on = min(np.interp(to_find, left[0] - left, cuts), cuts[-1] - allowed)
        sampling = _cheapest(cuts, left, allowed, self.risk)
        return sampling if 1.1 * sampling.cost < going_on else LabellingPlan(ceil(going_on))

    def step(self, rng: Generator) -> Step:
        plan, ranks, cuts = self.plan, self.tally.open, self._cuts
        if self._needs_pilot:
            mass = _integral(np.sqrt(self._doubts_at_cuts + 1e-4), cuts)
            places = np.interp((np.arange(PILOT) + 0.5) / PILOT, mass / mass[-1], cuts)
            return Step("doubtful", ranks[np.unique(places.astype(int))])
        due = plan.doubtful
        if plan.sample:
            left = self._errors_left()
            due = ceil(np.interp(-EARLY * np.interp(due, cuts, left), -left, cuts))
            if due < max(LEAST, plan.sample / 10):
                return Step("sample", ranks[rng.choice(len(ranks), plan.sample, replace=False)])
        count = max(LEAST, min(ceil(0.6 * due), max(USUAL_MOST, due // 5)))
        return Step("doubtful", ranks[: min(count, len(ranks) - self.tally.allowed(self.error))])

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
        """Of an error, as the answers so far correct the model's own."""
        return _sigmoid(_terms(doubts) @ self._correction)

    @property
    def _needs_pilot(self) -> bool:
        return len(self._evidence) < PILOT / 2 and self.tally.bound > (
            self.tally.allowed(self.error) + 3 * PILOT
        )

    @cached_property
    def _evidence(self) -> list[int]:
        return [rank for rank in self.tally.wrong if rank not in self.trained]

    @cached_property
    def _correction(self) -> np.ndarray:
        """Logistic regression, whose prior takes the model nearly at its word."""
        x = _terms(self.doubts[self._evidence])
        y = np.array([self.tally.wrong[rank] for rank in self._evidence])
        prior, firmness = np.array(PRIOR), np.array(PRIOR_PRECISION)

        def loss(weights: np.ndarray) -> float:
            misfit = np.logaddexp(0, np.where(y, -1, 1) * (x @ weights)).sum()
            return misfit + firmness @ (weights - prior) ** 2 / 2

        weights = prior
        for _ in range(20):  # Newton's steps, shortened where they would overshoot
            p = _sigmoid(x @ weights)
            curvature = (x.T * p * (1 - p)) @ x + np.diag(firmness)
            step = np.linalg.solve(curvature, x.T @ (p - y) + firmness * (weights - prior))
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
        """Below each cut."""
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


def _terms(doubts: np.ndarray) -> np.ndarray:
    """[n, 3]. The surest guesses get a slope of their own, since that is where models boast."""
    chances = np.clip(doubts.astype(float), 1e-6, 0.999)
    odds = np.log(chances / (1 - chances))
    return np.stack([np.ones_like(odds), np.maximum(odds, -2), np.minimum(odds + 2, 0)], 1)


def _integral(values: np.ndarray, places: Ids) -> np.ndarray:
    return np.r_[0, np.cumsum((values[1:] + values[:-1]) / 2 * np.diff(places))]


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -odds))
