"""Pillow images that come from Python, decoded as their files would be."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from deepal.data.arrays import channels_first
from deepal.data.decoder import Decoder, Stored, of_image, opened, usual_range
from deepal.errors import UserError


@dataclass(frozen=True)
class Pictures:
    """decoder: None gives the values as they are stored. grey: whether they have one channel."""

    decoder: Decoder | None
    grey: bool

    @classmethod
    def like(cls, sample: Sequence[Image.Image]) -> Self:
        deep = [values for image in sample if (values := _stored(image).values) is not None]
        grey = all(map(_is_grey, sample))
        return cls(Decoder(usual_range(deep) if deep else None), grey)

    def __call__(self, image: Image.Image) -> Tensor:
        """[C, H, W], of 8 bits."""
        if self.decoder is None:
            return channels_first(torch.from_numpy(np.array(image))[None])[0]
        if self.grey and not _is_grey(image):
            raise UserError(
                f"The data set's images are grey, but one has the mode {image.mode}. "
                'Give it a transform that converts them all to "RGB", or to "L".'
            )
        shown = self.decoder.picture(_stored(image))
        pixels = np.atleast_3d(np.array(shown.convert("L") if self.grey else shown))
        return torch.from_numpy(pixels).permute(2, 0, 1)


def _stored(image: Image.Image) -> Stored:
    """Loading would cut deep colours to 8 bits, so an image that is only opened is read anew."""
    file = Path(str(getattr(image, "filename", "")))
    is_unread = image.format in ("PNG", "TIFF", "PPM") and getattr(image, "tile", None)
    if not (is_unread and image.tell() == 0 and file.is_file()):
        return of_image(image)
    with file.open("rb") as stream, opened(stream, None, nullcontext) as stored:
        return stored


def _is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L" and image.mode != "P"
