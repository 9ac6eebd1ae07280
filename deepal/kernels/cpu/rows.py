"""Scores chosen rows of a table under one linear head, at nearly the speed of reading them.

A vector holds 16 features of one row, so the rows are read where they lie. For a committee,
`head` first transposes them, which pays only where many members share the result.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from deepal.kernels.cpu.buffers import located, new_outputs, new_scratch
from deepal.kernels.cpu.head import PANEL
from deepal.kernels.cpu.jit import helper, kernel
from deepal.kernels.cpu.simd import (
    LANES,
    Value,
    advance,
    first_lane,
    fma,
    load,
    numbers_at,
    prefetch,
    splat,
    sum_lanes,
    vectors_at,
)
from deepal.kernels.cpu.tally import (
    FLOAT32,
    Outputs,
    add_member,
    clear,
    new_tally,
    tally_bytes,
    tile_address,
    write_scores,
)
from deepal.kernels.cpu.threads import spread

AHEAD = 3072  # bytes, by which the prefetches lead. The CPU's own stop at the end of each page.


class Head(NamedTuple):
    """P is ⌈C / PANEL⌉, and S is ⌈D / 16⌉. The last of the S vectors ends where a row does."""

    weights: Tensor  # [P, S, PANEL, 16]
    bias: np.ndarray  # [P·PANEL]
    classes: int


def pack(weight: Tensor, bias: Tensor) -> Head:
    """weight: float32 [C, D], with D at least 16. bias: float32 [C]."""
    classes, width = weight.shape
    whole = width - width % LANES
    weights = pad(weight[:, :whole], (0, LANES * (whole < width), 0, -classes % PANEL))
    weights[:classes, weights.shape[1] - (width - whole) :] = weight[:, whole:]
    panels = weights.view(-1, PANEL, weights.shape[1] // LANES, LANES).transpose(1, 2)
    return Head(panels.contiguous(), pad(bias, (0, -classes % PANEL)).numpy(), classes)


def score(head: Head, table: Tensor, rows: np.ndarray, names: Sequence[str]) -> dict[str, Tensor]:
    """table: [N, D] of at most 32 bits, with contiguous rows. Returns {name: float32 [n]}."""
    scores, out = new_outputs(names, len(rows))
    width, rows = table.shape[1], np.ascontiguousarray(rows, np.int64)
    source = *located(table), width, table.stride(0), rows, -(-AHEAD // (width * table.itemsize))
    model = head.weights.data_ptr(), head.bias, head.classes

    def work(start: int, stop: int) -> None:
        scratch = new_scratch(tally_bytes(len(head.bias))).zero_()
        score_rows(*source, *model, scratch.data_ptr(), out, start, stop)

    spread(work, len(rows), width // 4 + head.classes, step=LANES)
    return scores


@helper
def multiply(
    row: Value, upcoming: Value, width: int, weights: Value, bias: Value, logits: Value
) -> None:
    """One row's logits, written 16 apart. Meanwhile the `upcoming` row is fetched, evenly."""
    fetched, step = 0, -(-LANES * PANEL // len(bias))
    for first in range(0, len(bias), PANEL):
        a = b = c = d = e = splat(0.0)
        for start in range(0, width, LANES):
            prefetch(upcoming, fetched)
            x = load(row, min(start, width - LANES))
            a, b, c = fma(x, weights[0], a), fma(x, weights[1], b), fma(x, weights[2], c)
            d, e = fma(x, weights[3], d), fma(x, weights[4], e)
            weights, fetched = advance(weights, PANEL), fetched + step
        for k, total in enumerate((a, b, c, d, e)):
            logits[(first + k) * LANES] = first_lane(sum_lanes(total, True)) + bias[first + k]


@kernel
def score_rows(
    address: int,
    dtype: np.dtype,
    width: int,
    stride: int,
    rows: np.ndarray,
    ahead: int,
    weights: int,
    bias: np.ndarray,
    classes: int,
    scratch: int,
    out: Outputs,
    start: int,
    stop: int,
) -> None:
    table, panels = numbers_at(address, dtype), vectors_at(weights, FLOAT32)
    tally = new_tally(scratch, FLOAT32, 1, classes, False, out)
    tile = numbers_at(tile_address(scratch, classes), FLOAT32)
    for item in range(start, stop, LANES):
        count = min(LANES, stop - item)
        for lane in range(count):
            row = advance(table, rows[item + lane] * stride)
            upcoming = advance(table, rows[min(item + lane + ahead, stop - 1)] * stride)
            multiply(row, upcoming, width, panels, bias, advance(tile, lane))
        clear(tally)
        add_member(tally, tile)
        write_scores(tally, item, count)
