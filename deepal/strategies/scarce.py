"""Picks for the classes that have no label, or far fewer than the rest."""

import numpy as np
import torch
from torch import Tensor

from deepal.pool import Pool
from deepal.records import Ids

# Chosen on the validation splits of benchmarks/cases.py.
SHARE, FIRST_SHARE = 0.15, 0.05  # of a batch, at most; less while no label has tested the names
SCARCE = 1 / 3  # of the mean class's labels
LEAST_TRUST = 0.05


def seek_scarce(pool: Pool, k: int, sample: Ids) -> Ids:
    """A few of `k` picks: the likeliest items of scarce classes, from one pass over the pool.

    Classes with the fewest labels come first, and among them those that seem rarest in `sample`:
    the other picks will meet the common ones. A class with no label is sought by its name.
    """
    assert pool.labels is not None and pool.trust
    counts = np.bincount(pool.labels, minlength=pool.network.anatomy.classes)
    order = np.lexsort((pool.logits(sample).softmax(1).sum(0).cpu().numpy(), counts))
    share = SHARE if pool.trained else FIRST_SHARE
    sought = order[counts[order] <= SCARCE * counts.mean()][: int(share * k)]
    if not len(sought):
        return sought
    columns = torch.as_tensor(sought, device=pool.network.device)
    unseen = torch.as_tensor(counts[sought] == 0, device=columns.device)
    names = pool.names if pool.trust.names >= LEAST_TRUST else None

    def lead(logits: Tensor) -> Tensor:  # Over the runner-up. A probability would reach 1.
        return logits[:, columns] - logits.topk(2).values[:, 1:]

    def likeness(features: Tensor) -> Tensor:
        learnt = lead(pool.network.classify(features))
        return learnt if names is None else torch.where(unseen, lead(features @ names.T), learnt)

    return pool.best_of_each(likeness)
