"""Image files to upright RGB pixels, as a person would see them."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from deepal import extras

HEIC = frozenset({".heic", ".heif"})
SUFFIXES = HEIC | {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".avif",
}


class Damaged(Exception):
    """The file is there, but holds no image that can be decoded."""


def open_image(path: Path, least_side: int | None = None) -> Image.Image:
    """Decode a file. A large JPEG is decoded at a fraction of its size, down to `least_side`."""
    if path.suffix.lower() in HEIC:
        enable_heic()
    with path.open("rb") as file:  # A file that cannot be opened is a fault of the system.
        try:
            image = Image.open(file)
            if least_side:
                image.draft(None, (least_side, least_side))
            return _as_rgb(ImageOps.exif_transpose(image))
        except MemoryError:
            raise
        except UnidentifiedImageError as error:
            raise Damaged("it is not an image") from error
        except Exception as error:  # Pillow's decoders raise nearly every kind.
            raise Damaged(str(error)) from error


def decode(path: Path, size: tuple[int, int]) -> NDArray[np.uint8]:
    """[H, W, 3] for `size` (W, H): scaled to cover it, and cropped about the centre."""
    image = open_image(path, max(size))
    if image.size != size:
        image = ImageOps.fit(image, size, Image.Resampling.BICUBIC)
    return np.asarray(image)


def look(path: Path | None) -> str:
    """A digest of the picture, which edits to a file's tags leave as it is."""
    try:
        return hashlib.sha256(decode(path, (64, 64)).tobytes()).hexdigest()[:24] if path else ""
    except Damaged:
        return "damaged"


@cache
def enable_heic() -> None:
    extras.require("pillow_heif", "heic", "Reading HEIC images").register_heif_opener()


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image)
    if image.has_transparency_data:  # What is transparent shows the white of a page.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey at 255, and so turn nearly all of it white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    full = (
        65535
        if image.mode.startswith("I;16")
        else next((top for top in (1, 255, 65535) if values.max() <= top), values.max())
    )
    grey = np.clip(values * (255 / full) + 0.5, 0, 255).astype(np.uint8)
    grey[values == image.info.get("transparency", -1)] = 255
    return Image.fromarray(grey)
