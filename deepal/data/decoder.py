"""An image file's bytes to upright sRGB pixels, as a person would see them.

An export's predict.py holds a copy of this file, so it imports nothing of deepal.
"""

import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

Range = tuple[float, float]
Room = Callable[[int], AbstractContextManager[Any]]  # Reserves memory for so many pixels.

MOST_PIXELS = 500_000_000
LARGE_PIXELS = 16_000_000
# Pillow knows these, but they are films, or need another program.
NOT_DECODED = ("BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftypmif1")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
USUAL_MAXIMA = (1, 255, 1023, 4095, 16383, 65535)

_Tag = ExifTags.Base
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

PAGES = "has several pages or frames, and only the first is read"
BANDS = "has more bands than a picture shows, and only the first three at most are read"
PROFILE = "has a colour profile that cannot be applied, and is read as sRGB"
CLIPPED = "has many values outside data.range, which are cut off"
FLAT = "keeps few of its shades at this data.range"


class OverLimit(ValueError):
    def __init__(self, pixels: int) -> None:
        super().__init__(f"it has {pixels:,} pixels, and the limit is {MOST_PIXELS:,}")
        self.pixels = pixels


@dataclass
class Stored:
    """A file's first picture: an `image` of 8 bits, or deeper `values` [H, W, 1 or 3].

    alpha: [H, W], which goes with `values`. notes: what the user should be told of the file.
    """

    image: Image.Image | None = None
    values: np.ndarray | None = None
    alpha: np.ndarray | None = None
    inverted: bool = False
    orientation: Any = None
    profile: bytes | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Decoder:
    """range: the values of black and white in files of more than 8 bits.

    alpha: false if a last band of 8 bits is no transparency, but something such as infrared.
    """

    range: Range | None = None
    alpha: bool | None = None

    def read(
        self, file: BinaryIO, least_side: int | None = None, room: Room = nullcontext
    ) -> Image.Image:
        """An RGB image, with any `info["notes"]`. A large one is reduced, down to `least_side`."""
        with opened(file, least_side, room) as stored:
            return self.picture(stored, least_side)

    def picture(self, stored: Stored, least_side: int | None = None) -> Image.Image:
        image = stored.image or self._eight_bits(stored)
        if self.alpha is False and image.mode in ("RGBA", "LA"):
            image = image.convert(image.mode[:-1])
        if image.has_transparency_data:
            image = _on_white(image)
        if image.mode not in ("L", "RGB", "CMYK"):
            image = image.convert("RGB")
        image = image.reduce(_reduction_factor(image, least_side))  # A copy, even by a factor of 1.
        if stored.profile and stored.image and stored.image.mode == "LAB":
            stored.profile = None  # Converting from Lab has already given sRGB.
        if stored.profile:
            try:
                image = _to_srgb(stored.profile, image.mode)(image)
            except (OSError, ImageCms.PyCMSError):
                stored.notes.append(PROFILE)
        image = image if image.mode == "RGB" else image.convert("RGB")
        if isinstance(stored.orientation, int) and stored.orientation in _UPRIGHT:
            image = image.transpose(_UPRIGHT[stored.orientation])
        image.info = {"notes": stored.notes}
        return image

    def _eight_bits(self, stored: Stored) -> Image.Image:
        values = stored.values
        assert values is not None
        default = (0, 65535) if values.dtype == np.uint16 else None
        black, white = self.range or default or usual_range([values])
        levels = np.nan_to_num((values.astype(np.float32) - black) * (255 / (white - black)))
        sample = levels[:: len(levels) // 256 + 1]
        if np.mean((sample < -13) | (sample > 268)) > 0.05:
            stored.notes.append(CLIPPED)
        elif np.ptp(levels) < 24 and len(np.unique(sample)) > 96:
            stored.notes.append(FLAT)
        levels = 255 - levels if stored.inverted else levels
        planes = [np.clip(levels + 0.5, 0, 255, out=levels).astype(np.uint8)]
        pixels = np.dstack(planes if stored.alpha is None else [*planes, stored.alpha])
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def usual_range(images: Iterable[np.ndarray]) -> Range:
    """One range for all these deep images, which a few stray pixels do not move.

    It is from 0 to a usual maximum if they fill a fifth of that, and else just what they span.

    >>> usual_range([np.arange(3000)]), usual_range([np.linspace(0, 1.02)])
    ((0.0, 4095.0), (0.0, 1.0))
    """
    low, high, slack = np.inf, -np.inf, 0.0
    for values in images:
        finite = _without_outliers(values[np.isfinite(values)])
        if finite.size:
            low = min(low, float(np.quantile(finite, 1e-4, method="higher")))
            high = max(high, float(np.quantile(finite, 1 - 1e-4, method="lower")))
        slack = max(slack, 0.05 * (values.dtype.kind == "f"))
    top = next((top for top in USUAL_MAXIMA if high <= top * (1 + slack)), None)
    if top and low >= -slack * top and not 0 < high - low < top / 5:
        return 0.0, float(top)
    return low, max(high, low + abs(low) * 1e-3)


def _without_outliers(values: np.ndarray) -> np.ndarray:
    """A value far from all others marks a hot pixel, or a place with no data."""
    if len(levels := np.unique(values).astype(float)) < 8:
        return values
    far = 4 * (levels[-2] - levels[1])
    least = levels[int(levels[1] - levels[0] > far)]
    most = levels[-1 - int(levels[-1] - levels[-2] > far)]
    return values[(least <= values) & (values <= most)]


@contextmanager
def opened(file: BinaryIO, least_side: int | None, room: Room) -> Iterator[Stored]:
    """Decode a file's first picture. room: entered with the number of pixels, before decoding."""
    if is_dicom(start := file.read(132)):
        with _opened_by_pydicom(file, room) as stored:
            yield stored
        return
    if start[4:12] in HEIC_BRANDS and not _is_known(file):
        import pillow_heif

        pillow_heif.register_heif_opener()
    try:
        image = Image.open(file, formats=formats())
    except UnidentifiedImageError:
        if start[:4] not in TIFF_STARTS:
            raise
        image = None
    tags = getattr(image, "tag_v2", {})
    if image is None or (tags and _is_misread(tags, start)):
        with _opened_by_tifffile(file, room) as stored:
            yield stored
        return
    with _within_limit(image.width * image.height, room):
        notes = [PAGES] * (image.format not in ("MPO", "PSD") and _has_pages(image))
        if least_side:
            image.draft(None, (least_side, least_side))
        samples = _deep_colour(image, file)
        stored = of_image(image) if samples is None else _of_samples(image, samples)
        stored.notes += notes
        yield stored


def of_image(image: Image.Image) -> Stored:
    image.load()  # TIFFs turn upright as they load.
    stored = Stored(image, orientation=_orientation(image), profile=image.info.get("icc_profile"))
    stored.inverted = getattr(image, "tag_v2", {}).get(_Tag.PhotometricInterpretation) == 0
    if not stored.profile and image.info.get("nclx_profile", {}).get("color_primaries", 1) > 2:
        stored.notes.append(PROFILE)
    if image.mode.startswith("I") or image.mode == "F":
        values = np.atleast_3d(np.asarray(image))
        stored.image, stored.values = None, values.astype(values.dtype.newbyteorder("="))
        stored.alpha = _colour_key_alpha(image, stored.values)
    return stored


def formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in NOT_DECODED]


