"""Random draws by position in the stream, so that neither blocks nor a resume change them."""

import numpy as np
import torch
from numpy.typing import NDArray

from deepal.pool.ranking import scramble
from deepal.records import Ids


def uniform_draws(positions: Ids, salt: int) -> NDArray[np.float64]:
    """A uniform draw in (0, 1) for each position."""
    return (_hashed(positions, salt) + 0.5) / 2**32


def shuffled(positions: Ids, total: int, salt: int) -> Ids:
    """Those entries of a random permutation of 0 … total − 1, which is never built.

    A Feistel network permutes the next power of four. It is applied again to what falls outside.

    >>> sorted(shuffled(np.arange(7), 7, salt=3).tolist())
    [0, 1, 2, 3, 4, 5, 6]
    """
    half = max(1, ((total - 1).bit_length() + 1) // 2)
    mask, ids, outside = (1 << half) - 1, positions.copy(), np.ones(len(positions), bool)
    while outside.any():
        left, right = ids[outside] >> half, ids[outside] & mask
        for turn in range(4):
            left, right = right, left ^ (_hashed(right + (turn << half), salt) & mask)
        ids[outside] = left << half | right
        outside = ids >= total
    return ids


def _hashed(values: Ids, salt: int) -> Ids:
    return scramble(torch.from_numpy(values), salt).numpy()
