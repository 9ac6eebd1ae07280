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
RARE_SHARE, MOST_RARE = 0.01, 16  # Classes so small that the principal axes may miss them.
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
    vectors, guesses = _described(network, source, ids)
    is_sound = vectors.isfinite().all(1).cpu().numpy() & ~source.failed(ids)
    share = max(HELD_SHARE, LEAST_ITEMS / 2 / len(ids))
    own = None if groups is None or ids.max() >= len(groups) else groups[ids]
    if (held := held_by_group(own, len(ids), share, rng)).mean() < share / 2:
        held = held_by_group(None, len(ids), share, rng)  # One group is nearly all of the pool.
    sizes = np.bincount(guesses[is_sound], minlength=guesses.max() + 1)
    rarest = np.flatnonzero((sizes > 0) & (sizes < RARE_SHARE * len(ids)))
    rarest = rarest[sizes[rarest].argsort(kind="stable")[:MOST_RARE]]
    held &= ~np.isin(guesses, rarest)
    known, others = (np.flatnonzero(is_sound & part) for part in (~held, held))
    if min(len(known), len(others)) < LEAST_ITEMS // 4:
        return None
    rare = [vectors[np.flatnonzero(is_sound & (guesses == c)).tolist()].mean(0) for c in rarest]
    return Familiarity.of(vectors[known.tolist()], vectors[others.tolist()], rare)


@torch.no_grad()
def _described(network: Network, source: Source, ids: Ids) -> tuple[Tensor, Ids]:
    """The items' vectors [n, D], and the likeliest class of each."""

    def both(items: Tensor) -> Tensor:
        logits, vectors = network.logits_and_vectors(items)
        return torch.cat([vectors, logits.argmax(1, keepdim=True)], 1)

    chunks = Chunker(network).map(both, source, ids, network.anatomy.item_bytes)
    found = torch.cat([chunk.clone() for _, chunk in chunks])
    return found[:, :-1], found[:, -1].long().cpu().numpy()


@torch.no_grad()
def vectors_of(network: Network, source: Source, ids: Ids) -> Tensor:
    """[n, D], by which the model compares these items."""
    chunks = Chunker(network).map(network.described, source, ids, network.anatomy.item_bytes)
    return torch.cat([chunk.clone() for _, chunk in chunks])
