"""What to ask next so that the bounds are met at least cost. A poor forecast only costs labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, log

import numpy as np
from numpy.random import Generator

from deepal.pool.remaining import Remaining
from deepal.records import Ids
from deepal.selection.finish.recall import RecallTally
from deepal.selection.finish.tally import ErrorTally, Sample, evidence, risk_of_each

PILOT = 40  # A first batch of so many checks the model's confidence before it is fixed.
MIN_QUERY, USUAL_MAX_QUERY = 10, 500
SHARE_ASKED, SHARE_DRAWN = 1 / 2, 1 / 3  # Of what is planned. The answers then correct the plan.
POINTS = 32  # Cuts of the ranking to try, on a linear and again on a logarithmic scale.
PRIOR_MEAN, PRIOR_PRECISION = (0.0, 1.0, 0.75), (0.5, 20.0, 20.0)  # For the calibration's weights.
LEARNING_EXPONENT = 0.5  # The errors that are left fall with this power of the labels.
EXPECTED_SHARE = 0.3  # Of the errors allowed. A sample is quickest if about so many are left.
GROWTH = 0.15  # While the model learns, a batch adds about this share to its labels.
PLANNED_PRECISION = 0.8  # The share of a class's guesses that a sample is expected to prove.
PRIOR_MISSES = 5  # A class has its share of the pool among so many imagined errors.


@dataclass(frozen=True)
class LabellingPlan:
    """How many of the most doubtful items to label, and how many more to draw at random."""

    doubtful: int
    sample: int = 0

    @property
    def cost(self) -> int:
        return self.doubtful + self.sample


@dataclass(frozen=True)
class Limit:
    """On the kind of error that `tally` counts, which makes up `share` of all errors.

    excess: by how many its bound is too high. allowed: how many may be left in the end.
    """

    tally: ErrorTally
    excess: int
    allowed: int
    share: float = 1.0

    def rate(self, population: int | np.ndarray) -> np.ndarray:
        """What a new sample forecasts. The model's own doubts proved a worse guide."""
        return np.minimum(EXPECTED_SHARE * (self.allowed + 1) / population, 0.5)


