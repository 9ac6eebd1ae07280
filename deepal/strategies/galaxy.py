"""GALAXY: bisecting, for each class, the pool in the order of that class's margin."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from deepal.data.source import spread
from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.strategies.shortlist import ShortlistStrategy

NEVER = 1 << 30
MOST_LABELLED, MOST_GRAPHS = 2000, 200


def bisection(
    places: Ids, is_member: np.ndarray, total: int, reach: int, rng: Generator
) -> tuple[int, int, int] | None:
    """The middle of the shortest path from a labelled member of a class to a labelled other item.

    Each class has a line of `total` items, whose edges span up to `reach` places. The reach grows
    until there is such a path. places: [C, L], of the labelled items, rising. is_member: [C, L].
    Returns the class's row, the place in its line and the reach, or None if the labels all agree.
    """
    left, right = places[:, :-1], places[:, 1:]
    is_cut, is_apart = is_member[:, :-1] != is_member[:, 1:], right - left > 1
    if not is_cut.any():
        return None
    # A path between two neighbours must go by the nearest unlabelled item on either side.
    edge = np.ones((len(places), 1), bool)
    before = np.maximum.accumulate(np.where(np.c_[edge, is_apart], places, 0), 1)[:, :-1] - 1
    ends = np.where(np.c_[is_apart, edge], places, NEVER)[:, ::-1]
    after = np.minimum.accumulate(ends, 1)[:, ::-1][:, 1:] + 1
    back = np.where(before >= 0, right - before, NEVER)
    forth = np.where(after < total, after - left, NEVER)
    needed = np.where(is_cut, np.where(is_apart, 1, np.minimum(back, forth)), NEVER)
    reach = max(reach, int(needed.min()))
    lengths = np.where(needed <= reach, np.maximum(-((left - right) // reach), 2), NEVER)
    row, at = rng.choice(np.argwhere(lengths == lengths.min()))
    if is_apart[row, at]:
        return row, (left[row, at] + right[row, at]) // 2, reach
    return row, (before if back[row, at] <= forth[row, at] else after)[row, at], reach


def galaxy(p: np.ndarray, labels: Ids, k: int, rng: Generator) -> Ids:
    """Pick k rows of p [n, C], the model's probabilities. Its first rows have the `labels`.

    The paper has each answer before its next pick. Here, one is drawn from the model.
    """
    sure, classes = p.max(1), rng.permutation(np.unique(labels))[:MOST_GRAPHS]
    lines = np.array([np.lexsort((sure, p[:, c] - sure)) for c in classes], int).reshape(-1, len(p))
    ranks, known, reach = lines.argsort(1), np.full(len(p), -1), 1
    known[: len(labels)], picks = labels, []
    for _ in range(k):
        places = np.sort(ranks[:, known >= 0], 1)
        is_member = known[np.take_along_axis(lines, places, 1)] == classes[:, None]
        if found := bisection(places, is_member, len(p), reach, rng):
            row, place, reach = found
        picks.append(pick := lines[row, place] if found else rng.choice(np.flatnonzero(known < 0)))
        known[pick] = (p[pick] / rng.exponential(size=p.shape[1])).argmax()
    return np.array(picks)


@dataclass(kw_only=True)
class Galaxy(ShortlistStrategy):
    """For pools with rare classes (Zhang, Katz-Samuels and Nowak, 2022)."""

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        some = spread(len(pool.labeled), MOST_LABELLED)
        ids = np.r_[pool.labeled[some], self.sample(pool, k, rng)]
        p = pool.logits(ids).cpu().double().softmax(1).numpy()
        return Query(ids[galaxy(p, pool.known_classes()[some], k, rng)], np.arange(k, 0, -1) / k)
