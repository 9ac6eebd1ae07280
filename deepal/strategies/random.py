"""The baseline that every other strategy must beat."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.base import ANY_TASK, Strategy


@dataclass
class Random(Strategy):
    picks_start = True
    supported_tasks = ANY_TASK

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        chances = 1 / (len(pool) - np.arange(k))
        return Query(pool.sample(k, rng), scores=np.zeros(k), probabilities=chances)
