"""The bound of a finish, without any model."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
from scipy.stats import betabinom, binom, hypergeom

from benchmarks.finish_simulated import MODELS, finish, pool_of
from deepal.selection.finish.tally import RISK, ErrorTally, Sample, most_errors, risk_of


@pytest.mark.parametrize(("population", "drawn"), [(12, 5), (40, 7), (30, 30), (200, 60)])
def test_the_bound_is_the_largest_count_that_the_sample_does_not_refute(population, drawn):
    def chance(errors, at_most):
        ways = (comb(errors, k) * comb(population - errors, drawn - k) for k in range(at_most + 1))
        return sum(ways) / comb(population, drawn)

    for wrong in range(0, drawn + 1, 3):
        expected = max(d for d in range(population + 1) if chance(d, wrong) > 0.045)
        assert most_errors(population, drawn, wrong, 0.045, None) == expected


def test_over_every_sample_the_bound_fails_rarely_at_any_cut_at_all():
    for errors in ({0, 1, 2}, {8, 9, 10, 11}, {0, 3, 5, 7, 9, 11}, set(range(10))):
        failures = []
        for ranks in combinations(range(12), 4):
            answered = ({*ranks, *range(cut)} for cut in range(12))
            tallies = (
                ErrorTally(12, {r: r in errors for r in known}, set(), [Sample(ranks, [], 0.2)])
                for known in answered
            )
            failures.append(any(len(errors - t.closed) > t.bound for t in tallies))
        assert np.mean(failures) <= 0.2


@pytest.mark.parametrize(("population", "drawn"), [(12, 5), (30, 30), (200, 60), (3000, 400)])
def test_a_growing_sample_refutes_counts_that_are_far_less_likely_than_its_forecast(
    population, drawn
):
    counts = np.arange(population + 1)
    for wrong in range(0, drawn + 1, 1 + drawn // 9):
        likelihood = hypergeom.pmf(wrong, population, counts, drawn)
        kept = counts[likelihood > 0.045 * betabinom.pmf(wrong, drawn, 8, 8 * 0.9 / 0.1)]
        assert most_errors(population, drawn, wrong, 0.045, 0.1) == kept.max()


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.5])
def test_over_every_order_the_bound_rarely_fails_at_any_size_at_all(rate):
    for errors in (2, 4, 7):
        orders = (np.isin(range(14), at).cumsum() for at in combinations(range(14), errors))
        bounds = [
            min(most_errors(14, n + 1, int(wrong), 0.2, rate) for n, wrong in enumerate(seen))
            for seen in orders
        ]
        assert np.mean(np.array(bounds) < errors) <= 0.2


def test_the_risks_of_all_samples_stay_within_the_promise():
    assert sum(map(risk_of, range(200))) == pytest.approx(RISK)


def test_a_sample_counts_only_when_whole_and_what_is_taken_back_may_be_wrong():
    sample, right = Sample(range(500, 600), [0, 1], 0.045), dict.fromkeys(range(500, 600), False)
    whole = ErrorTally(1000, right | {0: True, 1: False}, set(), [sample]).bound
    assert whole == most_errors(998, 100, 0, 0.045, None)
    assert ErrorTally(1000, right | {0: True}, set(), [sample]).bound == whole + 1
    del right[500]
    assert ErrorTally(1000, right, set(), [sample]).bound == 901
    damaged = ErrorTally(1000, right | {0: True, 1: False}, {500}, [sample])
    assert damaged.bound == most_errors(998, 100, 1, 0.045, None) - 1


@pytest.mark.parametrize("model", MODELS)
def test_simulated_finishes_keep_their_promise_through_a_second_goal(model):
    found = []
    for seed in range(trials := 40):
        rng = np.random.default_rng(seed)
        found.append(finish(*pool_of(model, 2000, rng), [0.06, 0.03], rng))
    bought, error, _ = np.moveaxis(found, 2, 0)
    assert (error > [0.06, 0.03]).any(1).sum() <= binom.ppf(0.999, trials, 0.05)
    assert bought[:, 0].mean() > 1850 if model == "useless" else bought[:, 0].mean() < 1100


@pytest.mark.parametrize("model", MODELS)
def test_simulated_finishes_keep_a_recall_beside_the_error(model):
    rngs = map(np.random.default_rng, range(trials := 30))
    found = [finish(*pool_of(model, 1000, rng), [0.1], rng, recall=0.97)[0] for rng in rngs]
    bought, error, recall = np.array(found).T
    assert ((error > 0.1) | (recall < 0.97)).sum() <= binom.ppf(0.999, trials, 0.05)
    assert model == "useless" or bought.mean() < 900
