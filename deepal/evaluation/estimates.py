"""How far a sample's accuracy can be trusted. NumPy and SciPy only."""

import numpy as np

TAIL = (1 - 0.95) / 2  # The probability beyond each end of a 95% interval.


def interval(right: int, total: int) -> tuple[float, float]:
    """Return the 95% Clopper–Pearson interval, which is conservative for any accuracy.

    >>> [round(end, 3) for end in interval(90, 100)]
    [0.824, 0.951]
    """
    from scipy.special import betaincinv  # Slow to load, and only an audit needs it.

    low = betaincinv(right, total - right + 1, TAIL) if right else 0.0
    high = betaincinv(right + 1, total - right, 1 - TAIL) if right < total else 1.0
    return float(low), float(high)


def by_group(
    right: np.ndarray, groups: np.ndarray | None, by_size: bool = False
) -> tuple[float, float, float, int]:
    """Return the mean accuracy of a group, the ends of its 95% interval, and the groups' count.

    Without groups, each item is one. Each end is a quantile of the groups' mean under uniformly
    random weights, with one more group that is all wrong, or all right. For groups of one item,
    that is the interval above. Groups that agree give a narrower one.
    by_size: each group counts by its items, so that the mean is that of an item.

    >>> [round(x, 3) for x in by_group(np.arange(100) < 90, np.arange(100))]
    [0.9, 0.824, 0.951, 100]
    """
    from scipy.special import betaincinv

    if groups is None:
        return float(right.mean()), *interval(int(right.sum()), len(right)), len(right)
    members = np.unique(groups, return_inverse=True)[1]
    means = np.bincount(members, right) / (sizes := np.bincount(members))
    weights = np.r_[sizes / sizes.mean() if by_size else np.ones(len(sizes)), 1]

    def quantile(further: float, share: float) -> float:
        """Of the beta distribution with the weighted mean's expectation and variance."""
        values = np.r_[means, further]
        mean = np.average(values, weights=weights)
        variance = np.square(weights * (values - mean)).mean() / (len(values) + 1)
        if variance < 1e-18:
            return further
        size = max(mean * (1 - mean) / variance - 1, 1)
        return float(betaincinv(mean * size, (1 - mean) * size, share))

    mean = float(np.average(means, weights=weights[:-1]))
    return mean, quantile(0.0, TAIL), quantile(1.0, 1 - TAIL), len(means)


def weighted_interval(losses: np.ndarray, max_weight: float) -> tuple[float, float]:
    """Return a 95% interval for the mean of 0/1 losses with weights of up to `max_weight`.

    Their sum is modelled as a gamma variable of equal mean and variance. The upper end allows for
    one more mistake of the greatest weight, so it holds even where none was seen.

    >>> [round(end, 3) for end in weighted_interval(np.zeros(10), 1)]
    [0.0, 0.369]
    """
    from scipy.special import gammaincinv

    def quantile(mistakes: np.ndarray, share: float) -> float:
        mean, variance = mistakes.sum(), np.square(mistakes).sum()
        total = gammaincinv(mean**2 / variance, share) * variance / mean if mean else 0
        return min(float(total) / len(losses), 1.0)

    return quantile(losses, TAIL), quantile(np.r_[losses, max_weight], 1 - TAIL)


def lure_weights(probabilities: np.ndarray, population: int) -> np.ndarray:
    """Weights under which the mean of M draws is unbiased (LURE; Farquhar et al., 2021).

    probabilities: [M], the chance of each draw among the N − m + 1 items that were left.
    """
    drawn = len(probabilities)
    left = population - np.arange(drawn)
    return 1 + (population - drawn) / np.maximum(left - 1, 1) * (1 / (left * probabilities) - 1)
