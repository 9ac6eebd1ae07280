"""The textbook hypothesis classes, their version spaces, and where their hypotheses disagree."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from deepal.config import checks
from deepal.errors import UserError
from deepal.theory.inputs import Bools, Floats, Ints, as_class, as_distribution, as_index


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


def version_space(matrix: ArrayLike, labels: Mapping[int, int]) -> Ints:
    """The rows of `matrix` that agree with all `labels`, given as {point: label}."""
    hypotheses = as_class(matrix)
    if not isinstance(labels, Mapping):
        raise UserError("labels is not a dict. Pass {point: label}, as in {3: True, 7: False}.")
    points = [as_index("A labelled point", point, hypotheses.shape[1]) for point in labels]
    answers = [as_index(f"The label of point {point}", labels[point], 2) for point in labels]
    return np.flatnonzero((hypotheses[:, points] == answers).all(1))


def disagreement_region(matrix: ArrayLike, labels: Mapping[int, int] | None = None) -> Ints:
    """The columns of `matrix` on which the version space of `labels` disagrees."""
    hypotheses = as_class(matrix)
    rows = version_space(hypotheses, {} if labels is None else labels)
    return np.flatnonzero(disputed(hypotheses[rows]))


def disputed(hypotheses: Bools) -> Bools:
    """From hypotheses [H, P] to [P]: whether they disagree on each point."""
    return np.asarray(hypotheses.any(0) & ~hypotheses.all(0))


def disagreement_coefficient(
    matrix: ArrayLike,
    target: int | None = None,
    *,
    epsilon: float = 0.0,
    weights: ArrayLike | None = None,
) -> float:
    """θ = sup over r > `epsilon` of P(disagreement among rows within r of `target`) / r.

    It is exact for the columns of `matrix` under `weights`, and an estimate where they sample
    a larger space. Without a target row, it is the largest over all rows.
    """
    hypotheses = as_class(matrix)
    mass = as_distribution(weights, hypotheses.shape[1])
    checks.number("epsilon", epsilon, below=1)
    targets = hypotheses
    if target is not None:
        targets = hypotheses[[as_index("target", target, len(hypotheses))]]
    theta = max(_coefficient_at(hypotheses != row, mass, epsilon) for row in targets)
    return round(theta, 9)  # The digits beyond are noise from summing the masses.


def _coefficient_at(differs: Bools, mass: Floats, epsilon: float) -> float:
    """The region only grows when the ball reaches another row, so the supremum is at a row."""
    distances = differs @ mass
    nearest_first = np.argsort(distances)
    regions = np.logical_or.accumulate(differs[nearest_first]) @ mass
    radii = np.maximum(distances[nearest_first], epsilon)
    return float((regions[radii > 0] / radii[radii > 0]).max(initial=0))
