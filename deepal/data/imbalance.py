"""Thinning a labelled pool to a long tail."""

import numpy as np

from deepal.data.source import Data
from deepal.errors import UserError


def long_tailed(data: Data, ratio: float | None) -> Data:
    """The classes' sizes fall by equal factors, from the largest to one `ratio` times smaller.

    The same items stay whatever the run's seed, so that a sweep has one data set.
    """
    if ratio is None:
        return data
    if data.truth is None or data.truth.ndim > 1:
        raise UserError("data.imbalance needs one label for every item of the pool. Leave it out.")
    sizes = np.bincount(data.truth)
    classes = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    factors = ratio ** np.linspace(1, 0, len(classes))
    if not (smallest := int((sizes[classes] / factors).min() + 1e-9)):
        raise UserError(
            f"data.imbalance is {ratio:g}, which would leave a class with no item. "
            f"The largest has {sizes.max():,}. Lower it."
        )
    order = np.random.default_rng(0).permutation(len(data.truth))
    counts, labels = np.rint(smallest * factors).astype(int), data.truth[order]
    kept = (order[labels == label][:count] for label, count in zip(classes, counts, strict=True))
    return data.take(np.sort(np.concatenate([*kept])))
