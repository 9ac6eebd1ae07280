"""Scores logits of which each says yes or no to its own class, in one Triton kernel."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from deepal.kernels.cuda.kernels import FLOOR, LN2, LOG2E, kernel, write
from deepal.kernels.cuda.launch import WARP, Launch, fill
from deepal.kernels.reference import SCORES

WARPS, LOGITS_A_THREAD, WIDEST = 4, 4, 128


def score(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """logits: [T, N, C], with any strides. Returns {name: float32 [N]}, without a host sync."""
    return fill(plan, logits, names)


def plan(logits: Tensor, scores: dict[str, Tensor]) -> list[Launch]:
    members, items, classes = logits.shape
    width = min(triton.next_power_of_2(classes), WIDEST)
    rows = WARPS * WARP * LOGITS_A_THREAD // width
    strides = zip(("member_stride", "item_stride", "class_stride"), logits.stride(), strict=True)
    arguments = {"logits": logits, "items": items} | dict(strides)
    arguments |= {name: scores.get(name) for name in SCORES}
    arguments |= {"T": members, "C": classes, "ITEMS": rows, "WIDTH": width}
    return [Launch(score_per_class, triton.cdiv(items, rows), WARPS, arguments)]


@triton.jit
def binary_entropy(yes: tensor, no: tensor) -> tensor:
    return 0.0 - yes * tl.log(tl.where(yes > 0, yes, 1.0)) - no * tl.log(tl.where(no > 0, no, 1.0))


@kernel
def score_per_class(
    logits: tensor,
    least_confidence: tensor,
    margin: tensor,
    entropy: tensor,
    vote_entropy: tensor,
    kl_consensus: tensor,
    items: tensor,
    member_stride: tensor,
    item_stride: tensor,
    class_stride: tensor,
    T: constexpr,
    C: constexpr,
    ITEMS: constexpr,
    WIDTH: constexpr,
) -> None:
    """Score ITEMS items, WIDTH classes at a time. Past the last class, the answer is a sure no."""
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    row = tl.minimum(item, items - 1)[:, None] * item_stride
    zero = tl.zeros([ITEMS, WIDTH], tl.float32)
    sure, closest, soft, hard, gap, canary = zero, zero, zero, zero, zero, zero
    for start in range(0, C, WIDTH):
        c = start + tl.arange(0, WIDTH)[None, :]
        pointers = logits + row + c.to(tl.int64) * class_stride
        yes, no, votes, own = zero, zero, zero, zero
        for member in range(T):
            at = pointers + member * member_stride.to(tl.int64)
            z = tl.load(at, mask=c < C, other=float("-inf")).to(tl.float32)
            against = tl.maximum(-tl.abs(z) * LOG2E, FLOOR, propagate_nan=tl.PropagateNan.ALL)
            odds = tl.exp2(against)
            more = 1 / (1 + odds)
            less = odds * more
            yes += tl.where(z > 0, more, less)
            no += tl.where(z > 0, less, more)
            votes += tl.where(z > 0, 1.0, 0.0)
            if kl_consensus is not None:
                own += (tl.log2(1 + odds) - against * less) * LN2
        p, q = yes / T, no / T
        canary += p
        sure += tl.log2(tl.maximum(p, q))
        closest = tl.maximum(closest, tl.minimum(p, q))
        of_mean = binary_entropy(p, q)
        soft += of_mean
        hard += binary_entropy(votes / T, (T - votes) / T)
        gap += of_mean - own / T

    broken = tl.sum(canary, 1)
    write(least_confidence, item, items, 1 - tl.exp2(tl.sum(sure, 1)), broken)
    write(margin, item, items, 2 * tl.max(closest, 1), broken)
    write(entropy, item, items, tl.sum(soft, 1), broken)
    write(vote_entropy, item, items, tl.sum(hard, 1), broken)
    write(kl_consensus, item, items, tl.sum(gap, 1) * (T > 1), broken)
