"""What surrounds an int8 matrix product: quantizing its inputs, and scaling its result back.

Each row has a scale of its own, since a few tokens of a transformer hold huge values. So do a few
channels. Each run of 16 channels is therefore multiplied by a Hadamard matrix H before rounding,
which spreads an outlier over all 16. The weights get the same, and (xH)·(wH) = 16 x·w.

All tensors are contiguous, float32 or bfloat16, and a multiple of 16 wide.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepal.kernels.cpu.buffers import located, new_scratch
from deepal.kernels.cpu.jit import helper, kernel
from deepal.kernels.cpu.simd import (
    LANES,
    Value,
    advance,
    first_lane,
    fma,
    hadamard,
    larger_size,
    load,
    max_lanes,
    maximum,
    minimum,
    numbers_at,
    splat,
    store_rounded,
    sum_lanes,
    swap_neighbours,
    vectors_at,
)
from deepal.kernels.cpu.tally import FLOAT32

ZERO_POINT = 128
UINT8 = np.dtype(np.uint8)
# A minimax fit of −a·Φ(−a) for 0 ≤ a ≤ 4, which is within 0.0002 and ends at 0.
G1, G2, G3, G4 = -0.500637577, 0.391532564, 0.0416174782, -0.139047287
G5, G6, G7 = 0.0572025336, -0.00985095825, 0.000637496749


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
    return _quantized(_quantize_layer_norm, x, weight, bias, eps)


def quantize_gelu(product: Scaled, bias: np.ndarray) -> Scaled:
    """quantize(gelu(product + bias))."""
    return _quantized(_quantize_gelu, product.rows, product.scales, bias)


def add_product(x: Tensor | None, product: Scaled, bias: np.ndarray, out: Tensor) -> Tensor:
    """out = x + product + bias. x and out are float32, and out may be either input."""
    added = 0 if x is None else x.data_ptr()
    _add_product(added, *located(product.rows), product.scales, bias, out.data_ptr())
    return out


def _quantized(fill: Value, x: Tensor, *options: object) -> Scaled:
    tokens, width = x.shape
    out, scratch = np.empty((tokens, width), np.uint8), new_scratch(4 * width)
    scales = np.empty(tokens, np.float32)
    fill(*located(x), *options, scratch.data_ptr(), out, scales)
    return Scaled(torch.from_numpy(out), scales)


@helper
def gelu(x: Value) -> Value:
    a = minimum(larger_size(0, x), 4)
    tail = fma(fma(fma(fma(fma(fma(G7, a, G6), a, G5), a, G4), a, G3), a, G2), a, G1)
    return fma(tail, a, maximum(0, x))


@helper
def round_row(rotated: Value, largest: Value, out: np.ndarray, scales: np.ndarray, t: int) -> None:
    """Fill row `t`. largest: the greatest size in each lane. A NaN or inf makes the scale NaN."""
    scale = maximum(max_lanes(largest, True), 1e-12) / 127 + sum_lanes(largest - largest, True)
    scales[t] = first_lane(scale)
    width, inverse = out.shape[1], 1 / scale
    row = numbers_at(out.ctypes.data + t * width, UINT8)
    for k in range(width // LANES):
        store_rounded(row, k * LANES, fma(rotated[k], inverse, ZERO_POINT))


@kernel
def _quantize(
    address: int,
    dtype: np.dtype,
    fit_pairs: bool,
    scratch: int,
    out: np.ndarray,
    scales: np.ndarray,
) -> None:
    rotated, width = vectors_at(scratch, FLOAT32), out.shape[1]
    for t in range(len(out)):
        row, largest = advance(numbers_at(address, dtype), t * width), splat(0.0)
        for k in range(width // LANES):
            rotated[k] = x = hadamard(load(row, k * LANES))
            largest = larger_size(largest, x)
            if fit_pairs:
                largest = larger_size(largest, x + swap_neighbours(x))
        round_row(rotated, largest, out, scales, t)


@kernel
def _quantize_layer_norm(
    address: int,
    dtype: np.dtype,
    weight: np.ndarray,
    bias: np.ndarray,
    eps: float,
    scratch: int,
    out: np.ndarray,
    scales: np.ndarray,
) -> None:
    rotated, width = vectors_at(scratch, FLOAT32), out.shape[1]
    weights, biases = numbers_at(weight.ctypes.data, FLOAT32), numbers_at(bias.ctypes.data, FLOAT32)
    for t in range(len(out)):
        row = advance(numbers_at(address, dtype), t * width)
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
            x = fma(standard, load(weights, k * LANES), load(biases, k * LANES))
            rotated[k] = x = hadamard(x)
            largest = larger_size(largest, x)
        round_row(rotated, largest, out, scales, t)


@kernel
def _quantize_gelu(
    address: int,
    dtype: np.dtype,
    given_scales: np.ndarray,
    bias: np.ndarray,
    scratch: int,
    out: np.ndarray,
    scales: np.ndarray,
) -> None:
    rotated, width = vectors_at(scratch, FLOAT32), out.shape[1]
    biases = numbers_at(bias.ctypes.data, FLOAT32)
    for t in range(len(out)):
        row, largest = advance(numbers_at(address, dtype), t * width), splat(0.0)
        scale = splat(given_scales[t])
        # As one loop, its chain of dependent steps would be too long for the CPU to overlap.
        for k in range(width // LANES):
            rotated[k] = gelu(fma(load(row, k * LANES), scale, load(biases, k * LANES)))
        for k in range(width // LANES):
            rotated[k] = x = hadamard(rotated[k])
            largest = larger_size(largest, x)
        round_row(rotated, largest, out, scales, t)


@kernel
def _add_product(
    x: int, address: int, dtype: np.dtype, scales: np.ndarray, bias: np.ndarray, out: int
) -> None:
    rows, biases = numbers_at(address, dtype), numbers_at(bias.ctypes.data, FLOAT32)
    for t in range(len(scales)):
        scale = splat(scales[t])
        for column in range(0, len(bias), LANES):
            at = t * len(bias) + column
            y = fma(load(rows, at), scale, load(biases, column))
            if x:
                y += load(numbers_at(x, FLOAT32), at)
            store_rounded(numbers_at(out, FLOAT32), at, y)
