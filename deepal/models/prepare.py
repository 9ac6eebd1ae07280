"""The first layer of a model: from items as they are stored to standardised floats."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal.data.framing import CENTRE, Framing, Size
from deepal.data.source import Source, require_finite, spread
from deepal.data.tensor_framing import framed
from deepal.errors import UserError
from deepal.records import Ids

LARGEST_SIDE = 224
LEAST_AXES = 16  # Fewer columns may be in order by chance.
SAMPLE_VALUES = 2 << 20


class Prepare(nn.Module):
    """Resize images to a square of `side`, if given, then subtract `mean` and divide by `std`.

    Both are in the items' own units, for each channel of an image or each entry of a vector.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Tensor, std: Tensor, side: int | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", mean.float().clone())
        self.register_buffer("std", std.float().clone())
        self.side, self.framing = side, CENTRE

    @property
    def decode_side(self) -> int:
        """The side, in pixels, at which image files must be decoded."""
        return self.side or LARGEST_SIDE

    def decoded(self, source: Source) -> Source:
        """`source`, decoded at the size and in the framing that leave this layer least to do."""
        sized = source.fit(self.decode_side)
        if self.framing == CENTRE or len(sized.shape) != 3:
            return sized
        return sized.at(size_of(sized), self.framing)

    def refit(self, fit: str, dtype: torch.dtype) -> None:
        """Apply the setting `data.fit`, for items of `dtype`."""
        if fit != self.framing.fit:
            self.framing = Framing(fit, fill=(128 if dtype == torch.uint8 else 0,))

    def extra_repr(self) -> str:
        fit = "" if self.framing == CENTRE else f", {self.framing}"
        return f"side={self.side}{fit}"

    @classmethod
    def measure(
        cls,
        source: Source,
        side: int | None = None,
        among: Ids | None = None,
        widths: Sequence[int] | None = None,
    ) -> Self:
        """Take the statistics from a sample of the pool, or of the ids `among`.

        widths: of the layers that feature vectors are made of, each of which has its own scale.
        """
        count = min(max(SAMPLE_VALUES // (widths or [math.prod(source.shape)])[0], 32), 4096)
        ids = source.sample_ids(count) if among is None else among[spread(len(among), count)]
        items = source.fetch(ids).cpu().double()
        require_finite(items, ids, source)
        if items.ndim == 4:
            std, mean = torch.std_mean(items, dim=(0, 2, 3), correction=0, keepdim=True)
            return cls(mean[0], torch.where(std > 0, std, 1)[0], side)
        if side is not None:
            raise UserError("data.size is set, but the items are feature vectors. Leave it out.")
        layers = items.split([*widths] if widths else items.shape[1], dim=1)
        return cls(items.mean(0), torch.cat([*map(_column_scales, layers)]))

    def forward(self, items: Tensor) -> Tensor:
        layout = torch.channels_last if items.ndim == 4 else torch.contiguous_format
        x = items.to(torch.float32, memory_format=layout, copy=True)
        x = self._framed(x)
        if x.ndim == 4 and x.shape[1] < len(self.mean):  # Grey images for a colour model.
            x = x.expand(-1, len(self.mean), -1, -1).contiguous(memory_format=layout)
        return x.sub_(self.mean).div_(self.std)

    def _framed(self, x: Tensor) -> Tensor:
        if (side := self.side) is None or x.shape[2:] == (side, side):
            return x
        if self.framing != CENTRE:
            return framed(x, self.framing, (side, side))
        height, width = x.shape[2:]
        kept = min(height, width)
        top, left = (height - kept) // 2, (width - kept) // 2
        x = x[:, :, top : top + kept, left : left + kept]
        return functional.interpolate(x, (side, side), mode="bicubic", antialias=True)


class AsPublished(Prepare):
    """A pretrained model's own steps: scale to `frame`, cut the framing's window, standardise.

    bgr: whether the model takes blue first. `mean` and `std` are red first all the same.
    """

    def __init__(
        self, mean: Tensor, std: Tensor, side: int, frame: Size, framing: Framing, bgr: bool
    ) -> None:
        super().__init__(mean, std, side)
        self.frame, self.bgr = frame, bgr
        self.framing = replace(framing, fill=tuple(self.mean.flatten().tolist()))

    @property
    def window(self) -> Size:
        return self.framing.window or self.frame

    @property
    def decode_side(self) -> int:
        return max(self.frame)

    def decoded(self, source: Source) -> Source:
        return source.at(self.frame, self.framing)

    def refit(self, fit: str, dtype: torch.dtype) -> None:
        if fit != self.framing.fit:
            self.framing = replace(self.framing, fit=fit)
            if fit != "crop":  # With `pad` or `squash`, the model must see the whole image.
                self.frame = self.window

    def extra_repr(self) -> str:
        return f"frame={self.frame}, {self.framing}, bgr={self.bgr}"

    def forward(self, items: Tensor) -> Tensor:
        x = super().forward(items)
        return x.flip(1) if self.bgr else x

    def _framed(self, x: Tensor) -> Tensor:
        (width, height), (columns, rows) = self.frame, self.window
        if x.shape[2:] != (height, width):
            x = framed(x, self.framing, self.frame)
        top, left = self.framing.margin(height - rows), self.framing.margin(width - columns)
        x = x[:, :, top : top + rows, left : left + columns]
        return x.contiguous(memory_format=torch.channels_last)


def _column_scales(features: Tensor) -> Tensor:
    """[D], from [n, D]. The floor keeps a nearly constant column from becoming noise.

    Principal axes keep their proportions. If whitened, the many last would drown the first.
    """
    std = features.std(0, correction=0)
    if not std.any():
        return torch.ones_like(std)
    if _are_principal_axes(std[std > 0]):  # Constant columns would tie, and so seem in order.
        return torch.full_like(std, std.square().mean().sqrt().item())
    return std.clamp(min=std[std > 0].median().item())


def _are_principal_axes(std: Tensor) -> bool:
    """Whether the columns come in order of their spread, as far as a sample shows it."""
    ranks = std.argsort(descending=True).argsort().double()
    places = torch.arange(len(std)).double()
    return len(std) >= LEAST_AXES and bool(torch.stack([ranks, places]).corrcoef()[0, 1] > 0.95)


def size_of(images: Source) -> Size:
    return images.shape[-1], images.shape[-2]


def prepares_itself(model: nn.Module) -> bool:
    """Whether a model is one of ours, and so takes items just as a `Source` gives them."""
    return any(isinstance(layer, Prepare) for layer in model.modules())
