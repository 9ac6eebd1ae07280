"""Sampling by clusters, which keeps looking where the model is sure and may be wrong."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.strategies.shortlist import OnFeatures
from deepal.theory.hierarchy import Hierarchy


@dataclass(kw_only=True)
class Hierarchical(OnFeatures):
    """Draws from the clusters whose labels are the most mixed (Dasgupta and Hsu, 2008).

    The features change with every training, so each round builds its tree anew.
    """

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        labeled, labels = self._evidence(pool, rng)
        ids = np.concatenate([labeled, self.sample(pool, k, rng)])
        features = pool.features(ids).cpu().numpy().astype(float)
        hierarchy = Hierarchy(features, classes=int(labels.max(initial=1)) + 1)
        for row, label in enumerate(labels.tolist()):
            hierarchy.tell(row, label)
        hierarchy.refine()
        draws = sorted((hierarchy.draw(rng) for _ in range(k)), key=lambda draw: -draw[1])
        rows, doubts = zip(*draws, strict=True)
        return Query(ids[list(rows)], np.array(doubts))

    def _evidence(self, pool: Pool, rng: Generator) -> tuple[Ids, Ids]:
        """Labelled ids and their classes: at most `candidates`, as the tree's cost is quadratic."""
        kept = rng.permutation(len(pool.labeled))[: self.candidates]
        ids = pool.labeled[kept]
        if pool.labels is None:  # The model trained on these items, so it knows most of them.
            return ids, pool.logits(ids).argmax(1).cpu().numpy()
        return ids, pool.labels[kept]
