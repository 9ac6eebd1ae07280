"""BatchBALD: what a batch of labels would tell about the model."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.geometry import blocks, entropy
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.parts import by_share
from deepal.strategies.shortlist import ByCommittee, picked


def batch_bald(p: Tensor, k: int, samples: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Greedily maximise the joint information of k labels on the members (Kirsch et al., 2019).

    p: [T, n, C]. Every way to label the picks so far is followed, with its chance and what it
    would say of the members, until there are more than `samples`. Then they are sampled.
    """
    members, count, classes = p.shape
    by_class = p.transpose(1, 2).reshape(members, classes * count)
    noise = entropy(p).mean(0)
    chance, belief = p.new_ones(1), p.new_full((1, members), 1 / members)
    rows, found = [], []
    for _ in range(k):
        gains = -noise
        for chances, beliefs in zip(
            *(blocks(x, 8 * count * classes) for x in (chance, belief)), strict=True
        ):
            gains += chances @ entropy(
                (beliefs @ by_class).view(-1, classes, count).transpose(1, 2)
            )
        row = gains.argmax(0, keepdim=True)
        rows.append(row)
        found.append(gains[row])
        noise.index_fill_(0, row, torch.inf)
        joint = (belief[:, None] * p[:, row][:, 0].T).flatten(0, 1)  # [ways × C, T]
        chance = chance.repeat_interleave(classes) * joint.sum(1)
        belief = joint / joint.sum(1, keepdim=True).clamp(min=1e-30)
        if len(chance) > samples:
            # Evenly spaced draws, which stray far less than independent ones.
            marks = (torch.arange(samples, device=p.device) + rng.random()) / samples
            ways = torch.searchsorted(chance.cumsum(0) / chance.sum(), marks)
            belief = belief[ways.clamp_(max=len(chance) - 1)]
            chance = p.new_full((samples,), 1 / samples)
    return torch.cat(rows), torch.cat(found)


@dataclass(kw_only=True)
class BatchBald(ByCommittee):
    """Among the candidates with the highest BALD score, which bounds what each can add."""

    samples: int

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("strategy.samples", self.samples)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        committee = self.convene(pool, rng)
        ids = pool.top(self.room(pool, k), "kl_consensus", committee).ids

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            p = pool.samples(ids[rows.cpu().numpy()], committee).softmax(2)
            return batch_bald(p, count, self.samples, rng)

        return picked(ids, *by_share(self.dealt(len(ids), k, pool.network.device), k, pick))
