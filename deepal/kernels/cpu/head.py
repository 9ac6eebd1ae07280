"""Scores features under a small folded head, whose logits go from registers to the tally.

A BLAS call would use torch's threads, which spin between calls while ours need the cores, and it
would multiply by every zero that dropout left in the weights.

`score` transposes 16 rows at a time, which pays where many members share the result.
`score_rows` serves a single head, at nearly the speed of reading the rows.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from deepal.kernels.cpu.jit import helper, kernel
from deepal.kernels.cpu.launch import Job, View, run_jobs, view
from deepal.kernels.cpu.simd import (
    FLOAT32,
    LANES,
    VECTOR_BYTES,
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
    add_member,
    clear,
    load_narrow,
    new_tally,
    tally_bytes,
    tile_address,
    write_scores,
)

PANEL = 5  # classes at a time: ten of AVX2's 16 registers, enough to keep its multipliers busy
PREFETCH_BYTES = 3072  # How far ahead rows are fetched. The CPU's own prefetcher stops at pages.


class Panels(NamedTuple):
    """A folded head, in the order in which the kernel reads it. P is ⌈C / PANEL⌉."""

    weights: np.ndarray  # [T, P, K, PANEL], for the features that each member keeps
    kept: np.ndarray  # [T, K], which features those are
    counts: np.ndarray  # [T], how many of the K are in use
    bias: np.ndarray  # [T, P·PANEL]
    classes: int


def pack(folded: Tensor, bias: Tensor) -> Panels:
    """folded: float32 [T, C, D]. bias: float32 [T, C]."""
    classes = bias.shape[1]
    used = folded.ne(0).any(1)
    used[0] |= ~used.any(0)  # a NaN must spoil its row even if every member drops that feature
    counts = used.sum(1)
    kept = used.argsort(dim=1, descending=True, stable=True)[:, : int(counts.max())]
    weights = pad(folded.take_along_dim(kept[:, None], dim=2), (0, 0, 0, -classes % PANEL))
    panels = weights.unflatten(1, (weights.shape[1] // PANEL, PANEL)).mT
    arrays = panels, kept, counts, pad(bias, (0, -classes % PANEL))
    return Panels._make([*(array.contiguous().numpy() for array in arrays), classes])


def score(head: Panels, features: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """features: [B, D] of at most 32 bits, with any strides. Returns {name: float32 [B]}."""
    items, width = features.shape
    scratch_bytes = width * VECTOR_BYTES + tally_bytes(head.bias.shape[1])
    work = partial(score_features, view(features), head)
    cost = width + len(head.counts) * head.classes
    return run_jobs(work, names, items, scratch_bytes, cost, step=LANES)


@helper
def multiply(tile: Value, columns: Value, head: Panels, member: int) -> None:
    """Fill a narrow tile with one member's logits. columns: the features, likewise transposed."""
    for panel in range(head.weights.shape[1]):
        at, bias, weights = panel * PANEL, head.bias[member], head.weights
        a, b, c = splat(bias[at]), splat(bias[at + 1]), splat(bias[at + 2])
        d, e = splat(bias[at + 3]), splat(bias[at + 4])
        for k in range(head.counts[member]):
            x = columns[head.kept[member, k]]
            a = fma(x, weights[member, panel, k, 0], a)
            b = fma(x, weights[member, panel, k, 1], b)
            c = fma(x, weights[member, panel, k, 2], c)
            d = fma(x, weights[member, panel, k, 3], d)
            e = fma(x, weights[member, panel, k, 4], e)
        tile[at], tile[at + 1], tile[at + 2], tile[at + 3], tile[at + 4] = a, b, c, d, e


@kernel
def score_features(features: View, head: Panels, job: Job) -> None:
    members, width = len(head.counts), features.shape[1]
    item_stride, feature_stride = features.strides
    columns = vectors_at(job.scratch, FLOAT32)
    tally_address = job.scratch + width * VECTOR_BYTES
    tally = new_tally(tally_address, FLOAT32, members, head.classes, False, job.out)
    for item in range(job.start, job.stop, LANES):
        count = min(LANES, job.stop - item)
        rows = advance(numbers_at(features.address, features.dtype), item * item_stride)
        load_narrow(columns, rows, count, item_stride, width, feature_stride)
        clear(tally)
        for member in range(members):
            multiply(tally.tile, columns, head, member)
            add_member(tally, advance(rows, LANES * item_stride))
        write_scores(tally, item, count)


class RowPanels(NamedTuple):
    """A single head, in the order in which `multiply_row` reads it.

    P is ⌈C / PANEL⌉, and S is ⌈D / 16⌉. The last of the S vectors ends where a row does.
    """

    weights: np.ndarray  # [P, S, PANEL, 16], in torch's aligned memory
    bias: np.ndarray  # [P·PANEL]
    classes: int


def pack_for_rows(weight: Tensor, bias: Tensor) -> RowPanels:
    """weight: float32 [C, D], with D at least 16. bias: float32 [C]."""
    classes, width = weight.shape
    whole = width - width % LANES
    weights = pad(weight[:, :whole], (0, LANES * (whole < width), 0, -classes % PANEL))
    weights[:classes, weights.shape[1] - (width - whole) :] = weight[:, whole:]
    panels = weights.view(-1, PANEL, weights.shape[1] // LANES, LANES).transpose(1, 2)
    return RowPanels(panels.contiguous().numpy(), pad(bias, (0, -classes % PANEL)).numpy(), classes)


def score_rows(
    head: RowPanels, table: Tensor, rows: np.ndarray, names: Sequence[str]
) -> dict[str, Tensor]:
    """Score table[rows] in place, with 16 features of one row in a vector.

    table: [N, D] of at most 32 bits, with contiguous rows. Returns {name: float32 [n]}.
    """
    width, rows = table.shape[1], np.ascontiguousarray(rows, np.int64)
    rows_ahead = -(-PREFETCH_BYTES // (width * table.itemsize))
    work = partial(score_row_items, view(table), rows, rows_ahead, head)
    cost = width // 4 + head.classes
    return run_jobs(work, names, len(rows), tally_bytes(len(head.bias)), cost, step=LANES)


@helper
def multiply_row(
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
def score_row_items(table: View, rows: np.ndarray, ahead: int, head: RowPanels, job: Job) -> None:
    numbers = numbers_at(table.address, table.dtype)
    width, stride = table.shape[1], table.strides[0]
    panels = vectors_at(head.weights.ctypes.data, FLOAT32)
    tally = new_tally(job.scratch, FLOAT32, 1, head.classes, False, job.out)
    tile = numbers_at(tile_address(job.scratch, head.classes), FLOAT32)
    for k in range(head.classes):  # With fewer than 16 rows, some lanes are never written.
        tally.tile[k] = splat(0.0)
    for item in range(job.start, job.stop, LANES):
        count = min(LANES, job.stop - item)
        for lane in range(count):
            row = advance(numbers, rows[item + lane] * stride)
            upcoming = advance(numbers, rows[min(item + lane + ahead, job.stop - 1)] * stride)
            multiply_row(row, upcoming, width, panels, head.bias, advance(tile, lane))
        clear(tally)
        add_member(tally, tile)
        write_scores(tally, item, count)