def _is_misread(tags: Any, start: bytes) -> bool:
    """Whether Pillow opens this kind of TIFF, and then gives wrong values."""
    bits = max(tags.get(_Tag.BitsPerSample, (1,)))
    kind = "uif"[min(max(tags.get(_Tag.SampleFormat, (1,))), 3) - 1]
    swapped = start[:2] == b"MM" and kind != "u"
    deep_planes = tags.get(_Tag.PlanarConfiguration) == 2 and bits > 8
    return swapped or deep_planes or (kind, bits) in (("u", 32), ("i", 8))


def _is_known(file: BinaryIO) -> bool:
    with suppress(Exception):
        return bool(Image.open(file, formats=formats()))
    return False


def _has_pages(image: Image.Image) -> bool:
    with suppress(Exception):  # Damage past the first page must not lose the image.
        return bool(getattr(image, "is_animated", False))
    return False


def _orientation(image: Image.Image) -> Any:
    with suppress(Exception):  # Malformed tags must not lose the image.
        return image.getexif().get(_Tag.Orientation)
    return None


def _deep_colour(image: Any, file: BinaryIO) -> np.ndarray | None:
    """[H, W, C] of 16 bits. Pillow keeps each sample's high byte, so we also ask for the other."""
    if (image.format, image.mode) == ("PPM", "RGB") and image.tile[0].codec_name == "ppm":
        if (top := image.tile[0].args[-1]) < 256:
            return None
        file.seek(image.tile[0].offset)
        samples = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
        return (samples * (65535 / top)).round().astype(np.uint16).reshape(image.height, -1, 3)
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    args = image.tile[0].args
    bands, deep, order = (args if isinstance(args, str) else args[0]).partition(";16")
    if not deep or bands not in ("LA", "RGB", "RGBA", "RGBX"):
        return None

    def decoded(raw_mode: str) -> np.ndarray:
        again: Any = Image.open(file, formats=[image.format])
        again.tile = [
            tile._replace(args=raw_mode if isinstance(args, str) else (raw_mode, *tile.args[1:]))
            for tile in again.tile
        ]
        return np.asarray(again)

    if bands == "LA":
        return decoded("RGBA").view(">u2").astype(np.uint16)
    is_big = order == "B" or (order == "N" and sys.byteorder == "big")
    low = decoded(f"{bands};16{'L' if is_big else 'B'}")
    return np.asarray(image).astype(np.uint16) << 8 | low


