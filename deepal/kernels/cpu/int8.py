"""The steps between a transformer's int8 products: quantizing, scaling back, and attention.

Each row has a scale of its own, since a few tokens of a transformer hold huge values. So do a few
channels. Each run of 16 channels is therefore multiplied by a Hadamard matrix H before rounding,
which spreads an outlier over all 16. The weights get the same, and (xH)·(wH) = 16 x·w.

All tensors are contiguous, float32 or bfloat16, and a multiple of 16 wide.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepal.kernels.cpu.jit import helper, kernel
from deepal.kernels.cpu.launch import View, new_scratch, view
from deepal.kernels.cpu.maths import FLOOR, exp
from deepal.kernels.cpu.simd import (
    FLOAT32,
    LANES,
    Value,
    advance,
    first_lane,
    fma,
    hadamard,
    lane_numbers,
    load,
    max_abs,
    max_lanes,
    maximum,
    minimum,
    numbers_at,
    splat,
    store_rounded,
    sum_lanes,
    swap_neighbours,
    vectors_at,
    where,
)

ZERO_POINT = 128
UINT8 = np.dtype(np.uint8)
Norm = tuple[np.ndarray, np.ndarray, float]  # A layer norm's weight, bias and eps.
# A minimax fit of −a·Φ(−a) for 0 ≤ a ≤ 4, which is within 0.0002 and ends at 0.
G1, G2, G3, G4 = -0.500637577, 0.391532564, 0.0416174782, -0.139047287
G5, G6, G7 = 0.0572025336, -0.00985095825, 0.000637496749
SOFTMAX_ROWS = 8  # at a time, so that the CPU need not wait for one row's maximum or sum


class Scaled(NamedTuple):
    """Rows [T, D], each of which is still to be multiplied by its entry of `scales` [T]."""

    rows: Tensor
    scales: np.ndarray


def quantize(x: Tensor, fit_pairs: bool = False) -> Scaled:
    """[T, D] to uint8 rows, with xH ≈ scale · (row − ZERO_POINT).

    fit_pairs: the sum of columns 2i and 2i + 1 must also lie within ±127 steps.
    """
    return _quantized(_quantize, x, fit_pairs)


def quantize_layer_norm(x: Tensor, weight: np.ndarray, bias: np.ndarray, eps: float) -> Scaled:
    """quantize(layer_norm(x))."""
    return _quantized(_quantize_layer_norm, x, (weight, bias, eps))


def quantize_gelu(product: Scaled, bias: np.ndarray) -> Scaled:
    """quantize(gelu(product + bias))."""
    return _quantized(_quantize_gelu, product.rows, product.scales, bias)


def add_product(x: Tensor | None, product: Scaled, bias: np.ndarray, out: Tensor) -> Tensor:
    """out = x + product + bias. x and out are float32, and out may be either input."""
    added = 0 if x is None else x.data_ptr()
    _add_product(added, view(product.rows), product.scales, bias, out.data_ptr())
    return out


def _quantized(fill: Value, x: Tensor, *options: object) -> Scaled:
    tokens, width = x.shape
    out, scratch = np.empty((tokens, width), np.uint8), new_scratch(4 * width)
    scales = np.empty(tokens, np.float32)
    fill(view(x), *options, scratch.data_ptr(), out, scales)
    return Scaled(torch.from_numpy(out), scales)


@helper
def gelu(x: Value) -> Value:
    a = minimum(max_abs(0, x), 4)
    tail = fma(fma(fma(fma(fma(fma(G7, a, G6), a, G5), a, G4), a, G3), a, G2), a, G1)
    return fma(tail, a, maximum(0, x))


@helper
def round_row(rotated: Value, largest: Value, out: np.ndarray, scales: np.ndarray, t: int) -> None:
    """Fill row `t`. largest: each lane's largest magnitude. A NaN or inf makes the scale NaN."""
    scale = maximum(max_lanes(largest, True), 1e-12) / 127 + sum_lanes(largest - largest, True)
    scales[t] = first_lane(scale)
    width, inverse = out.shape[1], 1 / scale
    row = numbers_at(out.ctypes.data + t * width, UINT8)
    for k in range(width // LANES):
        store_rounded(row, k * LANES, fma(rotated[k], inverse, ZERO_POINT))


@kernel
def _quantize(x: View, fit_pairs: bool, scratch: int, out: np.ndarray, scales: np.ndarray) -> None:
    rotated, width = vectors_at(scratch, FLOAT32), out.shape[1]
    for t in range(len(out)):
        row, largest = advance(numbers_at(x.address, x.dtype), t * width), splat(0.0)
        for k in range(width // LANES):
            rotated[k] = y = hadamard(load(row, k * LANES))
            largest = max_abs(largest, y)
            if fit_pairs:
                largest = max_abs(largest, y + swap_neighbours(y))
        round_row(rotated, largest, out, scales, t)


@kernel
def _quantize_layer_norm(
    x: View, norm: Norm, scratch: int, out: np.ndarray, scales: np.ndarray
) -> None:
    weight, bias, eps = norm
    rotated, width = vectors_at(scratch, FLOAT32), out.shape[1]
    weights, biases = numbers_at(weight.ctypes.data, FLOAT32), numbers_at(bias.ctypes.data, FLOAT32)
    for t in range(len(out)):
        row = advance(numbers_at(x.address, x.dtype), t * width)
        total = squares = largest = splat(0.0)
        for at in range(0, width, LANES):
            total += load(row, at)
        mean = sum_lanes(total, True) / width
        for at in range(0, width, LANES):
            centred = load(row, at) - mean
            squares = fma(centred, centred, squares)
        inverse = splat(1 / np.sqrt(first_lane(sum_lanes(squares, True)) / width + eps))
        for k in range(width // LANES):
            standard = (load(row, k * LANES) - mean) * inverse
            y = fma(standard, load(weights, k * LANES), load(biases, k * LANES))
            rotated[k] = y = hadamard(y)
            largest = max_abs(largest, y)
        round_row(rotated, largest, out, scales, t)


@kernel
def _quantize_gelu(
    x: View,
    x_scales: np.ndarray,
    bias: np.ndarray,
    scratch: int,
    out: np.ndarray,
    scales: np.ndarray,
) -> None:
    rotated, width = vectors_at(scratch, FLOAT32), out.shape[1]
    biases = numbers_at(bias.ctypes.data, FLOAT32)
    for t in range(len(out)):
        row, largest = advance(numbers_at(x.address, x.dtype), t * width), splat(0.0)
        scale = splat(x_scales[t])
        # As one loop, its chain of dependent steps would be too long for the CPU to overlap.
        for k in range(width // LANES):
            rotated[k] = gelu(fma(load(row, k * LANES), scale, load(biases, k * LANES)))
        for k in range(width // LANES):
            rotated[k] = y = hadamard(rotated[k])
            largest = max_abs(largest, y)
        round_row(rotated, largest, out, scales, t)


@kernel
def _add_product(x: int, product: View, scales: np.ndarray, bias: np.ndarray, out: int) -> None:
    rows, biases = numbers_at(product.address, product.dtype), numbers_at(bias.ctypes.data, FLOAT32)
    for t in range(len(scales)):
        scale = splat(scales[t])
        for column in range(0, len(bias), LANES):
            at = t * len(bias) + column
            y = fma(load(rows, at), scale, load(biases, column))
            if x:
                y += load(numbers_at(x, FLOAT32), at)
            store_rounded(numbers_at(out, FLOAT32), at, y)


def attend(qkv: Scaled, bias: np.ndarray, heads: int) -> Tensor:
    """softmax(q kᵀ) v for each head, from qkv + bias [T, 3 · heads · d] to [T, heads · d].

    The queries are already divided by √d, and d is at least 16. The scores of a few hundred tokens
    fit the cache, so two batched products are faster than torch's flash attention.
    """
    tokens, width = len(qkv.rows), len(bias) // (3 * heads)
    padded = tokens + -tokens % LANES  # Matrix units work on whole tiles.
    by_head = qkv.rows.new_empty(3 * heads, padded, width)
    _split_heads(view(qkv.rows), qkv.scales, bias, view(by_head))
    queries, keys, values = by_head.chunk(3)
    scores = torch.bmm(queries, keys.mT)
    scratch = new_scratch(4 * SOFTMAX_ROWS * (padded + 2 * LANES))
    _softmax(view(scores), tokens, scratch.data_ptr())
    return torch.bmm(scores, values)[:, :tokens].transpose(0, 1).contiguous().view(tokens, -1)


@kernel
def _split_heads(x: View, scales: np.ndarray, bias: np.ndarray, out: View) -> None:
    """Dequantize [T, heads · d] into `out` [heads, padded T, d], whose further tokens are 0."""
    heads, padded, width = out.shape
    biases = numbers_at(bias.ctypes.data, FLOAT32)
    for t in range(padded):
        row = advance(numbers_at(x.address, x.dtype), t * heads * width)
        for head in range(heads):
            target = advance(numbers_at(out.address, out.dtype), (head * padded + t) * width)
            for start in range(0, width, LANES):
                at, y = min(start, width - LANES), splat(0.0)  # The last vector may overlap.
                if t < len(scales):
                    column = head * width + at
                    y = fma(load(row, column), scales[t], load(biases, column))
                store_rounded(target, at, y)


@kernel
def _softmax(scores: View, used: int, scratch: int) -> None:
    """In place, over the first `used` columns of [heads, T, T]. The others become 0."""
    rows, width = scores.shape[0] * scores.shape[1], scores.shape[2]
    x, size = vectors_at(scratch, FLOAT32), width // LANES
    tops, scales = advance(x, SOFTMAX_ROWS * size), advance(x, SOFTMAX_ROWS * size + SOFTMAX_ROWS)
    padding = where(lane_numbers() > used - 1 - (width - LANES), -math.inf, 0.0)
    for first in range(0, rows, SOFTMAX_ROWS):
        block = advance(numbers_at(scores.address, scores.dtype), first * width)
        for row in range(SOFTMAX_ROWS):
            last = (row + 1) * size - 1
            x[last] = top = load(block, last * LANES) + padding
            for k in range(row * size, last):
                x[k] = z = load(block, k * LANES)
                top = maximum(z, top)
            tops[row] = max_lanes(top, True)
        for row in range(SOFTMAX_ROWS):
            top, total = tops[row], splat(0.0)
            for k in range(row * size, (row + 1) * size):
                x[k] = e = exp(maximum(FLOOR, x[k] - top))
                total += e
            scales[row] = 1 / sum_lanes(total, True)
        for row in range(SOFTMAX_ROWS):
            for k in range(row * size, (row + 1) * size):
                store_rounded(block, k * LANES, x[k] * scales[row])
