"""What costly strategies share: they choose among a shortlist of candidates.

A batch that is too large to choose at once is chosen from one part of the shortlist at a time.
Parts have a bounded size, so the cost grows with the batch and not with its square.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import ClassVar

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.geometry import CELL, cells
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.strategies.base import Strategy
from deepal.strategies.committee import CommitteeSettings

# pick(rows, count) gives `count` positions among a part's rows, and a score for each.
Pick = Callable[[Tensor, int], tuple[Tensor, Tensor]]
# Where parts compete, one may supply this many times its share of the batch.
MOST_SHARES = 3


@dataclass(kw_only=True)
class ShortlistStrategy(Strategy):
    """Looks at `candidates` items of the pool, or at more if the batch is large."""

    candidates_per_pick: ClassVar[int] = 4
    candidates: int

    def __post_init__(self) -> None:
        checks.whole("strategy.candidates", self.candidates)

    def shortlist_size(self, pool: Pool, k: int) -> int:
        return min(max(self.candidates, self.candidates_per_pick * k), len(pool))

    def sample(self, pool: Pool, k: int, rng: Generator) -> Ids:
        """Draw the shortlist uniformly. Its random order is what breaks ties."""
        return pool.sample(self.shortlist_size(pool, k), rng)

    def interleaved(self, count: int, k: int, device: torch.device) -> list[Tensor]:
        """Split the rows of `count` candidates into parts that are alike, by taking turns."""
        parts = min(k, math.ceil(count / self.candidates))
        return [torch.arange(first, count, parts, device=device) for first in range(parts)]

    def regions(self, features: Tensor, k: int) -> list[Tensor]:
        """Split the rows of the candidates into parts that lie apart in feature space."""
        if len(features) <= self.candidates:
            return cells(features, 1)
        return cells(features, min(k, math.ceil(len(features) / min(self.candidates, CELL))))


class FeatureStrategy(ShortlistStrategy):
    """Chooses by the candidates' features."""

    def check(self, network: Network) -> None:
        network.require_features()


@dataclass(kw_only=True)
class CommitteeStrategy(CommitteeSettings, ShortlistStrategy):
    """Chooses by what the members of a committee predict for the candidates."""

    def __post_init__(self) -> None:
        CommitteeSettings.__post_init__(self)
        ShortlistStrategy.__post_init__(self)
        self.require_several()


def query_for(ids: Ids, rows: Tensor, scores: Tensor) -> Query:
    """The query for the positions `rows` among the candidates `ids`."""
    return Query(ids[rows.cpu().numpy()], scores)


def highest(ids: Ids, scores: Tensor, k: int) -> Query:
    rows = torch.argsort(scores, descending=True, stable=True)[:k]
    return query_for(ids, rows, scores[rows])


def by_share(ids: Ids, parts: Sequence[Tensor], k: int, pick: Pick) -> Query:
    """Query k of `ids`. Each part supplies its share, and the parts alternate in the query."""
    counts = _shares(parts, k)
    rows, scores = _pick_from_each(parts, counts, pick)
    turns = torch.cat([torch.arange(count, device=rows.device) / count for count in counts])
    order = turns.argsort(stable=True)
    return query_for(ids, rows[order], scores[order])


def by_score(ids: Ids, parts: Sequence[Tensor], k: int, pick: Pick) -> Query:
    """Query k of `ids`, letting the parts compete. `pick` must be greedy, with falling scores.

    Where no pick changes a score in another part, this is the greedy choice among all the rows.
    """
    if len(parts) == 1:
        return by_share(ids, parts, k, pick)
    counts = _shares(parts, min(MOST_SHARES * k, len(ids)))
    rows, scores = _pick_from_each(parts, counts, pick)
    order = scores.argsort(descending=True, stable=True)[:k]
    return query_for(ids, rows[order], scores[order])


def _shares(parts: Sequence[Tensor], k: int) -> list[int]:
    """Divide k in proportion to the sizes of the parts."""
    ends = list(accumulate(map(len, parts), initial=0))
    return [k * end // ends[-1] - k * start // ends[-1] for start, end in pairwise(ends)]


def _pick_from_each(
    parts: Sequence[Tensor], counts: list[int], pick: Pick
) -> tuple[Tensor, Tensor]:
    rows, scores = [], []
    for part, count in zip(parts, counts, strict=True):
        if count:
            positions, part_scores = pick(part, count)
            rows.append(part[positions])
            scores.append(part_scores)
    return torch.cat(rows), torch.cat(scores)
