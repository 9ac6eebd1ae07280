"""k-center greedy, also called the core-set method."""

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.inference.geometry import nearest
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.base import ANY_TASK
from deepal.strategies.shortlist import FeatureStrategy, by_score


def k_center(features: Tensor, distance: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Pick k rows, each the farthest from all before it (Sener and Savarese, 2018).

    features: [n, D]. distance: [n], squared, to the nearest labelled item.
    Returns the rows, and how far away each was.
    """
    norms, rows, distances = features.square().sum(1), [], []
    for _ in range(k):
        row = distance.argmax(0, keepdim=True)
        rows.append(row)
        distances.append(distance[row].sqrt())
        to_row = (norms + norms[row] - 2 * (features @ features[row][0])).clamp_(min=0)
        distance = torch.minimum(distance, to_row).index_fill_(0, row, -1)
    return torch.cat(rows), torch.cat(distances).nan_to_num()


class KCenter(FeatureStrategy):
    picks_start = True
    supported_tasks = ANY_TASK

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features = pool.features(ids)
        distance, _ = nearest(features, pool.features(pool.labeled))

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            return k_center(features[rows], distance[rows], count)

        return by_score(ids, self.regions(features, k), k, pick)
