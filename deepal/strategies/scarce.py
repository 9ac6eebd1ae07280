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
    """Spend a few of `k` picks on the items that are likeliest to be of a scarce class.

    Classes with the fewest labels come first, and among them those that seem rarest in `sample`:
    the other picks will meet the common ones. A class with no label can be sought by its name only.
    """
    assert pool.labels is not None
    names = None if pool.trust and pool.trust.names < LEAST_TRUST else pool.names
    multilabel, classes = pool.network.multilabel, pool.network.anatomy.classes
    counts = pool.labels.sum(0) if multilabel else np.bincount(pool.labels, minlength=classes)
    threshold = SCARCE * counts.mean()
    # Without this noise, a class that is absent from the pool would always come first.
    priority = counts + rng.integers(int(2 * threshold) + 1, size=len(counts))
    scarce = (counts <= threshold) & ((counts > 0) | (names is not None))
    scarce &= [name != NONE_OF_THESE for name in pool.classes] if pool.classes else True
    quota = min(int((SHARE if pool.trained else FIRST_SHARE) * k + rng.random()), k - 1)
    if not (quota and scarce.any()):
        return np.empty(0, np.int64)
    expected = task_for(multilabel).probabilities(pool.logits(sample)).sum(0)
    order = np.lexsort((expected.cpu().numpy(), priority))
    sought = order[scarce[order]][:quota]
    columns = torch.as_tensor(sought, device=pool.network.device)
    unseen = torch.as_tensor(counts[sought] == 0, device=columns.device)

    def lead_over_rest(logits: Tensor) -> Tensor:
        """Each sought class's logit minus the best other one. A probability would saturate."""
        own, (first, second) = logits[:, columns], logits.topk(2).values.split(1, dim=1)
        return own if multilabel else own - torch.where(own >= first, second, first)

    def class_scores(features: Tensor) -> Tensor:
        learnt = lead_over_rest(pool.network.classify(features))
        if names is None:
            return learnt
        return torch.where(unseen, lead_over_rest(features @ names.T), learnt)

    if len(pool) > MOST_SEARCHED:
        pool = replace(pool, unlabeled=np.sort(pool.sample(MOST_SEARCHED, rng)))
    return pool.best_of_each(class_scores)
