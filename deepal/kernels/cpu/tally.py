"""Accumulates a committee's scores, one member at a time.

A member's logits are first copied into a tile: an array of vectors that stays in the cache.
The same code serves two layouts. A narrow tile holds 16 items, one in each lane, and a vector for
each class. A wide tile holds one item, with 16 classes to a vector, so each sum or maximum over
the tile ends with one over the lanes.
"""

import math
from typing import NamedTuple

import numpy as np

from deepal.kernels.cpu.jit import helper
from deepal.kernels.cpu.launch import Outputs
from deepal.kernels.cpu.maths import FLOOR, exp, kahan_add, log
from deepal.kernels.cpu.simd import (
    FLOAT32,
    LANES,
    VECTOR_BYTES,
    Value,
    advance,
    fma,
    gather,
    lane_numbers,
    load,
    load_columns,
    max_lanes,
    maximum,
    min_lanes,
    minimum,
    numbers_at,
    prefetch,
    splat,
    store,
    sum_lanes,
    to_float32,
    vectors_at,
    where,
)

RUN = 64  # terms that are added plainly, before the sum joins a larger one


class Tally(NamedTuple):
    """The running sums over the members. The first six fields point to `size` vectors each."""

    tile: Value  # the current member's logits
    shifts: Value  # those minus the top logit, written over the tile to spare the cache
    exps: Value  # its probabilities, before they are normalised
    probabilities: Value  # summed over the members so far
    votes: Value  # how many members so far have chosen each class
    class_numbers: Value  # the position of each entry, so that a tie goes to the first class
    sums: Value  # see below
    size: int
    members: int
    wide: bool
    needs_softmax: bool
    needs_member_entropy: bool
    out: Outputs


# `Tally.sums` holds the members' summed entropy, its rounding error, and a canary, which turns
# NaN if a row holds NaN, +inf or only −inf.
SUMS = 3
ENTROPY, ERROR, CANARY = range(SUMS)


@helper
def load_narrow(
    tile: Value, rows: Value, count: int, row_stride: int, columns: int, stride: int
) -> None:
    """Transpose up to 16 rows: tile[c] is column c, with a row in each lane."""
    if count == LANES and stride == 1 and columns >= 4:
        for start in range(0, columns, 4):
            c = min(start, columns - 4)  # the last four overlap, rather than read past the row
            four = load_columns(advance(rows, c), row_stride)
            tile[c], tile[c + 1], tile[c + 2], tile[c + 3] = four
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


def tally_bytes(size: int) -> int:
    """The scratch for tiles of up to `size` vectors. A tile of float64 counts twice."""
    return (SUMS + 6 * size) * VECTOR_BYTES


@helper
def tile_address(scratch: int, size: int) -> int:
    return scratch + (SUMS + 4 * size) * VECTOR_BYTES


