"""How doubtful each of a model's guesses is, by its own confidence and by the item's neighbours."""

import numpy as np
import torch

from deepal.evaluation.evaluator import Evaluator
from deepal.inference.geometry import WhitenedPCA, neighbours
from deepal.inference.task import is_right
from deepal.learners.graph import AXES, FLATTENING
from deepal.records import Ids

NEIGHBOURS = 3
MOST_ITEMS, MOST_FEATURES = 20_000, 4096  # All are held in memory, and every pair is compared.


def nearest_items(model: Evaluator) -> Ids | None:
    """[N, NEIGHBOURS], by the head's input. None if there is none, or the pool is too large."""
    network, count = model.network, len(model.source)
    if not network.anatomy.ends_in_head or not NEIGHBOURS < count <= MOST_ITEMS:
        return None
    if network.head.in_features > MOST_FEATURES:
        return None
    item_bytes = network.anatomy.item_bytes
    chunks = model.chunker.map(network.hidden, model.source, np.arange(count), item_bytes)
    features = torch.cat([chunk.float().nan_to_num() for _, chunk in chunks])
    points = WhitenedPCA(features, AXES, FLATTENING).points
    return neighbours(points, NEIGHBOURS)[1].cpu().numpy()


def with_neighbours(
    nearest: Ids, guesses: Ids, confidence: np.ndarray, known: Ids, answers: Ids
) -> np.ndarray:
    """[N] doubts: one minus the mean of an item's confidence and of its neighbours' support.

    A neighbour with the same label gives its confidence as support, and any other gives none.
    nearest: [N, k], from `nearest_items`.
    known: the items whose `answers`, as targets, replace their guesses.
    """
    labels, weights = guesses.copy(), confidence.copy()
    labels[known], weights[known] = answers, 1
    support = [is_right(guesses, labels[column]) * weights[column] for column in nearest.T]
    return 1 - (confidence + np.mean(support, 0)) / 2
