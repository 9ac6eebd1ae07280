"""Sampling by clusters, which keeps looking where the model is sure and may be wrong."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.strategies.shortlist import FeatureStrategy, by_share
from deepal.theory.hierarchy import Hierarchy


class Hierarchical(FeatureStrategy):
    """Draws from the clusters whose labels are the most mixed (Dasgupta and Hsu, 2008).

    The features change with every training, so each round builds its tree anew.
    """

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        labeled, labels = self._known_labels(pool, rng)
        ids = self.sample(pool, k, rng)

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            points = np.concatenate([labeled, ids[rows.numpy()]])
            features = pool.features(points).cpu().numpy().astype(float)
            hierarchy = Hierarchy(features, classes=int(labels.max(initial=1)) + 1)
            for point, label in enumerate(labels.tolist()):
                hierarchy.tell(point, label)
            hierarchy.refine()
            draws = sorted((hierarchy.draw(rng) for _ in range(count)), key=lambda draw: -draw[1])
            drawn, errors = map(np.array, zip(*draws, strict=True))
            return torch.from_numpy(drawn - len(labeled)), torch.from_numpy(errors)

        return by_share(ids, self.interleaved(len(ids), k, torch.device("cpu")), k, pick)

    def _known_labels(self, pool: Pool, rng: Generator) -> tuple[Ids, Ids]:
        """Labelled ids and their classes: at most `candidates`, as the tree's cost is quadratic."""
        kept = rng.permutation(len(pool.labeled))[: self.candidates]
        ids = pool.labeled[kept]
        if pool.labels is None:  # The model trained on these items, so it knows most of them.
            return ids, pool.logits(ids).argmax(1).cpu().numpy()
        return ids, pool.labels[kept]
