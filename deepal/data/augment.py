"""Augmentation of a whole batch at once, on its device and in its dtype."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from deepal import checks


@dataclass(frozen=True)
class Augment:
    """Move each image by up to `shift` pixels, repeating its edge, and `flip` half of them."""

    shift: int = 0
    flip: bool = False

    @classmethod
    def choose(cls, setting: bool | str, shape: tuple[int, ...], mirrors: bool) -> Self:
        """From `data.augment`: false, `shift`, `flip` (with shifts), or true for what is safe."""
        if not isinstance(setting, bool):
            checks.choice("data.augment", setting, ("true", "false", "shift", "flip"))
        if setting in (False, "false") or len(shape) != 3:
            return cls()
        shift = max(min(shape[1:]) // 16, isinstance(setting, str))
        return cls(shift, flip=setting == "flip" or (setting != "shift" and mirrors))

    def __call__(self, images: Tensor) -> Tensor:
        """images: [B, C, H, W]."""
        if not (self.shift or self.flip):
            return images
        count, _, height, width = images.shape
        rows, columns = self._moved(count, height, images), self._moved(count, width, images)
        if self.flip:
            flipped = torch.rand(count, 1, device=images.device) < 0.5
            columns = torch.where(flipped, width - 1 - columns, columns)
        images = images.gather(2, rows[:, None, :, None].expand_as(images))
        return images.gather(3, columns[:, None, None, :].expand_as(images))

    def _moved(self, count: int, length: int, like: Tensor) -> Tensor:
        offsets = torch.randint(-self.shift, self.shift + 1, (count, 1), device=like.device)
        return (torch.arange(length, device=like.device) + offsets).clamp_(0, length - 1)
