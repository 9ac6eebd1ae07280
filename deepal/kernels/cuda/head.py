"""From feature rows to scores through one linear head, in one Triton kernel.

Each row is read once, in its own dtype, and its logits stay in registers. The product runs on
tensor cores, since float32 arithmetic could not keep up with the memory. To keep float32's
accuracy there, float16 rows meet each weight as the sum of two float16 numbers, and other rows
take Triton's product of three TF32 terms.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional
from triton.language import constexpr, tensor

from deepal.kernels.cuda.kernels import INF, LN2, shift, write
from deepal.kernels.cuda.launch import MAX_WARPS, Launch, Outputs, fill

ITEMS = 128  # rows of a program, which shares one read of the weights among them
STEP_BYTES = 128  # of a row at a time: one cache line
LEAST_CLASSES = 16  # the narrowest product that Triton takes
LOW_SCALE = constexpr(2048.0)  # keeps the second half of a weight out of float16's subnormals


class FusedHead:
    """weight: float32 [C, D], of up to 128 classes. bias: float32 [C]."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.classes, self.width = weight.shape
        classes = max(triton.next_power_of_2(self.classes), LEAST_CLASSES) - self.classes
        padded = functional.pad(weight, (0, -self.width % STEP_BYTES, 0, classes))
        # Each class is scaled to a largest weight of 1, so that float16 can hold any head.
        self.scale = padded.abs().amax(1).clamp(min=torch.finfo().tiny)
        self.weight = (padded / self.scale[:, None]).contiguous()
        self.bias = functional.pad(bias, (0, classes))

    def score(self, features: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        """features: [N, D] of up to 32 bits, with any strides. Returns {name: float32 [N]}."""
        return fill(self.plan, features[None], names)

    def plan(self, features: Tensor, outputs: Outputs) -> list[Launch]:
        """features: [1, N, D]."""
        items, (classes, width) = features.shape[1], self.weight.shape
        high, low = self._halves if features.dtype == torch.float16 else (self.weight, None)
        # The widest head takes half steps, to fit the 99 KB of shared memory of small cards.
        step = STEP_BYTES // high.itemsize // (2 if classes > 64 else 1)
        arguments = {
            "features": features,
            "high": high,
            "low": low,
            "scale": self.scale,
            "bias": self.bias,
            **outputs,
            "items": items,
            "item_stride": features.stride(1),
            "feature_stride": features.stride(2),
            "C": self.classes,
            "D": self.width,
            "PADDED_C": classes,
            "PADDED_D": width,
            "ITEMS": ITEMS,
            "STEP": step,
        }
        return [Launch(score_features, triton.cdiv(items, ITEMS), MAX_WARPS, arguments)]

    @cached_property
    def _halves(self) -> tuple[Tensor, Tensor]:
        high = self.weight.half()
        return high, ((self.weight - high) * LOW_SCALE.value).half()


@triton.jit(do_not_specialize=["items"])
def score_features(
    features: tensor,
    high: tensor,
    low: tensor,
    scale: tensor,
    bias: tensor,
    least_confidence: tensor,
    margin: tensor,
    entropy: tensor,
    vote_entropy: tensor,
    kl_consensus: tensor,
    items: tensor,
    item_stride: tensor,
    feature_stride: tensor,
    C: constexpr,
    D: constexpr,
    PADDED_C: constexpr,
    PADDED_D: constexpr,
    ITEMS: constexpr,
    STEP: constexpr,
) -> None:
    """Score ITEMS rows. A weight is (high + low / LOW_SCALE) · scale, and low may be None."""
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    rows = features + tl.minimum(item, items - 1)[:, None] * item_stride
    c = tl.arange(0, PADDED_C)[None, :]
    product = tl.zeros([ITEMS, PADDED_C], tl.float32)
    correction = tl.zeros([ITEMS, PADDED_C], tl.float32)
    for start in range(0, D, STEP):
        d = start + tl.arange(0, STEP)
        x = tl.load(rows + d[None, :].to(tl.int64) * feature_stride, mask=d[None, :] < D, other=0.0)
        at = c * PADDED_D + d[:, None]
        if low is None:
            product = tl.dot(x.to(tl.float32), tl.load(high + at), product, "tf32x3")
        else:
            product = tl.dot(x, tl.load(high + at), product)
            correction = tl.dot(x, tl.load(low + at), correction)

    z = (product + correction / LOW_SCALE) * tl.load(scale + c) + tl.load(bias + c)
    z = tl.where(c < C, z, -INF)
    top, winner = tl.max(z, 1, return_indices=True)
    shifted = shift(z, top[:, None])
    e = tl.exp2(shifted)  # 1 for the winner
    total = tl.sum(e, 1)  # NaN if the item's logits are invalid
    second = tl.max(tl.where(c == winner[:, None], 0.0, e), 1)
    write(least_confidence, item, items, 1 - 1 / total, total)
    write(margin, item, items, 1 - (1 - second) / total, total)
    write(entropy, item, items, (tl.log2(total) - tl.sum(e * shifted, 1) / total) * LN2, total)
    write(vote_entropy, item, items, tl.zeros_like(total), total)  # One member never disagrees.
    write(kl_consensus, item, items, tl.zeros_like(total), total)