@dataclass(frozen=True)
class Forecast:
    """doubts: [N], by rank, the chance of a wrong guess, before it is calibrated.

    biased: the ranks whose answers would give a wrong idea of its calibration.
    error: the allowed share of wrong labels. risk: the chance that a new sample may mislead.
    learns: whether the model trains until a sample is drawn. scale: multiplies the errors expected.
    """

    tally: ErrorTally
    doubts: np.ndarray
    biased: Collection[int]
    error: float
    risk: float
    recalls: Sequence[RecallTally] = ()
    learns: bool = False
    scale: float = 1.0

    @property
    def is_met(self) -> bool:
        return not self._limits

    @property
    def cost(self) -> int:
        """How many more labels it should take."""
        return min(max(self.plan.cost, PILOT * self._needs_pilot), self._most_needed)

    @property
    def cost_range(self) -> tuple[int, int]:
        """The cost if the model errs half as often as expected, and twice as often."""
        costs = [self.cost, *(replace(self, scale=scale).cost for scale in (0.5, 2))]
        return min(costs), max(costs)

    @cached_property
    def plan(self) -> LabellingPlan:
        """The cut and the draws at which every bound should just fit."""
        if self.is_met:
            return LabellingPlan(0)
        cuts, count = self._cuts[:, None], len(self.tally.open)
        sizes = np.r_[0, np.unique(np.geomspace(5, max(count, 5), POINTS).astype(int))]
        fits = cuts + sizes <= count
        for limit in self._limits:
            fits &= self._fits(limit, np.minimum(sizes, count - cuts))
        costs = np.where(fits, cuts + sizes, np.inf)
        if costs.min() >= self._most_needed:
            return LabellingPlan(self._most_needed)
        cut, size = np.unravel_index(costs.argmin(), costs.shape)
        return LabellingPlan(int(self._cuts[cut]), int(sizes[size]))

    def doubtful(self) -> Ids:
        """The ranks to label next, or none if it is time to draw."""
        plan, is_pilot = self.plan, self._needs_pilot
        growth = max(ceil(GROWTH * len(self.tally.wrong)), 2 * MIN_QUERY)
        worth_a_batch = growth if self.learns else max(MIN_QUERY, plan.sample / 10)
        if plan.sample and plan.doubtful < worth_a_batch and not is_pilot:
            return self.tally.open[:0]
        most = max(growth if self.learns else USUAL_MAX_QUERY, plan.doubtful // 20)
        count = max(PILOT if is_pilot else MIN_QUERY, min(ceil(SHARE_ASKED * plan.doubtful), most))
        return self.tally.open[: min(count, self._most_needed)]

    def drawn(self, rng: Generator) -> Sample:
        """The growing sample with further draws, which may have answers already, or a new one."""
        sample, tally = self.growing or self._new_sample(), self.tally
        rest = Remaining(tally.total, [*sample.outside, *sample.ranks])
        if_flawless = replace(self, scale=0).plan.sample  # So many are needed in any case.
        step = max(MIN_QUERY, if_flawless, SHARE_DRAWN * self.plan.sample)
        wanted = step * len(rest) / len(tally.open)
        more = rest[rng.choice(len(rest), min(ceil(wanted), len(rest)), replace=False)]
        return replace(sample, ranks=[*sample.ranks, *more.tolist()])

    @cached_property
    def growing(self) -> Sample | None:
        """The last sample, if more draws can serve every bound."""
        last = self.tally.samples[-1] if self.tally.samples else None
        if not (last and last.rate and all(r.name in last.recalled for r in self.recalls)):
            return None
        is_spent = len(last.outside) + len(last.ranks) == self.tally.total
        return None if is_spent else last

    def chances(self, doubts: np.ndarray) -> np.ndarray:
        """Return the probabilities of an error, calibrated on the answers so far."""
        return _sigmoid(_features(doubts) @ self._calibration)

    def _new_sample(self) -> Sample:
        count, (errors, *misses) = len(self.tally.open), self._all_limits
        rates = (float(limit.rate(count)) for limit in misses)
        missed = dict(zip((recall.name for recall in self.recalls), rates, strict=True))
        outside = self.tally.open.gone.tolist()
        return Sample([], outside, self.risk, float(errors.rate(count)), missed)

    def _fits(self, limit: Limit, sizes: np.ndarray) -> np.ndarray:
        """[cuts, sizes]: whether the bound is met if the answers are just as expected."""
        tally, cuts = limit.tally, self._cuts[:, None]
        left, rest = limit.share * self._errors_left[:, None], np.maximum(cuts[-1] - cuts, 1)
        met = sizes * left / rest  # The errors that the new draws meet.
        if self.growing:
            sample = tally.samples[-1]
            answered = [rank for rank in sample.ranks if rank in tally.closed]
            sample = replace(sample, ranks=answered)
            population, seen = tally.total - len(sample.outside), tally.errors_in(sample)
            found = tally.found_since(sample) + left[0] - left
            share = sizes / rest  # Of all that are not drawn yet, with an answer or without.
            drawn = len(answered) + share * (population - len(answered))
            seen = seen + share * (found - seen) + met
            rate, risk = np.array(sample.rate), risk_of_each(sample.risk, len(sample.recalled))
        else:
            population, drawn, seen, found = rest, sizes, met, 0
            rate, risk = limit.rate(rest), risk_of_each(self.risk, len(self.recalls))
        too_many = found + met + limit.allowed + 1
        is_impossible = too_many > population - drawn + seen
        errors = np.minimum(too_many, population - drawn + seen)
        is_refuted = evidence(population, errors, drawn, seen, rate) >= -log(risk)
        is_found = (left[0] - left >= limit.excess) & (sizes == 0)
        return is_impossible | (is_refuted & (errors * drawn > seen * population)) | is_found

    @cached_property
    def _limits(self) -> list[Limit]:
        """Those that are not met yet."""
        return [limit for limit in self._all_limits if limit.excess > 0]

    @cached_property
    def _all_limits(self) -> list[Limit]:
        tally, allowed = self.tally, self.tally.allowed(self.error)
        limits = [Limit(tally, tally.bound - allowed, allowed)]
        for recall in self.recalls:
            found = max(recall.least_found, recall.human + PLANNED_PRECISION * recall.model)
            excess = recall.bound - recall.allowed(recall.least_found)
            limits += [Limit(recall.misses, excess, recall.allowed(found), self._share_of(recall))]
        return limits

    def _share_of(self, recall: RecallTally) -> float:
        """The share of the model's errors that are misses of this class."""
        ranks = self._informative_ranks
        misses, errors = (sum(t.wrong[rank] for rank in ranks) for t in (recall.misses, self.tally))
        prior = (recall.human + recall.model + 1) / (self.tally.total + 1)
        return (misses + PRIOR_MISSES * prior) / (errors + PRIOR_MISSES)

    @property
    def _most_needed(self) -> int:
        """So many labels leave no more open items than may be wrong."""
        left = len(self.tally.open)
        return max((max(left - limit.allowed, 1) for limit in self._limits), default=0)

    @property
    def _needs_pilot(self) -> bool:
        is_far = any(limit.excess > 3 * PILOT for limit in self._limits)
        return self.learns and is_far and len(self._informative_ranks) < MIN_QUERY

    @cached_property
    def _informative_ranks(self) -> list[int]:
        return [rank for rank in self.tally.wrong if rank not in self.biased]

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

    @cached_property
    def _errors_left(self) -> np.ndarray:
        """The expected number of errors below each cut."""
        if not len(self.tally.open):
            return np.zeros(len(self._cuts))
        above = _integral(self.chances(self._doubts_at_cuts), self._cuts)
        growth = 1 + self._cuts / max(len(self.tally.wrong), MIN_QUERY)
        return self.scale * (above[-1] - above) / growth ** (LEARNING_EXPONENT * self.learns)


def _features(doubts: np.ndarray) -> np.ndarray:
    """Return [n, 3]. The surest guesses get their own slope, as they are often overconfident."""
    chances = np.clip(doubts.astype(float), 1e-6, 0.999)
    odds = np.log(chances / (1 - chances))
    return np.stack([np.ones_like(odds), np.maximum(odds, -2), np.minimum(odds + 2, 0)], 1)


def _integral(values: np.ndarray, places: Ids) -> np.ndarray:
    return np.r_[0, np.cumsum((values[1:] + values[:-1]) / 2 * np.diff(places))]


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -odds))
