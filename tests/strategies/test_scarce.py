from dataclasses import replace

import numpy as np
import torch

from deepal.records import Trust
from deepal.strategies.scarce import seek_scarce
from deepal.testing import _pool

ROWS = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)


def sought(labels, device, names=None):
    pool = _pool(ROWS, len(labels), 3, device)
    pool = replace(pool, labels=np.array(labels), names=names, trust=Trust(1, 0.5, 0.5))
    ids = pool.unlabeled[:]
    return pool, ids, seek_scarce(pool, 20, ids, np.random.default_rng(0)).tolist()


def leader(ids, logits):
    return [ids[int((logits[:, 2] - logits[:, :2].amax(1)).argmax())]]


def test_a_scarce_class_gets_the_item_where_it_leads_most_or_trails_least(device):
    pool, ids, found = sought([0, 1] * 6 + [2], device)
    assert found == leader(ids, pool.logits(ids))


def test_a_class_with_no_label_is_sought_by_its_name_or_not_at_all(device):
    names = torch.randn(3, 16, device=device)
    pool, ids, found = sought([0, 1] * 6, device, names)
    assert found == leader(ids, pool.features(ids) @ names.T)
    assert sought([0, 1] * 6, device)[2] == []
