"""Scores features under a small folded head, whose logits go from registers to the tally.

A BLAS call would use torch's threads, which spin between calls while ours need the cores, and it
would multiply by every zero that dropout left in the weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from deepal.kernels.cpu.buffers import DTYPES, new_outputs, new_scratch
from deepal.kernels.cpu.jit import helper, kernel
from deepal.kernels.cpu.simd import LANES, Value, advance, fma, numbers_at, splat, vectors_at
from deepal.kernels.cpu.tally import (
    FLOAT32,
    VECTOR_BYTES,
    Outputs,
    add_member,
    clear,
    new_tally,
    tally_bytes,
    write_scores,
)
from deepal.kernels.cpu.threads import spread
from deepal.kernels.cpu.tiles import load_narrow

PANEL = 5  # classes at a time: ten of AVX2's 16 registers, enough to keep its multipliers busy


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
    scores, out = new_outputs(names, items)
    source = features.data_ptr(), DTYPES[features.dtype], width, features.stride()

    def work(start: int, stop: int) -> None:
        scratch = new_scratch(width * VECTOR_BYTES + tally_bytes(head.bias.shape[1]))
        score_features(*source, head, scratch.data_ptr(), out, start, stop)

    spread(work, items, width + len(head.counts) * head.classes, step=LANES)
    return scores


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
def score_features(
    address: int,
    dtype: np.dtype,
    width: int,
    strides: tuple[int, int],
    head: Panels,
    scratch: int,
    out: Outputs,
    start: int,
    stop: int,
) -> None:
    members = len(head.counts)
    item_stride, feature_stride = strides
    columns = vectors_at(scratch, FLOAT32)
    tally = new_tally(scratch + width * VECTOR_BYTES, FLOAT32, members, head.classes, False, out)
    for item in range(start, stop, LANES):
        count = min(LANES, stop - item)
        rows = advance(numbers_at(address, dtype), item * item_stride)
        load_narrow(columns, rows, count, item_stride, width, feature_stride)
        clear(tally)
        for member in range(members):
            multiply(tally.tile, columns, head, member)
            add_member(tally, advance(rows, LANES * item_stride))
        write_scores(tally, item, count)