@helper
def new_tally(
    scratch: int, dtype: np.dtype, members: int, classes: int, wide: bool, out: Outputs
) -> Tally:
    """Lay a tally out in `scratch`. Its tile comes last, so it may run on past `size`."""
    size = -(-classes // LANES) if wide else classes
    step = size * VECTOR_BYTES
    tile = tile_address(scratch, size)
    class_numbers = vectors_at(tile - step, FLOAT32)
    for k in range(size):
        class_numbers[k] = lane_numbers() + k * LANES if wide else splat(k)
    return Tally(
        tile=vectors_at(tile, dtype),
        shifts=vectors_at(tile, FLOAT32),
        exps=vectors_at(tile - 4 * step, FLOAT32),
        probabilities=vectors_at(tile - 3 * step, FLOAT32),
        votes=vectors_at(tile - 2 * step, FLOAT32),
        class_numbers=class_numbers,
        sums=vectors_at(scratch, FLOAT32),
        size=size,
        members=members,
        wide=wide,
        needs_softmax=(out.least_confidence | out.margin | out.entropy | out.kl_consensus) != 0,
        needs_member_entropy=(out.entropy if members == 1 else out.kl_consensus) != 0,
        out=out,
    )


@helper
def clear(tally: Tally) -> None:
    zero = splat(0.0)
    tally.sums[ENTROPY] = tally.sums[ERROR] = tally.sums[CANARY] = zero
    for k in range(tally.size):
        tally.probabilities[k] = tally.votes[k] = zero


@helper
def add_member(tally: Tally, upcoming: Value) -> None:
    """Count the member in the tile. Meanwhile, fetch a tile's worth of logits from `upcoming`."""
    top = tally.tile[0]
    for k in range(1, tally.size):
        top = maximum(tally.tile[k], top)
    top = max_lanes(top, tally.wide)
    if tally.out.vote_entropy:
        add_vote(tally, top, upcoming)
    if tally.needs_softmax:  # last, because it overwrites the tile
        add_softmax(tally, top, upcoming)


@helper
def shift(logits: Value, top: Value) -> Value:
    """logits − top, at least FLOOR. NaN for a NaN, for +inf and for a row of −inf."""
    return maximum(FLOOR, to_float32(logits - top))


@helper
def add_softmax(tally: Tally, top: Value, upcoming: Value) -> None:
    shifts, exps, summed, size = tally.shifts, tally.exps, tally.probabilities, tally.size
    total = splat(0.0)
    for start in range(0, size, RUN):
        run = splat(0.0)
        for k in range(start, min(start + RUN, size)):
            prefetch(upcoming, k * LANES)
            shifts[k] = shifted = shift(tally.tile[k], top)
            exps[k] = e = exp(shifted)
            run += e
        total += run
    total = sum_lanes(total, tally.wide)
    tally.sums[CANARY] += total
    scale = 1 / total
    if not tally.needs_member_entropy:
        for k in range(size):
            summed[k] = fma(exps[k], scale, summed[k])
        return

    # In the loop above, this sum would keep `shifted` in registers and nearly double its time.
    moment = splat(0.0)
    for start in range(0, size, RUN):
        run = splat(0.0)
        for k in range(start, min(start + RUN, size)):
            run = fma(exps[k], shifts[k], run)
            summed[k] = fma(exps[k], scale, summed[k])
        moment += run
    entropy = log(total) - sum_lanes(moment, tally.wide) * scale
    sums = tally.sums
    sums[ENTROPY], sums[ERROR] = kahan_add(sums[ENTROPY], sums[ERROR], entropy)


@helper
def add_vote(tally: Tally, top: Value, upcoming: Value) -> None:
    choice, canary = splat(math.inf), splat(0.0)
    for k in range(tally.size):
        prefetch(upcoming, k * LANES)
        choice = minimum(where(tally.tile[k] == top, tally.class_numbers[k], math.inf), choice)
        canary += shift(tally.tile[k], top)
    choice = min_lanes(choice, tally.wide)
    tally.sums[CANARY] += canary
    for k in range(tally.size):
        tally.votes[k] += where(tally.class_numbers[k] == choice, 1.0, 0.0)


@helper
def entropy_of(counts: Value, size: int, members: int, wide: bool) -> Value:
    """The entropy of the distribution counts / members."""
    total = error = splat(0.0)
    for k in range(size):
        p = counts[k] / members
        total, error = kahan_add(total, error, p * log(p))
    return maximum(0 - sum_lanes(total, wide), 0)


@helper
def two_largest(values: Value, size: int, wide: bool) -> tuple[Value, Value]:
    first = second = splat(0.0)
    for k in range(size):
        second = maximum(second, minimum(first, values[k]))
        first = maximum(first, values[k])
    best = max_lanes(first, wide)
    tied = sum_lanes(where(first == best, 1.0, 0.0), wide) > 1
    return best, where(tied, best, max_lanes(where(first == best, second, first), wide))


@helper
def write(address: int, item: int, count: int, scores: Value) -> None:
    if address:
        store(numbers_at(address + 4 * item, FLOAT32), scores, count)


@helper
def write_scores(tally: Tally, item: int, count: int) -> None:
    """Write the scores of the `count` items from `item` on."""
    size, members, wide, out = tally.size, tally.members, tally.wide, tally.out
    canary = sum_lanes(tally.sums[CANARY], wide)
    nan_or_zero = canary - canary
    if out.least_confidence | out.margin:
        first, second = two_largest(tally.probabilities, size, wide)
        write(out.least_confidence, item, count, 1 - first / members + nan_or_zero)
        write(out.margin, item, count, 1 - (first - second) / members + nan_or_zero)
    if out.entropy | out.kl_consensus:
        entropy = member_entropy = tally.sums[ENTROPY] / members
        if members > 1:
            entropy = entropy_of(tally.probabilities, size, members, wide)
        write(out.entropy, item, count, entropy + nan_or_zero)
        write(out.kl_consensus, item, count, maximum(entropy - member_entropy, 0) + nan_or_zero)
    if out.vote_entropy:
        vote_entropy = entropy_of(tally.votes, size, members, wide)
        write(out.vote_entropy, item, count, vote_entropy + nan_or_zero)
