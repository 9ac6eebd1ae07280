"""How uncertainty sampling can settle on the wrong answer (Dasgupta and Hsu, 2008)."""

from dataclasses import dataclass

import numpy as np

from deepal.config import checks
from deepal.theory.hierarchy import Hierarchy
from deepal.theory.inputs import Bools, Floats, Ints, as_rng

POINTS, FIRST_LABELS = 4000, 10
RUNS = (  # from, to, mass, label
    (0.0, 1.0, 0.45, False),
    (2.0, 2.5, 0.05, True),
    (6.0, 6.5, 0.025, False),
    (6.5, 7.0, 0.025, True),
    (9.0, 10.0, 0.45, True),
)


@dataclass(frozen=True, eq=False)
class Fit:
    """A threshold, its error on the whole line, and the points labelled to find it."""

    threshold: float
    error: float
    asked: Ints


@dataclass(frozen=True, eq=False)
class SamplingBias:
    """The points and their labels; the best threshold, and those of the two learners."""

    x: Floats
    y: Bools
    best: Fit
    uncertainty: Fit
    hierarchical: Fit


def sampling_bias(budget: int = 150, *, seed: int = 0) -> SamplingBias:
    """Learn a threshold on five runs of points, of which the second holds 5% and is positive.

    Both learners start from ten labels that `seed` draws in the two large runs, and buy `budget`.
    Uncertainty sampling finds a clean boundary between runs three and four, and stays there.
    """
    checks.whole("budget", budget, least=FIRST_LABELS + 1)
    rng = as_rng(seed)
    runs = [rng.uniform(low, high, round(mass * POINTS)) for low, high, mass, _ in RUNS]
    x = np.concatenate(runs)
    y = np.repeat([label for *_, label in RUNS], [len(run) for run in runs])
    # A run's points are in random order, so the two ends are samples of the two large runs.
    first = np.arange(-FIRST_LABELS // 2, FIRST_LABELS // 2) % POINTS
    more = min(budget, POINTS) - FIRST_LABELS

    def fit(known_x: Floats, known_y: Bools, asked: Ints) -> Fit:
        threshold = _best_threshold(known_x, known_y)
        return Fit(threshold, float(((x > threshold) != y).mean()), asked)

    nearest = _uncertainty_sampling(x, y, first, more)
    hierarchy, classes = Hierarchy(x[:, None], classes=2), y.astype(np.intp)
    for point in first.tolist():
        hierarchy.tell(point, classes[point])
    drawn = hierarchy.buy(classes, more, rng)
    return SamplingBias(
        x,
        y,
        best=fit(x, y, np.arange(POINTS)),
        uncertainty=fit(x[nearest], y[nearest], nearest),
        hierarchical=fit(x, hierarchy.predictions() == 1, np.append(first, drawn)),
    )


def _uncertainty_sampling(x: Floats, y: Bools, asked: Ints, more: int) -> Ints:
    """Extend `asked` by `more` points, each the nearest to the best threshold so far."""
    for _ in range(more):
        distance = np.abs(x - _best_threshold(x[asked], y[asked]))
        distance[asked] = np.inf
        asked = np.append(asked, distance.argmin())
    return asked


def _best_threshold(x: Floats, y: Bools) -> float:
    """The middle of the gap between neighbours that makes the fewest mistakes."""
    order = np.argsort(x)
    gap = np.cumsum(np.where(y[order], 1, -1))[:-1].argmin()
    return float(x[order[gap : gap + 2]].mean())
