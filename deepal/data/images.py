"""Image files to upright RGB pixels, as a person would see them."""

import hashlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Condition

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from deepal.data.framing import CENTRE, Framing, Size
from deepal.data.reader import StoredFile
from deepal.runtime import extras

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
# Part of every cache key. Raise it with any change that gives a file other pixels.
DECODER_VERSION = 1
MOST_PIXELS = 500_000_000
LARGE_PIXELS = 16_000_000

# Pillow warns from its setting upward, and refuses at twice that. The filter fits no other setting.
_PILLOW_SETTING = MOST_PIXELS // 2
warnings.filterwarnings("ignore", f".* limit of {_PILLOW_SETTING} ", Image.DecompressionBombWarning)


class Damaged(Exception):
    """The file is there, but holds no image that can be decoded."""


class TooLarge(Damaged):
    """Its header states more than `MOST_PIXELS`."""

    def __init__(self, pixels: int) -> None:
        super().__init__(f"{pixels:,} pixels, and the limit is {MOST_PIXELS:,}")


def open_image(path: StoredFile, least_side: int | None = None) -> Image.Image:
    """Decode a file. A large image comes at a fraction of its size, down to `least_side`."""
    if path.suffix.lower() in HEIC:
        enable_heic()
    with path.open("rb") as file:  # A file that cannot be opened is a fault of the system.
        try:
            with _gate.our_limit():
                image = Image.open(file)
                with _gate.room(image.width * image.height):
                    try:
                        return _load(image, least_side)
                    finally:
                        image.close()
        except (MemoryError, TooLarge):
            raise
        except Image.DecompressionBombError as error:  # Only its text holds the size.
            raise TooLarge(int(re.findall(r"\d+", str(error))[0])) from error
        except UnidentifiedImageError as error:
            raise Damaged("it is not an image") from error
        except Exception as error:  # Pillow's decoders raise nearly every kind.
            raise Damaged(str(error)) from error


def decode(path: StoredFile, size: Size, framing: Framing = CENTRE) -> NDArray[np.uint8]:
    """[H, W, 3] for `size` (W, H)."""
    # JPEG's shortcut to a smaller image is a box filter, which shows if it goes all the way.
    spare = 2 if framing.window else 1
    return np.asarray(framing.of_image(open_image(path, spare * max(size)), size))


def look(path: StoredFile | None) -> str:
    """A digest of the picture, which edits to a file's tags leave as it is."""
    try:
        return hashlib.sha256(decode(path, (64, 64)).tobytes()).hexdigest()[:24] if path else ""
    except Damaged:
        return "damaged"


@cache
def enable_heic() -> None:
    extras.require("pillow_heif", "heic", "Reading HEIC images").register_heif_opener()


class _Gate:
    """What all threads that decode share: Pillow's one limit, and the memory."""

    def __init__(self) -> None:
        self.changed, self.threads, self.pixels = Condition(), 0, 0
        self.setting = Image.MAX_IMAGE_PIXELS

    @contextmanager
    def our_limit(self) -> Iterator[None]:
        """Pillow has no limit by call, so the process's is raised for as long as we decode."""
        with self.changed:
            if not self.threads:
                self.setting = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self.setting and max(self.setting, _PILLOW_SETTING)
            self.threads += 1
        try:
            yield
        finally:
            with self.changed:
                self.threads -= 1
                if not self.threads:
                    Image.MAX_IMAGE_PIXELS = self.setting

    @contextmanager
    def room(self, pixels: int) -> Iterator[None]:
        """Wait until the images being decoded, with this one, are within the limit for one."""
        if pixels > MOST_PIXELS:
            raise TooLarge(pixels)
        with self.changed:
            self.changed.wait_for(lambda: self.pixels + pixels <= MOST_PIXELS)
            self.pixels += pixels
        try:
            yield
        finally:
            with self.changed:
                self.pixels -= pixels
                self.changed.notify_all()


_gate = _Gate()


def _load(image: Image.Image, least_side: int | None) -> Image.Image:
    factor = 1
    if least_side:
        image.draft(None, (least_side, least_side))
        if image.width * image.height > LARGE_PIXELS:  # Three times leaves room to resample well.
            factor = max(min(image.size) // (3 * least_side), 1)
    ImageOps.exif_transpose(image, in_place=True)
    return _as_rgb(image).reduce(factor)  # A copy, even by a factor of 1.


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image)
    if image.has_transparency_data:  # What is transparent shows the white of a page.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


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
