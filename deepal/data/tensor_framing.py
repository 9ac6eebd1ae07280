"""A `Framing` for images that are tensors already."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from deepal.data.framing import Framing, Size


def framed(images: Tensor, framing: Framing, size: Size) -> Tensor:
    """Bring images [B, C, H, W] to `size`, as floats. H and W may be symbolic, for an export."""
    (width, height), (h, w) = size, images.shape[2:]
    smaller: Callable[[int, int], Any] = torch.sym_min
    larger: Callable[[int, int], Any] = torch.sym_max
    if framing.fit == "crop":
        images = _centre(images, 2, smaller(h, w * height // width))
        images = _centre(images, 3, smaller(w, h * width // height))
    images = images.float()
    if framing.fit != "pad":
        return _scaled(images, framing, height, width)
    rows = smaller(height, larger(1, _rounded(h * width, w)))
    columns = smaller(width, larger(1, _rounded(w * height, h)))
    left, top = (width - columns) // 2, (height - rows) // 2
    border = left, width - columns - left, top, height - rows - top
    fill = (round(v) if v > 1 else v for v in cycle(framing.fill))  # Pillow's is whole.
    channels = zip(_scaled(images, framing, rows, columns).split(1, dim=1), fill, strict=False)
    return torch.cat([functional.pad(c, border, value=v) for c, v in channels], dim=1)


def _scaled(images: Tensor, framing: Framing, height: int, width: int) -> Tensor:
    if framing.resample == "nearest":
        return functional.interpolate(images, (height, width), mode="nearest-exact")
    mode = "bilinear" if framing.resample == "bilinear" else "bicubic"
    return functional.interpolate(images, (height, width), mode=mode, antialias=True)


def _rounded(a: int, b: int) -> int:
    """round(a / b), with halves to the even number, in whole-number arithmetic."""
    up = (2 * a + b) // (2 * b)
    is_half = up - (2 * a + b - 1) // (2 * b)
    return up - is_half * (up % 2)


def _centre(images: Tensor, axis: int, count: int) -> Tensor:
    first = (images.shape[axis] - count) // 2
    return images.index_select(axis, torch.arange(count, device=images.device) + first)
