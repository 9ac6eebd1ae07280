"""Image files to upright RGB pixels."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from deepal.errors import UserError

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"})


def open_image(path: Path, least_side: int | None = None) -> Image.Image:
    """Decode a file. A large JPEG is decoded at a fraction of its size, down to `least_side`."""
    try:
        with Image.open(path) as image:
            if least_side:
                image.draft(None, (least_side, least_side))
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is not a readable image ({error}). Mend or remove it.") from error


def decode(path: Path, size: tuple[int, int]) -> NDArray[np.uint8]:
    """[H, W, 3] for `size` (W, H): scaled to cover it, and cropped about the centre."""
    image = open_image(path, max(size))
    if image.size != size:
        image = ImageOps.fit(image, size, Image.Resampling.BICUBIC)
    return np.asarray(image)
