"""A batch that is too large to choose at once, chosen from one part of the candidates at a time.

Parts have a bounded size, so the cost grows with the batch and not with its square.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

# From a part's rows and a count, to that many positions among those rows and their scores.
Pick = Callable[[Tensor, int], tuple[Tensor, Tensor]]

# A part may supply this many times its share, where parts compete.
MOST_SHARES = 3


def shares(sizes: Sequence[int], k: int) -> list[int]:
    """k, divided in proportion to the `sizes`.

    >>> shares([10, 10, 5], 10)
    [4, 4, 2]
    """
    total = sum(sizes)
    ends = [k * end // total for end in accumulate(sizes, initial=0)]
    return [end - start for start, end in pairwise(ends)]


def by_share(parts: Sequence[Tensor], k: int, pick: Pick) -> tuple[Tensor, Tensor]:
    """k rows and their scores. Each part supplies its share, and they take turns in the order."""
    counts = shares([len(part) for part in parts], k)
    rows, scores = _picks(parts, counts, pick)
    turns = torch.cat([torch.arange(count, device=rows.device) / count for count in counts])
    order = turns.argsort(stable=True)
    return rows[order], scores[order]


def by_score(parts: Sequence[Tensor], k: int, pick: Pick) -> tuple[Tensor, Tensor]:
    """k rows and their scores, for a greedy `pick` whose scores fall. The parts compete.

    Where no pick changes a score in another part, this is the greedy choice among all the rows.
    """
    if len(parts) == 1:
        return _picks(parts, [k], pick)
    sizes = [len(part) for part in parts]
    rows, scores = _picks(parts, shares(sizes, min(MOST_SHARES * k, sum(sizes))), pick)
    order = scores.argsort(descending=True, stable=True)[:k]
    return rows[order], scores[order]


def _picks(parts: Sequence[Tensor], counts: Sequence[int], pick: Pick) -> tuple[Tensor, Tensor]:
    rows, scores = [], []
    for part, count in zip(parts, counts, strict=True):
        if count:
            places, found = pick(part, count)
            rows.append(part[places])
            scores.append(found)
    return torch.cat(rows), torch.cat(scores)
