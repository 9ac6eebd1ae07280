"""What a run's figures must leave out, since the model was trained on it or on its group."""

from functools import cached_property
from pathlib import Path

import numpy as np

from deepal.data import Data
from deepal.evaluation.copies import Marks
from deepal.records import Ids
from deepal.store.writer import Store


class Overlap:
    """data: as it was loaded, for its test set. cache: for the images' thumbnails."""

    def __init__(self, store: Store, data: Data, cache: Path) -> None:
        self.store, self.pool = store, Marks(store.pool, cache)
        self.test = data.test and Marks(data.test, cache)
        self.groups, self.test_groups = data.groups, data.test_groups

    def groups_of(self, ids: Ids) -> Ids | None:
        return None if self.store.pool_groups is None else self.store.pool_groups[ids]

    def copies_in_pool(self, ids: Ids, trained: Ids | None = None) -> np.ndarray:
        """A mask. trained: the ids that a model has learnt, if not all the training labels."""
        trained = self._trained() if trained is None else trained
        return self.pool.copied_in(trained, self.pool, ids)

    def copies_in_test_set(self) -> np.ndarray:
        assert self.test
        return self.pool.copied_in(self._trained(), self.test, np.arange(len(self.test.source)))

    @cached_property
    def test_of_pool_groups(self) -> np.ndarray:
        """A mask. It holds for every round, so that all are measured on the same items."""
        assert self.test
        if not (self.groups and self.test_groups):
            return np.zeros(len(self.test.source), bool)
        return np.isin(self.test_groups.codes, self.groups.codes)

    def _trained(self) -> Ids:
        store = self.store
        return np.array([id for id in store.labels_for("train") if id < len(store.pool)], np.int64)
