"""A model's answers for many items."""

import numpy as np
import torch
from torch import Tensor

from deepal.data import Source
from deepal.errors import UserError
from deepal.inference.chunks import Chunker
from deepal.inference.task import SINGLE_LABEL, Task
from deepal.models import Network
from deepal.records import Ids


def predict(
    network: Network, source: Source, ids: Ids, chunker: Chunker, task: Task = SINGLE_LABEL
) -> tuple[Ids, np.ndarray]:
    """Each item's most probable class, and that probability."""

    def top(items: Tensor) -> Tensor:
        guess, confidence = task.decide(task.probabilities(network.logits(items)))
        return torch.stack([guess.float(), confidence], dim=1)

    chunks = chunker.map(top, source, ids, network.anatomy.item_bytes, "Predicting")
    guess, confidence = torch.cat([chunk for _, chunk in chunks]).cpu().numpy().T
    if np.isnan(confidence).any():
        key = source.key(int(ids[np.isnan(confidence).argmax()]))
        raise UserError(f"The model's prediction for item {key} is NaN. Mend or remove that item.")
    return guess.astype(np.int64), confidence
