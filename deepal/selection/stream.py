"""Going through the arrivals, one decision each, until a query is full."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from math import ceil

import numpy as np

from deepal.config.run_config import StreamConfig
from deepal.pool import Pool
from deepal.records import Query
from deepal.runtime.seeds import derive, draw_seed
from deepal.selection.selector import Selector
from deepal.store.figures import Row
from deepal.streaming.order import shuffled, uniform_draws
from deepal.streaming.position import StreamPosition, save_starts, start_of
from deepal.streaming.rules import Random, Rule, Scorer

LARGEST_BLOCK = 1024


@dataclass
class StreamSelector(Selector):
    """initial: how many labels are bought at random."""

    rule: Rule
    arrivals: StreamConfig
    initial: int

    def pick(self, pool: Pool, k: int) -> Query | None:
        round, rate = self.store.round, self.arrivals.rate
        start = start_of(self.store, round)
        if start.seen >= self.store.items:
            return None
        if self.arrivals.shuffle and not start.seen:
            start.shuffled = self.store.items
        rule, lacking = self.rule, self.initial - len(pool.labeled)
        if lacking > 0:
            rule, k = Random(), min(k, lacking)
        scorer = rule.scorer(pool, derive(self.seed, round, "select"))
        place, closed, bought = deepcopy(start), self.store.closed, []
        for id, score, draw in self._arriving(start, scorer, block=ceil(k / rate / 4)):
            place.arrive(rate)
            chance = rule.chance(score, place, rate)
            if place.credit >= 1 and draw < chance and id not in closed:
                place.credit -= 1
                bought.append((id, score, 1 / chance))
                if len(bought) == k:
                    break
        # Until the query is on disk too, a resume comes back to `start` and decides the same.
        save_starts(self.store, {round: start, round + 1: place} if bought else {round: place})
        if not bought:
            return None
        ids, scores, importance = zip(*bought, strict=True)
        return Query(ids, scores, round=round, importance=importance if rule.weighted else None)

    def exhausted(self) -> str | None:
        seen = start_of(self.store, self.store.round).seen
        if seen < self.store.items or self.arrivals.watch:
            return None
        cure = "" if self.store.round else " That is too few for a label at this stream.rate."
        return f"The stream has ended, after {seen:,} items.{cure}"

    def measures(self) -> Row:
        return {"seen": start_of(self.store, self.store.round + 1).seen}

    def _arriving(
        self, start: StreamPosition, scorer: Scorer, block: int
    ) -> Iterator[tuple[int, float, float]]:
        """Each further item's id, score and draw. A score depends on no other item of its block."""
        total, block = self.store.items, min(max(block, 8), LARGEST_BLOCK)
        order_salt, draws_salt = (draw_seed(derive(self.seed, 0, x)) for x in ("order", "draws"))
        left_out = list(self.store.left_out)
        for first in range(start.seen, total, block):
            positions = np.arange(first, min(first + block, total))
            ids, drawn = positions.copy(), positions < start.shuffled
            ids[drawn] = shuffled(positions[drawn], start.shuffled, order_salt)
            scores, there = np.zeros(len(ids)), ~np.isin(ids, left_out)
            scores[there] = scorer(ids[there]).cpu().numpy()
            draws = uniform_draws(positions, draws_salt)
            yield from zip(ids.tolist(), scores.tolist(), draws, strict=True)
