"""Decoding JPEGs on a GPU, with torchvision's nvJPEG. Unusual files are left to Pillow.

The steps imitate `images.decode`, which is the reference: shrink by a power of two as libjpeg
does, turn upright, and resample to the frame.
"""

import io
import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, JpegImagePlugin
from torch import Tensor
from torch.nn import functional

from deepal.data import images
from deepal.data.decoder import Stored
from deepal.data.encoded import ImageSource, InMemory
from deepal.data.framing import Framing, Size
from deepal.data.transfer import send
from deepal.records import Ids

log = logging.getLogger(__name__)

BATCH_PIXELS = 1 << 27  # Decoded at a time. They take 12 bytes each until they are shrunk.
MOST_PIXELS = 1 << 25
MOST_ASPECT = 4
FAILURE = "The GPU could not decode some JPEGs (%s). The CPU decodes those."
# For each EXIF orientation: whether rows become columns, and which axes are then reversed.
UPRIGHT = {
    1: (False, ()),
    2: (False, (3,)),
    3: (False, (2, 3)),
    4: (False, (2,)),
    5: (True, ()),
    6: (True, (3,)),
    7: (True, (2, 3)),
    8: (True, (2,)),
}

_stream_lock = Lock()
warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision")


class Header(NamedTuple):
    """shrink: the factor by which Pillow would have libjpeg reduce the image."""

    size: Size
    shrink: int
    orientation: int


class Jpeg(NamedTuple):
    row: int
    header: Header
    data: bytes


def suits(source: ImageSource, device: torch.device) -> bool:
    """Without a JPEG engine, nvJPEG decodes on one CPU thread, and is slower than Pillow."""
    if device.type != "cuda":
        return False
    capability, framing = torch.cuda.get_device_capability(device), source.framing
    has_engine = capability == (8, 0) or capability >= (8, 9)
    on_whole_pixels = framing.fit != "crop" or framing.window is not None
    has_filter = framing.resample in ("bilinear", "bicubic")
    return has_engine and on_whole_pixels and has_filter


