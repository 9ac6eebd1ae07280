"""Picks k items from a stream of scores, in constant memory and with no host sync."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepal.data.transfer import send
from deepal.records import Ids, Query

LEAST_SCORE = 1e-12  # So that every item can be drawn.
LEAST_MERGE = 4096  # Items. Merging fewer into the top-k would take just as long.
_LOW_32_BITS = 0xFFFFFFFF


def scramble(ids: Tensor, salt: int) -> Tensor:
    """A hash of each id into 32 bits. Every step can be undone, so ids below 2³² never collide."""
    x = (ids ^ salt) & _LOW_32_BITS
    for multiplier in (0x21F0AAAD, 0x735A2D97, 0x2C1B3C6D):  # Odd, and too small to overflow.
        x = (((x ^ (x >> 15)) * multiplier) + salt) & _LOW_32_BITS
    return x ^ (x >> 15)


def rank_keys(scores: Tensor, ids: Tensor, salt: int) -> Tensor:
    """Integers that sort as the scores do, with NaN on top and ties broken by the hash."""
    bits = (scores + 0.0).view(torch.int32).long()  # Adding zero turns −0 into +0.
    ordered = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    ordered = torch.where(scores.isnan(), 0x7FFFFFFF, ordered)
    return ordered * (1 << 32) + scramble(ids, salt)


class TopK:
    """A running top-k, best first. A NaN comes first, so that it gets noticed.

    Items are ranked by `keys`, which default to their `scores`.
    """

    def __init__(self, k: int, salt: int, device: torch.device) -> None:
        self.k, self.salt = k, salt
        self.ids = torch.empty(0, dtype=torch.int64, device=device)
        self.keys = self.scores = torch.empty(0, dtype=torch.float32, device=device)

    def add(self, ids: Ids, scores: Tensor, keys: Tensor | None = None) -> None:
        keys = scores if keys is None else keys
        if keys.is_cpu and len(self.ids) == self.k:
            # Few pass the cut-off. On a GPU, counting them would mean waiting for it.
            passed = np.flatnonzero(~(keys.numpy() < self.keys[-1].item()))
            if not len(passed):
                return
            ids, scores, keys = ids[passed], scores[passed], keys[passed]
        all_ids = torch.cat([self.ids, send(ids, self.ids.device)])
        scores, keys = torch.cat([self.scores, scores]), torch.cat([self.keys, keys])
        best = rank_keys(keys, all_ids, self.salt).topk(min(self.k, len(all_ids))).indices
        self.ids, self.scores, self.keys = all_ids[best], scores[best], keys[best]


class Finalists(NamedTuple):
    """The best k of a part of the pool, on the host. weight: the whole part's sampling weight."""

    ids: Ids
    scores: Tensor
    keys: Tensor
    weight: float


@dataclass(frozen=True)
class Ranking:
    """How to pick k items: the highest scores, or with a `power`, draws without replacement.

    An item's weight is (score + plus) ** power. It gets an exponential arrival time with that
    rate, and the order of arrival is the order of the draws. The time comes from the item's hash,
    so neither chunks nor processes change it.
    """

    k: int
    salt: int
    power: float | None = None
    plus: float = 0.0

    def over(self, chunks: Iterable[tuple[Ids, Tensor]], device: torch.device) -> Finalists:
        """Rank one part of the pool, given as chunks of ids with their scores."""
        best = TopK(self.k, self.salt, device)
        precise = torch.float32 if device.type == "mps" else torch.float64
        total = torch.zeros((), dtype=precise, device=device)
        for ids, scores in _merge_small(chunks):
            if self.power is None:
                best.add(ids, scores)
                continue
            scores = (scores + self.plus).clamp_(min=LEAST_SCORE)
            uniform = (scramble(send(ids, device), self.salt).float() + 0.5) / 2**32
            time = -torch.log1p(-uniform.clamp(max=1 - 2**-24))
            best.add(ids, scores, keys=self.power * scores.log() - time.log())
            total += (scores.to(precise) ** self.power).sum()
        return Finalists(best.ids.cpu().numpy(), best.scores.cpu(), best.keys.cpu(), total.item())

    def decide(self, parts: Sequence[Finalists]) -> Query:
        """The query, from the finalists of each part of the pool."""
        best = TopK(self.k, self.salt, torch.device("cpu"))
        for part in parts:
            best.add(part.ids, part.scores, part.keys)
        if self.power is None:
            return Query(best.ids, best.scores)
        weights = best.scores.double() ** self.power
        never_drawn = (sum(part.weight for part in parts) - weights.sum()).clamp(min=0)
        undrawn = never_drawn + weights.flip(0).cumsum(0).flip(0)
        return Query(best.ids, best.scores, probabilities=weights / undrawn)


def _merge_small(chunks: Iterable[tuple[Ids, Tensor]]) -> Iterator[tuple[Ids, Tensor]]:
    """The same ids and scores, with small chunks put together."""
    chunks = iter(chunks)
    for ids, scores in chunks:
        parts, count = [(ids, scores)], len(ids)
        while count < LEAST_MERGE and (part := next(chunks, None)):
            parts.append(part)
            count += len(part[0])
        if len(parts) > 1:
            ids, scores = np.concatenate([p[0] for p in parts]), torch.cat([p[1] for p in parts])
        yield ids, scores
