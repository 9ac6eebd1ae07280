"""Learning what a pool's items look like, so that a model can tell those that are unlike them."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from deepal.data import Source
from deepal.data.groups import held_by_group
from deepal.data.source import spread
from deepal.inference.chunks import Chunker
from deepal.models import Network
from deepal.models.confidence import Familiarity
from deepal.records import Ids

# How many of the pool's items are looked at. Images cost a pass through the trunk.
MOST_VECTORS, MOST_IMAGES, LEAST_ITEMS = 1600, 256, 40
HELD_SHARE = 0.25
MOST_WIDTH = 16_384


def sample_size(source: Source) -> int:
    return MOST_VECTORS if len(source.shape) == 1 else MOST_IMAGES


def familiarity_of(
    network: Network, source: Source, sample: Ids, labelled: Ids, groups: Ids | None, rng: Generator
) -> Familiarity | None:
    """None if the items are too few, or the model shows nothing to compare them by.

    sample: of the pool. labelled: these join it, since they hold its rare kinds.
    groups: of all the pool's ids. What is usual is then measured on groups that are left out.
    """
    ids = np.union1d(sample, labelled[spread(len(labelled), sample_size(source) // 4)])
    if len(ids) < LEAST_ITEMS or not 0 < network.described_width <= MOST_WIDTH:
        return None
    vectors = vectors_of(network, source, ids)
    is_sound = vectors.isfinite().all(1).cpu().numpy() & ~source.failed(ids)
    share = max(HELD_SHARE, LEAST_ITEMS / 2 / len(ids))
    own = None if groups is None or ids.max() >= len(groups) else groups[ids]
    held = held_by_group(own, len(ids), share, rng)
    known, others = (np.flatnonzero(is_sound & part) for part in (~held, held))
    if min(len(known), len(others)) < LEAST_ITEMS // 4:
        return None
    return Familiarity.of(vectors[known.tolist()], vectors[others.tolist()])


@torch.no_grad()
def vectors_of(network: Network, source: Source, ids: Ids) -> Tensor:
    """[n, D], by which the model compares these items."""
    chunks = Chunker(network).map(network.described, source, ids, network.anatomy.item_bytes)
    return torch.cat([chunk.clone() for _, chunk in chunks])
