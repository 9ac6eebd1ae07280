"""EPIG: what a label would tell about the model's predictions."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.geometry import blocks, entropy
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.shortlist import CommitteeStrategy, highest


def epig(p: Tensor, targets: Tensor) -> Tensor:
    """[n]: the mean information of each item's label on a target's (Bickford Smith et al., 2023).

    p: [T, n, C]. targets: [T, m, C]. I(y; y*) = H(y) + H(y*) − H(y, y*).
    """
    members, count, classes = targets.shape
    target_p = targets.flatten(1) / members
    parts = blocks(p.permute(1, 2, 0), 8 * count * classes**2)
    joint = torch.cat([entropy((part @ target_p).flatten(1)) / count for part in parts])
    return entropy(p.mean(0)) + entropy(targets.mean(0)).mean() - joint


@dataclass(kw_only=True)
class Epig(CommitteeStrategy):
    """The targets are a uniform sample of the pool."""

    targets: int

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("strategy.targets", self.targets)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        committee, ids = self.convene(pool, rng), self.sample(pool, k, rng)
        p = pool.samples(ids, committee).softmax(2)
        targets = pool.samples(pool.sample(self.targets, rng), committee).softmax(2)
        return highest(ids, epig(p, targets), k)
