import numpy as np
import pytest

from deepal import theory


def test_labels_narrow_the_version_space_and_its_region():
    matrix, labels = theory.thresholds(10), {2: False, 6: True}
    assert theory.version_space(matrix, labels).tolist() == [3, 4, 5, 6]
    assert theory.disagreement_region(matrix, labels).tolist() == [3, 4, 5]
    assert theory.disagreement_region(matrix).tolist() == list(range(9))


def test_labels_that_no_row_fits_leave_nothing():
    matrix, labels = theory.thresholds(10), {2: True, 6: False}
    assert theory.version_space(matrix, labels).size == 0
    assert theory.disagreement_region(matrix, labels).size == 0


def test_known_coefficients():
    assert theory.disagreement_coefficient(theory.thresholds(100)) == 2
    assert theory.disagreement_coefficient(theory.thresholds(100), 0) == 1
    # Around the empty interval, the smallest ball already disputes every point.
    assert theory.disagreement_coefficient(theory.intervals(20), 0) == 20
    assert theory.disagreement_coefficient(theory.intervals(20), 0, epsilon=0.25) == 4


def test_a_sample_of_points_estimates_the_coefficient():
    x = np.random.default_rng(0).normal(size=5000)
    matrix = x > np.linspace(-3, 3, 601)[:, None]
    assert theory.disagreement_coefficient(matrix, 300, epsilon=0.05) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_the_coefficient_matches_its_definition(seed):
    rng = np.random.default_rng(seed)
    matrix, weights = rng.random((9, 7)) < 0.3, rng.integers(1, 5, 7)
    distances = (matrix != matrix[0]) @ weights
    balls = {r: matrix[distances <= r] for r in range(1, weights.sum() + 1)}
    expected = max(weights[ball.min(0) != ball.max(0)].sum() / r for r, ball in balls.items())
    assert theory.disagreement_coefficient(matrix, 0, weights=weights) == pytest.approx(expected)
