"""Copies one member's logits, of any dtype and strides, into a tile of vectors in the cache."""

import math

from deepal.kernels.cpu.jit import helper
from deepal.kernels.cpu.simd import (
    LANES,
    Value,
    advance,
    gather,
    lane_numbers,
    load,
    load_columns,
    where,
)


@helper
def load_narrow(
    tile: Value, rows: Value, count: int, row_stride: int, columns: int, stride: int
) -> None:
    """Transpose up to 16 rows: tile[c] is column c, with a row in each lane."""
    if count == LANES and stride == 1 and columns >= 4:
        for start in range(0, columns, 4):
            c = min(start, columns - 4)  # the last four overlap, rather than read past the row
            tile[c], tile[c + 1], tile[c + 2], tile[c + 3] = load_columns(
                advance(rows, c), row_stride
            )
    elif count == LANES and row_stride == 1:
        for c in range(columns):
            tile[c] = load(rows, c * stride)
    else:
        for c in range(columns):
            tile[c] = gather(advance(rows, c * stride), row_stride, count)


@helper
def load_wide(tile: Value, row: Value, columns: int, stride: int) -> None:
    """Copy one row of 16 columns or more, 16 to a vector.

    The last vector ends where the row does. The columns that it would repeat become −inf.
    """
    last, repeats = (columns - 1) // LANES, -columns % LANES
    if stride == 1:
        for k in range(last):
            tile[k] = load(row, k * LANES)
        end = load(row, columns - LANES)
    else:
        for k in range(last):
            tile[k] = gather(advance(row, k * LANES * stride), stride, LANES)
        end = gather(advance(row, (columns - LANES) * stride), stride, LANES)
    tile[last] = where(lane_numbers() > repeats - 1, end, -math.inf)
