"""A model's predictions for many items."""

from collections.abc import Iterator

import numpy as np
import torch

from deepal.data import Source
from deepal.errors import UserError
from deepal.inference.chunks import Chunker, IdList
from deepal.inference.task import task_for
from deepal.models import Network
from deepal.records import Ids


def probabilities(
    network: Network, source: Source, ids: IdList, chunker: Chunker
) -> Iterator[tuple[Ids, torch.Tensor]]:
    """Yield each chunk's ids, and its probabilities [B, C] on the network's device."""
    task, size = task_for(network.multilabel), network.anatomy.item_bytes
    for chunk, logits in chunker.map(network.logits, source, ids, size, "Predicting"):
        found = task.probabilities(logits)
        if (broken := found.isnan().any(1).cpu().numpy()).any():
            key = source.key(int(chunk[broken.argmax()]))
            raise UserError(
                f"The model's prediction for item {key} is NaN. Mend or remove that item."
            )
        yield chunk, found


def predict(network: Network, source: Source, ids: Ids, chunker: Chunker) -> tuple[Ids, np.ndarray]:
    """Each item's guess and the confidence in it, as `Task.decide` gives them."""
    decide = task_for(network.multilabel).decide
    chunks = (decide(found) for _, found in probabilities(network, source, ids, chunker))
    guess, confidence = (torch.cat(parts).cpu().numpy() for parts in zip(*chunks, strict=True))
    return guess, confidence