class GpuDecoder:
    """Works on a CUDA stream of its own, beside the model. decoded: how many files nvJPEG took."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.decoded, self.has_failed = device, 0, False
        self.stream = torch.cuda.Stream(device, priority=-1)
        self.model_stream = torch.cuda.current_stream(device)

    def fetch(self, source: ImageSource, ids: Ids) -> Tensor:
        """As `source.fetch`, on the GPU. source: with the files of `ids` in memory."""
        jpegs = [jpeg for row, id in enumerate(ids) if (jpeg := _decodable(source, row, int(id)))]
        needs_pillow = np.ones(len(ids), bool)
        with self._on_stream():
            pixels = torch.empty(len(ids), *source.shape, dtype=torch.uint8, device=self.device)
            for batch in _batches(jpegs):
                try:
                    self._decode(batch, source, pixels)
                    needs_pillow[[jpeg.row for jpeg in batch]] = False
                except Exception as error:  # A damaged file, too little memory, or no nvJPEG.
                    if not self.has_failed:
                        log.warning(FAILURE, str(error).strip().partition("\n")[0])
                    self.has_failed = True
        if needs_pillow.any():
            by_pillow = source.fetch(ids[needs_pillow])
            with self._on_stream():
                pixels[send(np.flatnonzero(needs_pillow), self.device)] = by_pillow.to(self.device)
        pixels.record_stream(self.model_stream)
        return pixels

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        """Let one thread at a time use the stream, and wait for its work before it leaves."""
        with _stream_lock, torch.cuda.stream(self.stream):
            yield
            self.stream.synchronize()

    def _decode(self, batch: Sequence[Jpeg], source: ImageSource, pixels: Tensor) -> None:
        from torchvision.io import ImageReadMode, decode_jpeg

        files = [torch.frombuffer(bytearray(jpeg.data), dtype=torch.uint8) for jpeg in batch]
        # nvJPEG writes without waiting for any stream, and torch hands it memory that this
        # stream has freed. So nothing may be queued here that still reads that memory.
        self.stream.synchronize()
        decoded = decode_jpeg(files, ImageReadMode.RGB, self.device)
        alike = defaultdict(list)
        for jpeg, image in zip(batch, decoded, strict=True):
            alike[jpeg.header].append((jpeg.row, image))
        for header, group in alike.items():
            rows, whole = zip(*group, strict=True)
            small = _shrunk_upright(torch.stack(whole), header)
            pixels[send(np.array(rows), self.device)] = _framed(small, source.framing, source.size)
        self.decoded += len(batch)


def _decodable(source: ImageSource, row: int, id: int) -> Jpeg | None:
    """The file, if it is a whole baseline JPEG in sRGB or grey, at least twice the frame's size.

    Pillow is quick on smaller ones, and the decoders' differences in chroma would show in them.
    """
    file = source.file(id)
    if not (isinstance(file, InMemory) and file.data.endswith(b"\xff\xd9")):
        return None
    with suppress(Exception):  # Pillow's readers raise nearly every kind.
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(file.data))
        (width, height), info, shorter = image.size, image.info, min(image.size)
        is_ycbcr = (
            [channel[0] for channel in image.layer] == [1, 2, 3]
            and info.get("adobe_transform", 1) == 1
            and JpegImagePlugin.get_sampling(image) >= 0
        )
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if (
            (image.mode == "L" or is_ycbcr)
            and not ("progressive" in info or "mp" in info)
            and 2 * max(source.size) <= shorter
            and max(image.size) <= MOST_ASPECT * shorter
            and width * height <= MOST_PIXELS
            and orientation in (0, *UPRIGHT)
            and _is_srgb(info.get("icc_profile"), image.mode)
        ):
            image.draft(None, (images.least_side(source.size, source.framing),) * 2)
            header = Header((width, height), round(width / image.width), orientation or 1)
            return Jpeg(row, header, file.data)
    return None


@lru_cache(16)
def _is_srgb(profile: bytes | None, mode: str) -> bool:
    """Whether the reference decoder leaves colours with this profile as they are."""
    colours = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    image = Image.fromarray(colours).convert(mode)
    shown = images.USUAL.picture(Stored(image, profile=profile))
    return not shown.info["notes"] and shown.tobytes() == image.convert("RGB").tobytes()


def _batches(jpegs: Sequence[Jpeg]) -> Iterator[list[Jpeg]]:
    batch: list[Jpeg] = []
    pixels = 0
    for jpeg in jpegs:
        width, height = jpeg.header.size
        if batch and pixels + width * height > BATCH_PIXELS:
            yield batch
            batch, pixels = [], 0
        batch.append(jpeg)
        pixels += width * height
    if batch:
        yield batch


def _shrunk_upright(pixels: Tensor, header: Header) -> Tensor:
    """[B, 3, H, W], from bytes to floats."""
    pixels = functional.avg_pool2d(pixels.half(), header.shrink, ceil_mode=True).float()
    transposed, reversed_axes = UPRIGHT[header.orientation]
    pixels = pixels.mT if transposed else pixels
    return pixels.flip(reversed_axes) if reversed_axes else pixels


def _framed(pixels: Tensor, framing: Framing, size: Size) -> Tensor:
    """`framing.of_image`, from floats to bytes."""
    (width, height), (left, top) = framing.placement((pixels.shape[3], pixels.shape[2]), size)
    scaled = functional.interpolate(pixels, (height, width), mode=framing.resample, antialias=True)
    border = left, size[0] - width - left, top, size[1] - height - top  # A negative one cuts.
    fill = send(np.array(framing.fill, np.float32)[:, None, None], pixels.device)
    return (functional.pad(scaled - fill, border) + fill).round_().clamp_(0, 255).byte()
