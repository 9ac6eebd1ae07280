"""Scores logits of which each says yes or no to its own class. A lane holds an item."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from deepal.kernels.cpu.buffers import DTYPES, new_outputs, new_scratch
from deepal.kernels.cpu.jit import helper, kernel
from deepal.kernels.cpu.maths import FLOOR, add_exactly, exp, log
from deepal.kernels.cpu.simd import (
    LANES,
    Value,
    advance,
    fma,
    maximum,
    minimum,
    numbers_at,
    splat,
    to_float32,
    vectors_at,
    where,
)
from deepal.kernels.cpu.tally import FLOAT32, VECTOR_BYTES, Outputs, write
from deepal.kernels.cpu.threads import spread
from deepal.kernels.cpu.tiles import load_narrow

BLOCK = 64  # classes at a time, so that their sums stay in L1


def score(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """logits: [T, N, C], with any strides. Returns {name: float32 [N]}."""
    members, items, classes = shape = tuple(logits.shape)
    scores, out = new_outputs(names, items)
    source = logits.data_ptr(), DTYPES[logits.dtype], shape, logits.stride()

    def work(start: int, stop: int) -> None:
        scratch = new_scratch(5 * BLOCK * VECTOR_BYTES)  # A tile of float64 counts twice.
        score_per_class(*source, scratch.data_ptr(), out, start, stop)

    spread(work, items, members * classes, step=LANES)
    return scores


@helper
def binary_entropy(yes: Value, no: Value) -> Value:
    return 0 - fma(yes, log(yes), no * log(no))


@helper
def add_member(tile: Value, width: int, yes: Value, no: Value, votes: Value, own: bool) -> Value:
    """Add to the three sums. Returns the member's entropy, if its `own` is wanted."""
    entropy = splat(0.0)
    for k in range(width):
        z = to_float32(tile[k])
        against = maximum(FLOOR, minimum(0 - z, z))
        odds = exp(against)
        more = 1 / (1 + odds)
        less = odds * more
        yes[k] += where(z > 0, more, less)
        no[k] += where(z > 0, less, more)
        votes[k] += where(z > 0, 1.0, 0.0)
        if own:
            entropy += log(1 + odds) - against * less
    return entropy


@kernel
def score_per_class(
    address: int,
    dtype: np.dtype,
    shape: tuple[int, int, int],
    strides: tuple[int, int, int],
    scratch: int,
    out: Outputs,
    start: int,
    stop: int,
) -> None:
    members, _, classes = shape
    member_stride, item_stride, class_stride = strides
    size, zero = BLOCK * VECTOR_BYTES, splat(0.0)
    yes, no = vectors_at(scratch, FLOAT32), vectors_at(scratch + size, FLOAT32)
    votes, tile = vectors_at(scratch + 2 * size, FLOAT32), vectors_at(scratch + 3 * size, dtype)
    disputed = out.kl_consensus != 0 and members > 1
    for item in range(start, stop, LANES):
        count, sure, closest, canary = min(LANES, stop - item), splat(1.0), zero, zero
        soft = soft_error = hard = hard_error = gap = gap_error = zero
        for first in range(0, classes, BLOCK):
            width, own, entropy, split = min(BLOCK, classes - first), zero, zero, zero
            for k in range(width):
                yes[k] = no[k] = votes[k] = zero
            for member in range(members):
                offset = member * member_stride + item * item_stride + first * class_stride
                rows = advance(numbers_at(address, dtype), offset)
                load_narrow(tile, rows, count, item_stride, width, class_stride)
                own += add_member(tile, width, yes, no, votes, disputed)
            for k in range(width):
                p, q = yes[k] / members, no[k] / members
                canary += p
                sure = maximum(sure * maximum(p, q), 1e-20)  # Clear of the slow denormal numbers.
                closest = maximum(closest, minimum(p, q))
                if out.entropy | out.kl_consensus:
                    entropy += binary_entropy(p, q)
                if out.vote_entropy:
                    split += binary_entropy(votes[k] / members, (members - votes[k]) / members)
            soft, soft_error = add_exactly(soft, soft_error, entropy)
            hard, hard_error = add_exactly(hard, hard_error, split)
            if disputed:
                gap, gap_error = add_exactly(gap, gap_error, entropy - own / members)
        broken = canary - canary  # NaN or 0
        write(out.least_confidence, item, count, maximum(1 - sure, 0) + broken)
        write(out.margin, item, count, 2 * closest + broken)
        write(out.entropy, item, count, maximum(soft, 0) + broken)
        write(out.vote_entropy, item, count, maximum(hard, 0) + broken)
        write(out.kl_consensus, item, count, maximum(gap, 0) + broken)
