"""The size, colour and bit depth of a data set's images, from a sample of them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low

import numpy as np
from PIL import Image

from deepal.data import images
from deepal.data.decoder import Decoder, usual_range
from deepal.data.framing import Size
from deepal.data.reader import Reader
from deepal.data.source import spread
from deepal.data.storage import ending
from deepal.errors import UserError

SURVEYED, SURVEYED_FOR_DEPTH = 32, 64
_ALWAYS_PLAIN = (".jpg", ".jpeg", ".jfif", ".gif", ".avif", ".heic", ".heif")
WITH_ALPHA, MOST_VEILED = ("RGBA", "LA"), 0.75
_NAMING = (
    "\nA table's row must name one file, by its path or its name, and data.images says where "
    "those lie. Merge channels that are separate files, and replace image numbers by names."
)


@dataclass
class Survey:
    """sizes: of the sampled images. notes: each of the decoder's notes, and a file with it."""

    sizes: list[Size]
    coloured: bool
    notes: dict[str, str]

    @property
    def size(self) -> Size:
        """The size that the images share, or a typical square."""
        side = median_low(min(size) for size in self.sizes)
        return self.sizes[0] if len(set(self.sizes)) == 1 else (side, side)


def survey(reader: Reader, decoder: Decoder, place: object) -> Survey:
    found, ids = Survey([], False, {}), spread(len(reader.keys), SURVEYED)
    reader.expect(ids)
    for id in ids.tolist():
        try:
            image = images.open_image(reader.file(id), 512, decoder)
        except images.Damaged as error:
            cause = f"{reader.keys[id]}: {error}"
            continue
        found.sizes.append(image.size)
        found.coloured |= bool(np.ptp(np.asarray(image.resize((8, 8))), axis=2).any())
        found.notes = dict.fromkeys(image.info.get("notes", ()), reader.keys[id]) | found.notes
    if not found.sizes:
        cure = "" if reader.is_folder else _NAMING
        raise UserError(f"No image in {place} can be read ({cause}). Check the files.{cure}")
    return found


def decoder_for(reader: Reader, given: Decoder) -> Decoder:
    """With one range for the files of more than 8 bits, and one meaning for a fourth band."""
    if given.range and given.alpha is not None:
        return given
    keys, found = reader.keys, []
    named = range(len(keys)) if reader.is_folder else spread(len(keys), 10_000).tolist()
    able = np.array([id for id in named if ending(keys[id]) not in _ALWAYS_PLAIN], np.int64)
    ids = able[spread(len(able), SURVEYED_FOR_DEPTH)]
    reader.expect(ids := np.union1d(ids, spread(len(keys), 3)))  # The endings may all be wrong.
    for id in ids.tolist():
        with suppress(images.Damaged):
            found.append(images.as_stored(reader.file(id)))
    deep = [stored.values for stored in found if stored.values is not None]
    span = given.range or (usual_range(deep) if deep else None)
    banded = (x.image for x in found if x.image and x.image.mode in WITH_ALPHA)
    return Decoder(span, is_transparency(banded) if given.alpha is None else given.alpha)


def is_transparency(pictures: Iterable[Image.Image]) -> bool:
    """False if their last band would veil nearly all of them, as an infrared one would.

    A cut-out is clear or opaque almost everywhere, and a drawing has one colour under its alpha.
    """

    def is_veiled(pixels: np.ndarray) -> bool:
        band = pixels[..., -1]
        is_veil = np.mean((band > 5) & (band < 250)) > 0.5 or not band.any()
        return bool(is_veil and np.ptp(pixels[..., :-1], axis=(0, 1)).any())

    veiled = [is_veiled(np.asarray(picture)) for picture in pictures]
    return not veiled or bool(np.mean(veiled) < MOST_VEILED)


def kinds_of(files: Iterable[str]) -> Counter[str]:
    return Counter(ending(key)[:12] or "with no ending" for key in files)


def passed_over(kinds: Counter[str]) -> str:
    """
    >>> passed_over(kinds_of(["a.txt", "b.TXT", "README"]))
    'Passed over 3 files that are not read as images: 2 .txt, 1 with no ending.'
    """
    shown = [f"{count:,} {kind}" for kind, count in kinds.most_common(6)]
    more = ", and others" if len(kinds) > len(shown) else ""
    files = "1 file that is" if kinds.total() == 1 else f"{kinds.total():,} files that are"
    return f"Passed over {files} not read as images: {', '.join(shown)}{more}."
