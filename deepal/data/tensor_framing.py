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
    if framing.fit == "pad":
        rows = larger(h, w * height // width) - h
        columns = larger(w, h * width // height) - w
        border = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
        channels = zip(images.split(1, dim=1), cycle(framing.fill))
        images = torch.cat([functional.pad(c, border, value=v) for c, v in channels], dim=1)
    if framing.resample == "nearest":
        return functional.interpolate(images, (height, width), mode="nearest-exact")
    mode = "bilinear" if framing.resample == "bilinear" else "bicubic"
    return functional.interpolate(images, (height, width), mode=mode, antialias=True)


def _centre(images: Tensor, axis: int, count: int) -> Tensor:
    first = (images.shape[axis] - count) // 2
    return images.index_select(axis, torch.arange(count, device=images.device) + first)
