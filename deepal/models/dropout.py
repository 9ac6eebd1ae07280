"""Taking over a model's dropout calls, whether they are modules or plain functions.

The model stays in eval mode throughout, so BatchNorm is never disturbed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_CHANNEL_DROPOUTS = (functional.dropout1d, functional.dropout2d, functional.dropout3d)


@dataclass(frozen=True)
class Site:
    """One dropout call in a forward pass: its rate, and the shape of a mask for it."""

    rate: float
    shape: tuple[int, ...]

    def draw(self, members: int, rng: Generator) -> Tensor:
        """[T, *shape], scaled to a mean of one. Drawn on the host, so every device agrees."""
        kept = rng.random((members, *self.shape), dtype=np.float32) >= self.rate
        return torch.from_numpy(kept) / (1 - self.rate)


class ReplaceDropout(TorchFunctionMode):
    """While active, each dropout call returns `replace(input, site)`."""

    def __init__(self, replace: Callable[[Tensor, Site], Tensor]) -> None:
        super().__init__()
        self.replace = replace

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (func is functional.dropout or func in _CHANNEL_DROPOUTS) and 0 < kwargs["p"] < 1:
            shape = tuple(args[0].shape)
            if func in _CHANNEL_DROPOUTS:
                shape = shape[:2] + (1,) * (len(shape) - 2)
            return self.replace(args[0], Site(kwargs["p"], shape))
        return func(*args, **kwargs)
