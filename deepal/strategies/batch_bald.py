"""BatchBALD: what a batch of labels would tell about the model."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.geometry import entropy, spans
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.shortlist import CommitteeStrategy, by_share


def batch_bald(p: Tensor, k: int, samples: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Greedily maximise the joint information of k labels on the members (Kirsch et al., 2019).

    p: [T, n, C]. Each labelling of the picks so far is tracked with its probability and its
    posterior over the members. Once there are more than `samples` labellings, they are sampled.
    """
    members, count, classes = p.shape
    by_class = p.transpose(1, 2).reshape(members, classes * count)
    member_entropy = entropy(p).mean(0)
    probability, posterior = p.new_ones(1), p.new_full((1, members), 1 / members)
    rows, scores = [], []
    for _ in range(k):
        gains = -member_entropy
        for part in spans(len(probability), 8 * count * classes):
            predicted = (posterior[part] @ by_class).view(-1, classes, count)
            gains += probability[part] @ entropy(predicted.transpose(1, 2))
        row = gains.argmax(0, keepdim=True)
        rows.append(row)
        scores.append(gains[row])
        member_entropy.index_fill_(0, row, torch.inf)
        joint = (posterior[:, None] * p[:, row][:, 0].T).flatten(0, 1)  # [labellings × C, T]
        probability = probability.repeat_interleave(classes) * joint.sum(1)
        posterior = joint / joint.sum(1, keepdim=True).clamp(min=1e-30)
        if len(probability) > samples:
            # Evenly spaced draws, which stray far less than independent ones.
            marks = (torch.arange(samples, device=p.device) + rng.random()) / samples
            kept = torch.searchsorted(probability.cumsum(0) / probability.sum(), marks)
            posterior = posterior[kept.clamp_(max=len(probability) - 1)]
            probability = p.new_full((samples,), 1 / samples)
    return torch.cat(rows), torch.cat(scores)


@dataclass(kw_only=True)
class BatchBald(CommitteeStrategy):
    """Shortlists by the BALD score, which is an upper bound on what an item can add."""

    samples: int

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("strategy.samples", self.samples)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        committee = self.convene(pool, rng)
        ids = pool.top(self.shortlist_size(pool, k), "kl_consensus", committee).ids

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            p = pool.samples(ids[rows.cpu().numpy()], committee).softmax(2)
            return batch_bald(p, count, self.samples, rng)

        return by_share(ids, self.interleaved(len(ids), k, pool.network.device), k, pick)
