"""Scores logits that lie in memory."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from deepal.kernels.cpu.buffers import DTYPES, new_outputs, new_scratch
from deepal.kernels.cpu.jit import kernel
from deepal.kernels.cpu.simd import LANES, advance, numbers_at
from deepal.kernels.cpu.tally import (
    Outputs,
    add_member,
    clear,
    new_tally,
    tally_bytes,
    write_scores,
)
from deepal.kernels.cpu.threads import spread
from deepal.kernels.cpu.tiles import load_narrow, load_wide

WIDE = 192  # classes from which 16 rows outgrow L1, and one row repays the sums over lanes


def score(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """logits: [T, N, C], with any strides. Returns {name: float32 [N]}."""
    members, items, classes = shape = tuple(logits.shape)
    wide = classes >= WIDE
    scores, out = new_outputs(names, items)
    source = logits.data_ptr(), DTYPES[logits.dtype], shape, logits.stride()

    def work(start: int, stop: int) -> None:
        scratch = new_scratch(tally_bytes(classes // LANES + 1 if wide else classes))
        score_items(*source, wide, scratch.data_ptr(), out, start, stop)

    spread(work, items, members * classes, step=1 if wide else LANES)
    return scores


@kernel
def score_items(
    address: int,
    dtype: np.dtype,
    shape: tuple[int, int, int],
    strides: tuple[int, int, int],
    wide: bool,
    scratch: int,
    out: Outputs,
    start: int,
    stop: int,
) -> None:
    members, _, classes = shape
    member_stride, item_stride, class_stride = strides
    logits = numbers_at(address, dtype)
    tally = new_tally(scratch, dtype, members, classes, wide, out)
    step = 1 if wide else LANES
    for item in range(start, stop, step):
        count = min(step, stop - item)
        clear(tally)
        for member in range(members):
            rows = advance(logits, member * member_stride + item * item_stride)
            if wide:
                load_wide(tally.tile, rows, classes, class_stride)
            else:
                load_narrow(tally.tile, rows, count, item_stride, classes, class_stride)
            # The CPU's own prefetcher loses track of a stream for each member.
            add_member(tally, advance(rows, step * item_stride))
        write_scores(tally, item, count)
