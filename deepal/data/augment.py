"""Augmentation of a whole batch at once, on its device and in its dtype."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from deepal.config import checks


@dataclass(frozen=True)
class Augment:
    """Move each image by up to `shift` pixels, repeating its edge, and `flip` half of them.

    turn: also turn each by a random multiple of 90°, or of 180° if it is not square.
    """

    shift: int = 0
    flip: bool = False
    turn: bool = False

    @classmethod
    def choose(cls, setting: bool | str, shape: tuple[int, ...], mirrors: bool) -> Self:
        """setting: false, `shift`, `flip` or `turn`, each with those before it; or true, which
        shifts, and flips if `mirrors`.
        """
        if not isinstance(setting, bool):
            checks.choice("data.augment", setting, ("true", "false", "shift", "flip", "turn"))
        if setting in (False, "false") or len(shape) != 3:
            return cls()
        shift = max(min(shape[1:]) // 16, isinstance(setting, str))
        flip = setting in ("flip", "turn") or (setting != "shift" and mirrors)
        return cls(shift, flip, turn=setting == "turn")

    def __call__(self, images: Tensor) -> Tensor:
        """images: [B, C, H, W]."""
        if not (self.shift or self.flip):
            return images
        count, _, height, width = images.shape
        rows, columns = (
            self._shifted_indexes(count, height, images),
            self._shifted_indexes(count, width, images),
        )
        if self.flip:
            flipped = torch.rand(count, 1, device=images.device) < 0.5
            columns = torch.where(flipped, width - 1 - columns, columns)
        if self.turn:  # The two flips and the transposition give all eight poses.
            upside_down, transposed = torch.rand(2, count, 1, device=images.device) < 0.5
            rows = torch.where(upside_down, height - 1 - rows, rows)
            if height == width:
                images = torch.where(transposed[..., None, None], images.mT, images)
        images = images.gather(2, rows[:, None, :, None].expand_as(images))
        return images.gather(3, columns[:, None, None, :].expand_as(images))

    def _shifted_indexes(self, count: int, length: int, like: Tensor) -> Tensor:
        offsets = torch.randint(-self.shift, self.shift + 1, (count, 1), device=like.device)
        return (torch.arange(length, device=like.device) + offsets).clamp_(0, length - 1)


def distort(images: Tensor) -> Tensor:
    """FixMatch's strong augmentation of [B, C, H, W]: a larger shift, contrast and a cutout."""
    count, _, height, width = images.shape
    x = Augment(shift=max(1, min(height, width) // 8))(images).float()
    draw = torch.rand(3, count, 1, 1, 1, device=x.device)
    mean = x.mean(dim=(1, 2, 3), keepdim=True)
    x = mean + (x - mean) * (0.6 + 0.8 * draw[0])
    rows = torch.linspace(0, 1, height, device=x.device)[:, None]
    columns = torch.linspace(0, 1, width, device=x.device)
    x = torch.where(((rows - draw[1]).abs() < 0.2) & ((columns - draw[2]).abs() < 0.2), mean, x)
    return (x.clamp_(0, 255) if images.dtype == torch.uint8 else x).to(images.dtype)
