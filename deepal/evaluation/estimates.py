"""How far a sample's accuracy can be trusted. NumPy and SciPy only."""

import numpy as np


def interval(right: int, total: int, level: float = 0.95) -> tuple[float, float]:
    """Clopper and Pearson's, which covers at least as often as it says for any accuracy.

    >>> [round(end, 3) for end in interval(90, 100)]
    [0.824, 0.951]
    """
    from scipy.special import betaincinv  # Slow to load, and only an audit needs it.

    tail = (1 - level) / 2
    low = betaincinv(right, total - right + 1, tail) if right else 0.0
    high = betaincinv(right + 1, total - right, 1 - tail) if right < total else 1.0
    return float(low), float(high)


def weighted_interval(
    losses: np.ndarray, heaviest: float, level: float = 0.95
) -> tuple[float, float]:
    """For the mean of weighted 0/1 losses, where no item could have weighed over `heaviest`.

    Their sum is taken for a gamma variable of the same mean and variance. The upper end allows for
    one more mistake of the greatest weight, so it holds even where none was seen.

    >>> [round(end, 3) for end in weighted_interval(np.zeros(10), 1)]
    [0.0, 0.369]
    """
    from scipy.special import gammaincinv

    def quantile(mistakes: np.ndarray, share: float) -> float:
        mean, variance = mistakes.sum(), np.square(mistakes).sum()
        total = gammaincinv(mean**2 / variance, share) * variance / mean if mean else 0
        return min(float(total) / len(losses), 1.0)

    tail = (1 - level) / 2
    return quantile(losses, tail), quantile(np.r_[losses, heaviest], 1 - tail)


def lure_weights(probabilities: np.ndarray, population: int) -> np.ndarray:
    """Weights under which the mean of M draws is unbiased (LURE; Farquhar et al., 2021).

    probabilities: [M], the chance of each draw among the N − m + 1 items that were left.
    """
    drawn = len(probabilities)
    left = population - np.arange(drawn)
    return 1 + (population - drawn) / np.maximum(left - 1, 1) * (1 / (left * probabilities) - 1)
