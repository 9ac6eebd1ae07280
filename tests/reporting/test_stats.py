import numpy as np
import pytest
from scipy import integrate, optimize
from scipy import stats as scipy_stats

from deepal.reporting import stats


def curve(labels, accuracy):
    return stats.Curve(np.array(labels, float), np.array(accuracy, float))


@pytest.mark.parametrize("n", [2, 3, 5, 40])
def test_intervals_are_students(n):
    samples = np.random.default_rng(n).normal(size=(n, 4))
    low, high = scipy_stats.ttest_1samp(samples, 0).confidence_interval()
    assert stats.half_width(samples) == pytest.approx((high - low) / 2)
    found = stats.estimate(samples[:, 0])
    assert (found.n, found.low, found.high) == pytest.approx((n, low[0], high[0]))


@pytest.mark.parametrize("shift", np.linspace(-2, 2, 9))
def test_a_paired_difference_is_the_paired_t_test(shift):
    ours, theirs = np.random.default_rng(0).normal([[shift], [0]], size=(2, 7))
    by_seed = dict(enumerate(ours)), dict(reversed([*enumerate(theirs)][1:]))
    found = stats.estimate(stats.differences(*by_seed))
    test = scipy_stats.ttest_rel(ours[1:], theirs[1:])
    assert (found.low, found.high) == pytest.approx(tuple(test.confidence_interval()))
    assert found.sign == (np.sign(test.statistic) if test.pvalue < 0.05 else 0)


def test_few_seeds_and_rounding_tell_nothing():
    assert stats.estimate([]) is None
    assert stats.estimate([0.3]) == stats.Estimate(1, 0.3, None, None)
    assert [stats.estimate([0.1, 0.101, 0.102][:n]).sign for n in (1, 2, 3)] == [0, 0, 1]
    assert stats.estimate([0.1] * 3).low is None  # An interval of no width would cover nothing.
    assert stats.estimate([1e-16] * 5).sign == 0


@pytest.mark.parametrize("span", [(10, 100), (15, 70), (30, 40)])
def test_the_area_is_the_integral_over_its_width(span):
    labels, accuracy = [10, 20, 50, 100], [0.2, 0.6, 0.5, 0.9]
    whole, _ = integrate.quad(np.interp, *span, args=(labels, accuracy), points=labels)
    assert stats.area(curve(labels, accuracy), *span) == pytest.approx(whole / np.ptp(span))


def test_the_area_of_one_point_is_its_height():
    assert stats.area(curve([10, 30], [0.2, 0.6]), 20, 20) == pytest.approx(0.4)


def test_labels_needed_is_the_first_crossing():
    dipping = curve([10, 20, 50, 100], [0.2, 0.6, 0.5, 0.9])
    first = optimize.brentq(lambda n: np.interp(n, [10, 20], [0.2, 0.6]) - 0.55, 10, 20)
    assert stats.labels_needed(dipping, 0.55) == pytest.approx(first)
    assert [stats.labels_needed(dipping, target) for target in (0.1, 0.9, 0.91)] == [10, 100, None]


def test_a_mean_curve_keeps_to_the_shared_range():
    mean = stats.mean_curve([curve([10, 50], [0.1, 0.5]), curve([20, 30, 90], [0.4, 0.5, 0.5])])
    assert mean.labels.tolist() == [20, 30, 50]
    assert mean.accuracy == pytest.approx([0.3, 0.4, 0.5])
    assert stats.mean_curve([curve([10], [0.1]), curve([20], [0.2])]) is None


@pytest.mark.parametrize("counts", [[5, 5, 5], [9, 0, 0], [1, 2, 0, 7]])
def test_balance_is_scaled_entropy(counts):
    expected = scipy_stats.entropy(counts, base=len(counts))
    assert stats.balance(np.array(counts, float)) == pytest.approx(expected)
