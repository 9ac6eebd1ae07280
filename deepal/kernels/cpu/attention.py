"""Self-attention among a few hundred tokens, as two batched products with a softmax between.

At that length the scores fit the cache, and this is faster than torch's flash attention.
"""

import math

import numpy as np
import torch
from torch import Tensor

from deepal.kernels.cpu.buffers import located, new_scratch
from deepal.kernels.cpu.int8 import Scaled
from deepal.kernels.cpu.jit import kernel
from deepal.kernels.cpu.maths import FLOOR, exp
from deepal.kernels.cpu.simd import (
    LANES,
    advance,
    fma,
    lane_numbers,
    load,
    max_lanes,
    maximum,
    numbers_at,
    splat,
    store_rounded,
    sum_lanes,
    vectors_at,
    where,
)
from deepal.kernels.cpu.tally import FLOAT32

ROWS = 8  # of the softmax at a time, so that the CPU need not wait for one row's maximum or sum


def attend(qkv: Scaled, bias: np.ndarray, heads: int) -> Tensor:
    """softmax(q kᵀ) v for each head, from qkv + bias [T, 3 · heads · d] to [T, heads · d].

    The queries are already divided by √d, and d is at least 16.
    """
    tokens, width = len(qkv.rows), len(bias) // (3 * heads)
    shape = 3 * heads, tokens + -tokens % LANES, width  # Matrix units work on whole tiles.
    by_head = qkv.rows.new_empty(shape)
    _split_heads(*located(qkv.rows), qkv.scales, bias, by_head.data_ptr(), shape)
    queries, keys, values = by_head.chunk(3)
    scores, scratch = torch.bmm(queries, keys.mT), new_scratch(4 * ROWS * (shape[1] + 2 * LANES))
    _softmax(*located(scores), heads * shape[1], tokens, shape[1], scratch.data_ptr())
    return torch.bmm(scores, values)[:, :tokens].transpose(0, 1).contiguous().view(tokens, -1)


@kernel
def _split_heads(
    address: int,
    dtype: np.dtype,
    scales: np.ndarray,
    bias: np.ndarray,
    out: int,
    shape: tuple[int, int, int],
) -> None:
    """Dequantize [T, heads · d] into `out` [heads, padded T, d], whose further tokens are 0."""
    heads, padded, width = shape
    biases = numbers_at(bias.ctypes.data, FLOAT32)
    for t in range(padded):
        row = advance(numbers_at(address, dtype), t * heads * width)
        for head in range(heads):
            target = advance(numbers_at(out, dtype), (head * padded + t) * width)
            for start in range(0, width, LANES):
                at, y = min(start, width - LANES), splat(0.0)  # The last vector may overlap.
                if t < len(scales):
                    y = fma(
                        load(row, head * width + at), scales[t], load(biases, head * width + at)
                    )
                store_rounded(target, at, y)


@kernel
def _softmax(address: int, dtype: np.dtype, rows: int, used: int, width: int, scratch: int) -> None:
    """In place, over the first `used` of each row's `width` columns. The others become 0."""
    x, size = vectors_at(scratch, FLOAT32), width // LANES
    tops, scales = advance(x, ROWS * size), advance(x, ROWS * size + ROWS)
    padding = where(lane_numbers() > used - 1 - (width - LANES), -math.inf, 0.0)
    for first in range(0, rows, ROWS):
        block = advance(numbers_at(address, dtype), first * width)
        for row in range(ROWS):
            last = (row + 1) * size - 1
            x[last] = top = load(block, last * LANES) + padding
            for k in range(row * size, last):
                x[k] = z = load(block, k * LANES)
                top = maximum(z, top)
            tops[row] = max_lanes(top, True)
        for row in range(ROWS):
            top, total = tops[row], splat(0.0)
            for k in range(row * size, (row + 1) * size):
                x[k] = e = exp(maximum(FLOOR, x[k] - top))
                total += e
            scales[row] = 1 / sum_lanes(total, True)
        for row in range(ROWS):
            for k in range(row * size, (row + 1) * size):
                store_rounded(block, k * LANES, x[k] * scales[row])
