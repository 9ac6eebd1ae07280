"""The first layer for a published model, from what its library states of its preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from deepal.data import Source
from deepal.data.framing import FITS, Framing, Size
from deepal.errors import UserError
from deepal.models.prepare import AsPublished, Prepare

TIMM_FITS = {"center": "crop", "squash": "squash", "border": "pad"}
# The mean difference from a processor's pixels, in grey levels. A shift by one pixel makes 3.
MOST_DIFFERENCE = 1.5


@dataclass(frozen=True)
class Steps:
    """A published model's preprocessing. mean and std: red first, for pixels from 0 to 1."""

    mean: Sequence[float]
    std: Sequence[float]
    frame: Size
    framing: Framing
    bgr: bool = False

    def layer(self, source: Source, size: int | None) -> AsPublished:
        """The layer for the items of `source`. size: `data.size`, in place of the model's own."""
        if len(source.shape) != 3 or source.shape[0] not in (1, len(self.mean)):
            raise UserError(
                f"This model needs grey or colour images, but an item has shape {source.shape}. "
                "Use model=linear or model=mlp for feature vectors."
            )
        white = 255 if source.dtype == torch.uint8 else 1
        if white == 1 and not 0 <= (sample := source.sample(32)).min() <= sample.max() <= 1.001:
            raise UserError("A pretrained model needs pixels as uint8, or as floats from 0 to 1.")
        frame, framing = self.frame, self.framing
        width, height = framing.window or frame
        if size:
            frame = round(frame[0] * size / width), round(frame[1] * size / height)
            framing = replace(framing, window=(size, size))
        mean, std = torch.tensor([self.mean, self.std])[..., None, None] * white
        return AsPublished(mean, std, size or width, frame, framing, self.bgr)


def of_timm(stated: dict[str, Any], source: Source, size: int | None) -> Prepare:
    (_, height, width), crop = stated["input_size"], stated["crop_pct"]
    mean, std, resample = stated["mean"], stated["std"], stated["interpolation"]
    framing = Framing(TIMM_FITS[stated["crop_mode"]], resample, window=(width, height), rounds=True)
    if crop > 1:
        raise UserError(
            "This model pads images after it scales them, which deepal cannot do. Choose another."
        )
    return Steps(mean, std, (int(width / crop), int(height / crop)), framing).layer(source, size)


def of_torchvision(stated: Any, source: Source, size: int | None) -> Prepare:
    (side,), (scaled,), mean, std = stated.crop_size, stated.resize_size, stated.mean, stated.std
    framing = Framing("crop", stated.interpolation.value, window=(side, side), rounds=True)
    return Steps(mean, std, (scaled, scaled), framing).layer(source, size)


def of_processor(processor: Any, name: str, source: Source, size: int | None) -> Prepare:
    """Imitate a processor of `transformers` by trial, as each reads its settings differently."""
    if steps := _imitate(processor):
        return steps.layer(source, size)
    raise UserError(
        f"deepal cannot prepare images as {name} needs them ({type(processor).__name__}), so its "
        "features would be wrong.\nChoose a model that takes images of one fixed size, or embed "
        "them yourself and use data=arrays."
    )


def _imitate(processor: Any) -> Steps | None:
    """The steps that give the processor's own output for a wide and a tall picture, if any do."""
    pictures = _picture((500, 333)), _picture((301, 450))
    colours = (Image.new("RGB", (256, 256), colour) for colour in ("black", "white", "red"))
    try:
        outputs = [processor(i, return_tensors="pt")["pixel_values"] for i in (*pictures, *colours)]
    except (KeyError, TypeError, ValueError):  # It wants more than an image, or gives no pixels.
        return None
    shape = outputs[0].shape
    if shape[:-2] != (1, 3) or any(output.shape != shape for output in outputs):
        return None
    window = shape[3], shape[2]
    black, white, red = (output[0, :, shape[2] // 2, shape[3] // 2] for output in outputs[2:])
    bgr = bool(((red - black) / (white - black)).argmax() == 2)
    order = [2, 1, 0] if bgr else [0, 1, 2]
    std = 1 / (white - black).double()[order]
    mean = -black[order] * std
    wanted = [255 * (out[0, order].permute(1, 2, 0) * std + mean) for out in outputs[:2]]

    def difference(frame: Size, framing: Framing) -> float:
        left, top = (framing.margin(a - b) for a, b in zip(frame, window, strict=True))
        box = left, top, left + window[0], top + window[1]
        ours = (torch.tensor(np.array(framing.of_image(p, frame).crop(box))) for p in pictures)
        return max(float((a - b).abs().mean()) for a, b in zip(ours, wanted, strict=True))

    resample = Image.Resampling(getattr(processor, "resample", Image.Resampling.BICUBIC))
    framings = (Framing(fit, resample.name.lower(), window=window) for fit in FITS)
    best = min(product(_frames(processor, window), framings), key=lambda pair: difference(*pair))
    if difference(*best) > MOST_DIFFERENCE:
        return None
    return Steps(_rounded(mean), _rounded(std), *best, bgr)


def _frames(processor: Any, window: Size) -> list[Size]:
    """The sizes that a processor may scale to before it cuts its window."""
    size = dict(getattr(processor, "size", None) or {})
    width = size.get("shortest_edge") or size.get("width") or window[0]
    height = size.get("shortest_edge") or size.get("height") or window[1]
    crops = 1, getattr(processor, "crop_pct", None) or 224 / 256
    frames = [window, *((int(width / crop), int(height / crop)) for crop in crops)]
    return [f for f in dict.fromkeys(frames) if f[0] >= window[0] and f[1] >= window[1]]


def _picture(size: Size) -> Image.Image:
    coarse = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def _rounded(values: Tensor) -> list[float]:
    """Round, so that the cache's key does not follow the last bits of a processor's arithmetic."""
    return [float(f"{round(value, 6):.4g}") + 0.0 for value in values.tolist()]
