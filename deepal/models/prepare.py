"""The first layer of a model: from items as they are stored to standardised floats."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal import checks
from deepal.data.source import Source, require_finite, spread
from deepal.errors import UserError

SAMPLE_VALUES = 2 << 20


class Prepare(nn.Module):
    """Resize images to `size` (H, W), if given, then subtract `mean` and divide by `std`.

    Both are in the items' own units, for each channel of an image or each entry of a vector.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Tensor, std: Tensor, size: Sequence[int] | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", mean.float())
        self.register_buffer("std", std.float())
        self.size = None if size is None else tuple(size)

    @classmethod
    def measure(cls, source: Source, side: int | None = None) -> Self:
        """Take the statistics from a sample of the pool, which needs no labels."""
        checks.whole("data.size", side, optional=True)
        ids = spread(len(source), min(max(SAMPLE_VALUES // math.prod(source.shape), 32), 4096))
        items = source.fetch(ids).cpu().double()
        require_finite(items, ids, source)
        if items.ndim == 4:
            std, mean = torch.std_mean(items, dim=(0, 2, 3), correction=0, keepdim=True)
            return cls(mean[0], torch.where(std > 0, std, 1)[0], (side, side) if side else None)
        if side is not None:
            raise UserError("data.size is set, but the items are feature vectors. Leave it out.")
        std, mean = torch.std_mean(items, dim=0, correction=0)
        # Wide columns are tamed, but nearly constant ones are not blown up into noise.
        typical = std[std > 0].median().item() if std.any() else 1.0
        return cls(mean, std.clamp(min=typical))

    def forward(self, items: Tensor) -> Tensor:
        layout = torch.channels_last if items.ndim == 4 else torch.contiguous_format
        x = items.to(torch.float32, memory_format=layout, copy=True)
        if self.size is not None and x.shape[2:] != self.size:
            x = functional.interpolate(x, self.size, mode="bicubic", antialias=True)
        if x.ndim == 4 and x.shape[1] < len(self.mean):  # Grey images for a colour model.
            x = x.expand(-1, len(self.mean), -1, -1).contiguous(memory_format=layout)
        return x.sub_(self.mean).div_(self.std)
