"""What a run's figures must leave out, since the model was trained on it or on its group."""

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
        self.test, self.test_groups = data.test and Marks(data.test, cache), data.test_groups

    def groups_of(self, ids: Ids) -> Ids | None:
        return None if self.store.pool_groups is None else self.store.pool_groups[ids]

    def copies_in_pool(self, ids: Ids, trained: Ids | None = None) -> np.ndarray:
        """A mask. trained: the ids that a model has learnt, if not all the training labels."""
        trained = self._trained() if trained is None else trained
        return self.pool.copied_in(trained, self.pool, ids)

    def in_test_set(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the copies of trained items, and of the other items of trained groups."""
        assert self.test
        trained, everything = self._trained(), np.arange(len(self.test.source))
        copies = self.pool.copied_in(trained, self.test, everything)
        if self.test_groups is None or (groups := self.groups_of(trained)) is None:
            return copies, np.zeros_like(copies)
        return copies, np.isin(self.test_groups.codes, groups) & ~copies

    def _trained(self) -> Ids:
        store = self.store
        return np.array([id for id in store.labels_for("train") if id < len(store.pool)], np.int64)