def _of_samples(image: Image.Image, samples: np.ndarray) -> Stored:
    stored, colours = of_image(image), 1 if samples.shape[2] < 3 else 3
    stored.image, stored.values = None, samples[..., :colours]
    stored.alpha = _colour_key_alpha(image, stored.values)
    if samples.shape[2] > colours:
        _use_as_alpha(stored, samples[..., -1])
    return stored


def _use_as_alpha(stored: Stored, band: np.ndarray) -> None:
    """Take `band` for alpha, unless it would hide nearly all, as an infrared band would."""
    full = np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 1
    if 0 < band.max() <= full / 4 or band.max() > full:
        stored.notes.append(BANDS)
    else:
        stored.alpha = (band * (255 / full)).round().clip(0, 255).astype(np.uint8)


def _colour_key_alpha(image: Image.Image, values: np.ndarray) -> np.ndarray | None:
    key = image.info.get("transparency")
    return None if key is None else (values != key).any(2) * np.uint8(255)


@contextmanager
def _opened_by_tifffile(file: BinaryIO, room: Room) -> Iterator[Stored]:
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        # Many bands take the memory of more pixels.
        with _within_limit(max(page.imagewidth * page.imagelength, page.size // 4), room):
            samples = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1)
            samples = _as_rgb(samples.reshape(*samples.shape[:2], -1), page)
            count, colours = samples.shape[2], 1 if samples.shape[2] < 3 else 3
            stored = Stored(
                values=samples[..., :colours],
                inverted=page.photometric == tifffile.PHOTOMETRIC.MINISWHITE,
                orientation=page.tags.valueof("Orientation"),
                profile=page.tags.valueof("InterColorProfile"),
            )
            if count == colours + 1 and any(page.extrasamples):
                _use_as_alpha(stored, samples[..., -1])
            elif count > colours:
                stored.notes.append(BANDS)
            stored.notes += [PAGES] * (tiff.pages.is_multipage or page.imagedepth > 1)
            if samples.dtype == np.uint8:
                stored.image, stored.values = Decoder((0, 255))._eight_bits(stored), None
            yield stored


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


@contextmanager
def _opened_by_pydicom(file: BinaryIO, room: Room) -> Iterator[Stored]:
    """Only pixels come out. Tags are not validated, as a warning could quote a patient."""
    import pydicom
    from pydicom import pixels

    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    file.seek(0)
    about = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" not in about:
        raise ValueError("it is a DICOM file with no picture")
    with _within_limit(about.Rows * about.Columns, room):
        file.seek(0)
        samples, kind = pixels.pixel_array(file, index=0), about.PhotometricInterpretation
        stored = Stored(inverted=kind == "MONOCHROME1")
        stored.notes += [PAGES] * (int(about.get("NumberOfFrames") or 1) > 1)
        if kind.startswith("MONOCHROME"):
            stored.values = pixels.apply_modality_lut(samples, about).astype(np.float32)[..., None]
            if (shown := _through_window(stored.values, about)) is not None:
                levels = 255 * (1 - shown if stored.inverted else shown)[..., 0]
                stored.image, stored.values = Image.fromarray(levels.round().astype(np.uint8)), None
        else:
            colours = pixels.apply_color_lut(samples, about) if kind == "PALETTE COLOR" else samples
            bits = about.BitsStored if colours is samples else 8 * colours.itemsize
            stored.image = Image.fromarray((colours[..., :3] >> max(bits - 8, 0)).astype(np.uint8))
        yield stored


def _through_window(values: np.ndarray, about: Any) -> np.ndarray | None:
    """From 0 to 1, by the file's first window or lookup table (DICOM PS3.3, C.11.2)."""
    from pydicom import pixels

    if about.get("WindowCenter") is not None and about.get("WindowWidth"):
        centre, width = (float(np.ravel(x)[0]) for x in (about.WindowCenter, about.WindowWidth))
        function = about.get("VOILUTFunction") or "LINEAR"
        if function == "SIGMOID":
            return (1 + np.tanh(2 * (values - centre) / width)) / 2
        if function == "LINEAR":
            centre, width = centre - 0.5, max(width - 1, 1e-6)
        return ((values - centre) / width + 0.5).clip(0, 1)
    if tables := about.get("VOILUTSequence"):
        return pixels.apply_voi(values.astype(int), about) / (2 ** tables[0].LUTDescriptor[2] - 1)
    is_as_shown = about.BitsStored == 8 and 0 <= values.min() <= values.max() <= 255
    return values / 255 if is_as_shown else None


def _as_rgb(samples: np.ndarray, page: Any) -> np.ndarray:
    """Convert a TIFF's samples [H, W, C] if they are palette indexes or CMYK."""
    if page.photometric == 3:
        return page.colormap.T[samples[..., 0]]
    if page.photometric == 5 and samples.shape[2] >= 4 and samples.dtype.kind == "u":
        clear = 1 - samples / np.float32(full := np.iinfo(samples.dtype).max)
        return (full * clear[..., :3] * clear[..., 3:4]).round().astype(samples.dtype)
    return samples


def _within_limit(pixels: int, room: Room) -> AbstractContextManager[Any]:
    if pixels > MOST_PIXELS:
        raise OverLimit(pixels)
    return room(pixels)


def _reduction_factor(image: Image.Image, least_side: int | None) -> int:
    """By how much a large image may shrink. Three times the side leaves room to resample well."""
    is_large = image.width * image.height > LARGE_PIXELS
    return max(min(image.size) // (3 * least_side), 1) if least_side and is_large else 1


def _on_white(image: Image.Image) -> Image.Image:
    """Composite the image over a white background."""
    page = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return page.convert("L" if image.mode in ("L", "LA") else "RGB")


@lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> Callable[[Image.Image], Image.Image]:
    given = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    if (given.profile.xcolor_space.strip(), mode) == ("RGB", "L"):
        return lambda image: _to_srgb(profile, "RGB")(image.convert("RGB"))
    flags = ImageCms.Flags.NOCACHE  # Threads share it.
    srgb = ImageCms.createProfile("sRGB")
    transform = ImageCms.buildTransform(given, srgb, mode, "RGB", flags=flags)
    if mode == "RGB":  # Most profiles are a variant of sRGB, for which the transform is skipped.
        grid = np.moveaxis(np.mgrid[:256:51, :256:51, :256:51], 0, -1).reshape(1, -1, 3)
        if np.abs(transform.apply(Image.fromarray(grid.astype(np.uint8))) - grid).max() <= 2:
            return lambda image: image
    return transform.apply
