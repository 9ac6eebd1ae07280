"""Checks what the user passed, and picks the back end that scores it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from deepal.kernels import reference
from deepal.kernels.reference import SCORES


def score(logits: Tensor | np.ndarray, names: str | Sequence[str] = SCORES) -> dict[str, Tensor]:
    """logits: [T, N, C] or [N, C]. Returns {name: float32 [N]}, on the same device."""
    tensor = torch.as_tensor(logits).detach()
    names = (names,) if isinstance(names, str) else names
    return reference.score(tensor[None] if tensor.ndim == 2 else tensor, names)
