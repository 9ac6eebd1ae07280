"""Items as pictures, for people to look at."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from PIL import Image

from deepal.data import images
from deepal.data.decoder import Range, usual_range
from deepal.data.source import Source


@dataclass
class Viewer:
    """span: the values of black and white in an array, if they are given."""

    source: Source
    span: Sequence[float] | None = None

    def picture(self, id: int, side: int) -> Image.Image | None:
        """Whole, upright, in RGB and at most `side` long. None if the item is no image."""
        if file := self.source.file(id):
            try:
                picture = images.open_image(file, side, self.source.decoder)
            except (images.Damaged, OSError):
                return None
        elif len(self.source.shape) == 3:
            picture = self._drawn(self.source.fetch(np.array([id]))[0].cpu())
        else:
            return None
        picture.thumbnail((side, side))
        return picture

    def _drawn(self, item: torch.Tensor) -> Image.Image:
        if item.dtype != torch.uint8:
            black, white = self._range
            levels = 255 * (item.float().nan_to_num() - black) / (white - black)
            item = levels.clamp(0, 255).byte()
        colours = item[:3] if len(item) >= 3 else item[:1].expand(3, -1, -1)
        return Image.fromarray(colours.permute(1, 2, 0).contiguous().numpy())

    @cached_property
    def _range(self) -> Range:
        """One range for all the items of an array, so that a dim item looks dim."""
        if self.span:
            return self.span[0], self.span[1]
        return usual_range(self.source.sample(64).float().cpu().numpy())


def has_pictures(source: Source) -> bool:
    return len(source.shape) == 3 or source.file(0) is not None
