"""The textbook hypothesis classes, as boolean matrices."""

import numpy as np

from deepal.config import checks
from deepal.theory.inputs import Bools


def thresholds(count: int) -> Bools:
    """`count` rows over count − 1 points. Row t is positive from point t on.

    >>> thresholds(3).astype(int).tolist()
    [[1, 1], [0, 1], [0, 0]]
    """
    checks.whole("count", count, least=2)
    return np.arange(count - 1) >= np.arange(count)[:, None]


def singletons(count: int) -> Bools:
    """`count` rows and points. Row i is positive at point i only."""
    checks.whole("count", count)
    return np.eye(count, dtype=bool)


def intervals(points: int) -> Bools:
    """[1 + points (points + 1) / 2, points]. The empty set, then each run of the `points`."""
    checks.whole("points", points)
    first, last = np.triu_indices(points)
    line = np.arange(points)
    runs = (first[:, None] <= line) & (line <= last[:, None])
    return np.vstack([np.zeros(points, bool), runs])
