"""The k best of a stream of scores, in constant memory and with no wait for the device."""

import torch
from torch import Tensor

from deepal.data.transfer import send
from deepal.records import Ids

_LOW = 0xFFFFFFFF


def scramble(ids: Tensor, salt: int) -> Tensor:
    """A hash of each id into 32 bits. Every step can be undone, so ids below 2³² never collide."""
    x = (ids ^ salt) & _LOW
    for multiplier in (0x21F0AAAD, 0x735A2D97, 0x2C1B3C6D):  # Odd, and too small to overflow.
        x = (((x ^ (x >> 15)) * multiplier) + salt) & _LOW
    return x ^ (x >> 15)


def rank_keys(scores: Tensor, ids: Tensor, salt: int) -> Tensor:
    """Integers that sort as the scores do, with NaN on top and ties broken by the hash."""
    bits = (scores + 0.0).view(torch.int32).long()  # Adding zero turns −0 into +0.
    ordered = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    ordered = torch.where(scores.isnan(), 0x7FFFFFFF, ordered)
    return ordered * (1 << 32) + scramble(ids, salt)


class TopK:
    """`ids` and `scores` are the best so far, best first. A NaN comes first, so it gets noticed."""

    def __init__(self, k: int, salt: int, device: torch.device) -> None:
        self.k, self.salt = k, salt
        self.ids = torch.empty(0, dtype=torch.int64, device=device)
        self.scores = torch.empty(0, dtype=torch.float32, device=device)

    def add(self, ids: Ids, scores: Tensor) -> None:
        if scores.is_cpu and len(self.ids) == self.k:
            # Few pass the cut-off. On a GPU, counting them would mean waiting for it.
            passed = ~(scores.numpy() < self.scores[-1].item())
            if not passed.any():
                return
            ids, scores = ids[passed], scores[torch.from_numpy(passed)]
        rivals = torch.cat([self.ids, send(ids, self.ids.device)])
        scores = torch.cat([self.scores, scores.float()])
        best = rank_keys(scores, rivals, self.salt).topk(min(self.k, len(rivals))).indices
        self.ids, self.scores = rivals[best], scores[best]
