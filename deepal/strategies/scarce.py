"""Picks for the classes that have no label, or far fewer than the rest."""

from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from deepal.inference.task import task_for
from deepal.pool import Pool
from deepal.records import NONE_OF_THESE, Ids

# Chosen on the validation splits of benchmarks/cases.py.
SHARE, FIRST_SHARE = 0.15, 0.05  # of a batch; less while no label has tested the names
SCARCE = 1 / 3  # of the mean class's labels
LEAST_TRUST = 0.05
MOST_SEARCHED = 100_000  # items a round, which spares a large pool a second pass


def seek_scarce(pool: Pool, k: int, sample: Ids, rng: Generator) -> Ids:
    """A few of `k` picks: the likeliest items of scarce classes, in the pool or a sample of it.

    Classes with the fewest labels come first, and among them those that seem rarest in `sample`:
    the other picks will meet the common ones. A class with no label can be sought by its name only.
    """
    assert pool.labels is not None
    names = None if pool.trust and pool.trust.names < LEAST_TRUST else pool.names
    several, classes = pool.network.multilabel, pool.network.anatomy.classes
    counts = pool.labels.sum(0) if several else np.bincount(pool.labels, minlength=classes)
    few = SCARCE * counts.mean()
    # By chance, a class gives way to one with more labels, or an absent one would always be first.
    turn = counts + rng.integers(int(2 * few) + 1, size=len(counts))
    scarce = (counts <= few) & ((counts > 0) | (names is not None))
    scarce &= [name != NONE_OF_THESE for name in pool.classes] if pool.classes else True
    room = min(int((SHARE if pool.trained else FIRST_SHARE) * k + rng.random()), k - 1)
    if not (room and scarce.any()):
        return np.empty(0, np.int64)
    expected = task_for(several).probabilities(pool.logits(sample)).sum(0)
    order = np.lexsort((expected.cpu().numpy(), turn))
    sought = order[scarce[order]][:room]
    columns = torch.as_tensor(sought, device=pool.network.device)
    unseen = torch.as_tensor(counts[sought] == 0, device=columns.device)

    def lead(logits: Tensor) -> Tensor:  # Over the best other class. A probability would reach 1.
        own, (first, second) = logits[:, columns], logits.topk(2).values.split(1, dim=1)
        return own if several else own - torch.where(own >= first, second, first)

    def likeness(features: Tensor) -> Tensor:
        learnt = lead(pool.network.classify(features))
        return learnt if names is None else torch.where(unseen, lead(features @ names.T), learnt)

    if len(pool) > MOST_SEARCHED:
        pool = replace(pool, unlabeled=np.sort(pool.sample(MOST_SEARCHED, rng)))
    return pool.best_of_each(likeness)
