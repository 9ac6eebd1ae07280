"""The images that are not embedded yet, in a seeded order, so that those done are a fair sample."""

from time import monotonic

import numpy as np
from torch import Tensor

from deepal.data import Data
from deepal.features.features import Features
from deepal.records import Ids
from deepal.runtime.seeds import derive

FIRST_SAMPLE = 128  # images, which are embedded before the first batch is chosen
TIMED_STEP = 1024  # images, between two looks at the clock


class Backlog:
    """data: its pool and test set are `Features`.

    order: the pool's ids. The test set comes before them, since the first round ends with a test.
    """

    def __init__(self, data: Data, seed: int) -> None:
        assert isinstance(data.train, Features) and isinstance(data.test, Features | None)
        self.pool, self.test, self.first = data.train, data.test, FIRST_SAMPLE
        # Sorted draws, unlike a permutation, keep their order when the pool gains files.
        order = np.argsort(derive(seed, 0, "embedding").random(len(self.pool)))
        self.order = order[np.isin(order, self.pool.sample_ids(len(order)))]  # Not the missing.

    def __len__(self) -> int:
        return len(self.order)

    @property
    def ready(self) -> int:
        """How far into the order all is embedded."""
        done = self.pool.has(self.order)
        return len(done) if done.all() else int(done.argmin())

    @property
    def missing(self) -> int:
        return int((~self.pool.has(self.order)).sum()) + (self.test.missing if self.test else 0)

    @property
    def total(self) -> int:
        return len(self) + len(self.test or ())

    def first_features(self) -> Tensor:
        self.embed_up_to(self.first)
        return self.pool.fetch(self.order[: self.first])

    def embed_up_to(self, count: int) -> None:
        self.pool.fill(self.order[:count])

    def embed_for(self, seconds: float) -> None:
        """Go on through the order until the time is up."""
        end = monotonic() + seconds
        for count in range(self.ready, len(self), TIMED_STEP):
            if monotonic() >= end:
                return
            self.embed_up_to(count + TIMED_STEP)

    def parts(self, size: int) -> list[tuple[Features, Ids]]:
        """What is missing, in order, `size` images at a time."""
        queues = [(self.test, np.arange(len(self.test)))] if self.test else []
        queues.append((self.pool, self.order))
        missing = ((features, ids[~features.has(ids)]) for features, ids in queues)
        return [(f, ids[at : at + size]) for f, ids in missing for at in range(0, len(ids), size)]
