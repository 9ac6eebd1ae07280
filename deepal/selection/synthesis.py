"""A query of items that lie on the model's decision boundary."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from deepal import kernels
from deepal.data import Source
from deepal.inference.geometry import nearest_each
from deepal.pool import Pool
from deepal.records import Query
from deepal.runtime.seeds import derive
from deepal.selection.selector import PoolSelector
from deepal.store.synthetic import SyntheticItems
from deepal.synthesis.bisect import Bisect, bisect, doubted_rows, opposite_pairs
from deepal.synthesis.spaces import InputSpace, LatentSpace

CANDIDATES = 4000
BLOCK = 64  # Pairs that are bisected at once.
PATIENCE = 3  # The run stops after so many rounds in a row with no new label.


@dataclass
class SynthesisSelector(PoolSelector):
    """Until the model tells two classes apart, `strategy` picks real items.

    real: the pool as the whole model takes it. see: from such items to the learner's input.
    """

    method: Bisect
    made: SyntheticItems
    real: Source
    see: Callable[[Tensor], Tensor]
    device: torch.device

    def __post_init__(self) -> None:
        self.first_round, self.found_nothing = self.store.round, False

    def pick(self, pool: Pool, k: int) -> Query | None:
        self.made.forget(self.store.round)
        query = (self._synthesize(pool, k) if pool.trained else None) or super().pick(pool, k)
        self.found_nothing = query is None
        return query

    def exhausted(self) -> str | None:
        if self.method.nearest or self.found_nothing:
            return super().exhausted()
        since = self.store.round - PATIENCE
        if since < max(self.first_round, 1):
            return None
        if self.store.history[since - 1]["labels"] < len(self.store.log.labels):
            return None
        return (
            f"The labeler could tell nothing in {PATIENCE} queries running. "
            "Try method.nearest=true accept_changes=true."
        )

    @torch.no_grad()
    def _synthesize(self, pool: Pool, k: int) -> Query | None:
        round = self.store.round
        rng = derive(self.seed, round, "select")
        count = max(self.subset or CANDIDATES, k)
        ids = np.sort(pool.sample(count, rng))
        if not self.method.nearest:  # Labelled items make up for a pool that is small, or none.
            ids = np.union1d(ids, pool.labeled[pool.labeled < self.store.items][: count - len(ids)])
        features, logits = pool.features_and_logits(ids)
        if len((classes := logits.argmax(1)).unique()) < 2:
            return None
        pairs = (
            opposite_pairs(features, classes, doubted_rows(_margin(logits), k, rng)).cpu().numpy()
        )
        blocks = (ids[pairs[start : start + BLOCK]] for start in range(0, len(pairs), BLOCK))
        found = [self._between(pool, ends) for ends in blocks]
        items, places, margins = map(torch.cat, zip(*found, strict=True))
        if self.method.nearest:
            chosen = ids[nearest_each(places, features).cpu().numpy()]
            return Query(chosen, pool.scores(chosen, "margin"), round=round)
        return Query(self.made.add(round, items.cpu()), margins, round=round)

    @cached_property
    def space(self) -> InputSpace:
        if self.method.latent is None:
            return InputSpace(self.real, self.device)
        rng = derive(self.seed, 0, "latent")
        return LatentSpace(self.real, self.device, self.method.latent, rng)

    def _between(self, pool: Pool, ends: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """The item between each pair of ids [n, 2], its features, and its margin score."""
        space, network = self.space, pool.network
        inside, outside = (space.encode(self.real.fetch(ids.copy())) for ids in ends.T)
        points = bisect(
            inside, outside, lambda x: network.logits(self.see(space.decode(x))).argmax(1)
        )
        seen = self.see(items := space.decode(points))
        return items, network.features(seen), _margin(network.logits(seen))


def _margin(logits: Tensor) -> Tensor:
    return kernels.score(logits, ["margin"])["margin"]
