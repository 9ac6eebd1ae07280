"""Tensors as the kernels take them: an address and a dtype."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from deepal.kernels.cpu.simd import BFLOAT16, FLOAT16
from deepal.kernels.cpu.tally import FLOAT32, Outputs

DTYPES = {
    torch.float16: np.dtype(FLOAT16.name),
    torch.bfloat16: np.dtype(BFLOAT16.name),
    torch.float32: FLOAT32,
    torch.float64: np.dtype(np.float64),
}


def located(x: Tensor) -> tuple[int, np.dtype]:
    return x.data_ptr(), DTYPES[x.dtype]


def new_outputs(names: Sequence[str], items: int) -> tuple[dict[str, Tensor], Outputs]:
    scores = {name: torch.empty(items, dtype=torch.float32, device="cpu") for name in names}
    return scores, Outputs(**{name: tensor.data_ptr() for name, tensor in scores.items()})


def new_scratch(size: int) -> Tensor:
    """`size` bytes. torch aligns them to 64, as vectors need and NumPy does not."""
    return torch.empty(size, dtype=torch.uint8, device="cpu")
