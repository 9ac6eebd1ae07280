"""Opening image files, on many threads and within the memory, and the ways in which that fails."""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from threading import Condition
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from deepal.data.decoder import (
    HEIC_BRANDS,
    MOST_PIXELS,
    TIFF_STARTS,
    Decoder,
    OverLimit,
    Stored,
    formats,
    is_dicom,
    opened,
)
from deepal.data.framing import CENTRE, Framing, Size
from deepal.data.source import StoredFile
from deepal.data.storage import ending
from deepal.errors import UserError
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
    ".dcm",
    ".dicom",
}
# These start as images do, but are unfinished, belong to another file, or are raw data.
_UNFINISHED = ".bak .crdownload .download .filepart .part .partial .swp .temp .tmp"
_BESIDE = ".msk .old .orig .ovr .thm"
_RAW = ".3fr .arw .cr2 .cr3 .dng .erf .iiq .kdc .mef .mos .nef .nrw .pef .sr2 .srf .srw"
NEVER_IMAGES = frozenset(f"{_UNFINISHED} {_BESIDE} {_RAW}".split())
# Part of every cache key. Raise it with any change that gives a file other pixels.
DECODER_VERSION = 2
USUAL = Decoder()
GONE_ERRORS = FileNotFoundError, IsADirectoryError, NotADirectoryError
# Formats whose signature is distinctive enough to overrule a file's ending.
SIGNED = frozenset("AVIF BMP DDS FITS GIF JPEG JPEG2000 PNG PPM PSD QOI SUN WEBP".split())  # noqa: SIM905

# Pillow warns from its setting upward, and refuses at twice that. The filter fits no other setting.
_PILLOW_SETTING = MOST_PIXELS // 2
warnings.filterwarnings("ignore", f".* limit of {_PILLOW_SETTING} ", Image.DecompressionBombWarning)


class Damaged(Exception):
    """The file holds no image that can be decoded."""


class Gone(Damaged):
    """The file was there when it was listed."""


class TooLarge(Damaged):
    """Its header states more than `MOST_PIXELS`."""

    def __init__(self, pixels: int) -> None:
        super().__init__(f"{pixels:,} pixels, and the limit is {MOST_PIXELS:,}")


class NoMemory(UserError):
    """Not `Damaged`: another machine may decode the file, so it is never left out for this."""


def open_image(
    path: StoredFile, least_side: int | None = None, decoder: Decoder = USUAL
) -> Image.Image:
    """Decode a file. A large image comes at a fraction of its size, down to `least_side`."""
    with _reading(path) as file:
        return decoder.read(file, least_side, _gate.room)


def decode(
    path: StoredFile,
    size: Size,
    framing: Framing = CENTRE,
    decoder: Decoder = USUAL,
    tell: Callable[[str], object] = lambda note: None,
) -> NDArray[np.uint8]:
    """[H, W, 3] for `size` (W, H). tell: gets each of the decoder's notes."""
    whole = open_image(path, least_side(size, framing), decoder)
    for note in whole.info.get("notes", ()):
        tell(note)
    with _naming_memory_errors(path):
        return np.asarray(framing.of_image(whole, size))


def least_side(size: Sequence[int], framing: Framing) -> int:
    """How far a JPEG may shrink as it is decoded. That blurs, so a model's crop gets 2×."""
    return (2 if framing.window else 1) * max(size)


def as_stored(path: StoredFile) -> Stored:
    """A file's values or its image, thinned to about a million pixels."""
    with _reading(path) as file, opened(file, 8, _gate.room) as stored:
        if stored.values is not None:
            step = max(stored.values.shape[:2]) // 1024 + 1
            stored.values = stored.values[::step, ::step].copy()
        if stored.image:
            stored.image = stored.image.resize((32, 32), Image.Resampling.NEAREST)
        return stored


def is_image(key: str, file_of: Callable[[str], StoredFile]) -> bool:
    """A usual ending is believed until the file is decoded. Any other file's header decides."""
    if (suffix := ending(key)) in SUFFIXES:
        return True
    if suffix in NEVER_IMAGES or key.endswith(("~", "_original", "DICOMDIR")):
        return False
    return has_image_header(file_of(key))


def has_image_header(path: StoredFile) -> bool:
    """A format without a signature counts only under its own ending."""
    try:
        with path.open("rb") as file, _gate.our_limit(), warnings.catch_warnings(action="ignore"):
            start, known = file.read(132), formats()
            if start[:4] in TIFF_STARTS or is_dicom(start) or start[4:12] in HEIC_BRANDS:
                return True
            own = Image.EXTENSION.get(path.suffix.lower())
            signed = [name for name in known if name == own or name in SIGNED]
            return bool(Image.open(file, formats=signed))
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's readers raise nearly every kind.
        return False


def look(path: StoredFile | None) -> str:
    """A digest of the picture, which edits to a file's tags leave as it is."""
    if path is None:
        return ""
    with suppress(Damaged):
        return hashlib.sha256(decode(path, (64, 64)).tobytes()).hexdigest()[:24]
    return "damaged"


@contextmanager
def _reading(path: StoredFile) -> Iterator[BinaryIO]:
    if path.suffix.lower() in HEIC:
        enable_heic()
    try:
        file = path.open("rb")  # Any other failure to open it is a fault of the system.
    except GONE_ERRORS as error:
        raise Gone("it is gone") from error
    try:
        with file, _gate.our_limit(), _naming_memory_errors(path):
            yield file
    except NoMemory:
        raise
    except OverLimit as error:
        raise TooLarge(error.pixels) from error
    except Image.DecompressionBombError as error:  # Only its text holds the size.
        raise TooLarge(int(re.findall(r"\d+", str(error))[0])) from error
    except UnidentifiedImageError as error:
        raise Damaged("it is not an image") from error
    except Exception as error:  # Pillow's decoders raise nearly every kind.
        if getattr(error, "name", None) == "pillow_heif":
            enable_heic()
        if getattr(error, "name", None) == "pydicom":
            extras.require("pydicom", "dicom", "Reading DICOM")
        raise Damaged(str(error)) from error


@contextmanager
def _naming_memory_errors(path: StoredFile) -> Iterator[None]:
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and "out of memory" not in str(error):  # Pillow's codecs
            raise
        raise NoMemory(
            f"{path} does not fit in the free memory when it is decoded.\n"
            "Free some memory, scale the image down, or take it out of the data."
        ) from error


@cache
def enable_heic() -> None:
    extras.require("pillow_heif", "heic", "Reading HEIC images").register_heif_opener()


class _Gate:
    """Shares Pillow's pixel limit, and the memory, between the threads that decode."""

    def __init__(self) -> None:
        self.changed, self.threads, self.pixels = Condition(), 0, 0
        self.setting = Image.MAX_IMAGE_PIXELS

    @contextmanager
    def our_limit(self) -> Iterator[None]:
        """Pillow's limit is global, so it is raised only while one of our threads decodes."""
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
