"""Pillow images that come from Python, decoded as their files would be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from deepal.data.decoder import Decoder, of_image, usual_range


@dataclass(frozen=True)
class Pictures:
    """grey: whether they have one channel."""

    decoder: Decoder
    grey: bool

    @classmethod
    def like(cls, sample: Sequence[Image.Image]) -> Self:
        deep = [values for image in sample if (values := of_image(image).values) is not None]
        grey = all(Image.getmodebase(image.mode) == "L" and image.mode != "P" for image in sample)
        return cls(Decoder(usual_range(deep) if deep else None), grey)

    def __call__(self, image: Image.Image) -> Tensor:
        """[C, H, W], of 8 bits."""
        shown = self.decoder.picture(of_image(image))
        pixels = np.atleast_3d(np.array(shown.convert("L") if self.grey else shown))
        return torch.from_numpy(pixels).permute(2, 0, 1)
