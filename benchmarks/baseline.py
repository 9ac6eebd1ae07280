"""Random labels and a logistic regression, on the same features.

At each size it gets the penalty that is best on the test set, which favours it.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.cases import Case, Cases

PENALTIES = (3, 30, 300)
SIGLIP_WIDTH = 768


def random_curve(source: Cases, name: str, sizes: Sequence[int], seeds: int) -> np.ndarray:
    """The mean accuracy in percent, with each number of labels."""
    found = [_accuracies(source.make(name, seed), sizes, seed) for seed in range(seeds)]
    return 100 * np.mean(found, 0).max(1)


def _accuracies(case: Case, sizes: Sequence[int], seed: int) -> list[list[float]]:
    centre, cuts = case.x.astype(np.float32).mean(0), [SIGLIP_WIDTH] * ("_" in case.encoder)
    x, x_test = (  # Of joined encoders, each weighs the same.
        normalize(np.hstack([*map(normalize, np.hsplit(rows - centre, cuts))]))
        for rows in (case.x, case.x_test)
    )
    order = np.random.default_rng([seed, 1]).permutation(len(x))

    def accuracy(rows: np.ndarray, penalty: float) -> float:
        if len(seen := np.unique(case.y[rows])) == 1:
            return float(np.mean(case.y_test == seen))
        return LogisticRegression(C=penalty).fit(x[rows], case.y[rows]).score(x_test, case.y_test)

    with warnings.catch_warnings(action="ignore"):  # Of nearly as many classes as labels.
        return [[accuracy(order[:size], penalty) for penalty in PENALTIES] for size in sizes]
