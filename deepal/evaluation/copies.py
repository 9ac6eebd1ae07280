"""Finding the copies of some items among others, also after they were resized or saved again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepal.data import Source, images
from deepal.data.cache import Cached
from deepal.data.encoded import ImageSource
from deepal.data.framing import Framing
from deepal.data.parts import UNKNOWN
from deepal.data.source import digest
from deepal.records import Ids

SIDE, DECODED, WHOLE = 32, (128, 128), Framing("squash")
CHUNK, CANDIDATES = 256, 8
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# How far a copy's thumbnail may differ, in levels of 255. benchmarks/copies.py measures these.
MOST_COLOUR, MOST_PEAK = 2.5, 24
MOST_OF_DETAIL = 0.35  # Another shot of the same scene differs by as much as it has fine detail.
PEAK_FACTOR = 8  # Saving again spreads its error, and a small mark does not.
CROWD = 4  # An image that is as near to so many is one more shot of a fixed camera.
LEAST_SIDE = 24  # of an image in an array


def copy_errors(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[n], how far pairs of thumbnails [n, SIDE, SIDE, 3] differ. Infinite if more than copies."""
    grey, other = a @ LUMA, b @ LUMA
    detail = _rms(grey - _averaged(grey[..., None], 4)[..., 0].repeat(4, 1).repeat(4, 2))
    error, peak = _rms(grey - other), np.abs(grey - other).max((1, 2), initial=0)
    is_even = peak <= np.minimum(MOST_PEAK, PEAK_FACTOR * error + 3)
    has_colours = _rms(_averaged(a, 8) - _averaged(b, 8)) <= MOST_COLOUR
    return np.where(has_colours & is_even & (error <= MOST_OF_DETAIL * detail), error, np.inf)


def copies_among(known: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A mask of the thumbnails `others` that are copies of a `known` one. A tree finds the few
    that are alike in their coarse colours, so that no one is compared with all.
    """
    from scipy.spatial import KDTree  # Slow to load.

    def coarse(thumbnails: np.ndarray) -> np.ndarray:
        return _averaged(thumbnails, 8).reshape(len(thumbnails), -1)

    mask = np.zeros(len(others), bool)
    if not len(known):
        return mask
    tree = KDTree(coarse(known))
    for start in range(0, len(others), CHUNK):
        some = others[start : start + CHUNK]
        found = tree.query(coarse(some), CANDIDATES, distance_upper_bound=MOST_COLOUR * tree.m**0.5)
        rows, ranks = np.nonzero(found[1] < len(known))
        errors = np.full(found[1].shape, np.inf)
        errors[rows, ranks] = copy_errors(some[rows], known[found[1][rows, ranks]])
        errors.sort(1)
        is_nearest = errors[:, 0] <= errors[:, CROWD - 1] / 2
        mask[start : start + CHUNK] = np.isfinite(errors[:, 0]) & is_nearest
    return mask


@dataclass
class Marks:
    """What recognises the items of `source`, each worked out once. cache: for its thumbnails."""

    source: Source
    cache: Path | None = None
    _digests: dict[int, str] = field(default_factory=dict)
    _thumbnails: dict[int, np.ndarray] = field(default_factory=dict)

    def copied_in(self, own: Ids, other: "Marks", ids: Ids) -> np.ndarray:
        """A mask of the items `ids` of `other` that are copies of one of our `own`."""
        mask = np.zeros(len(ids), bool)
        if not (len(own) and len(ids)):
            return mask
        if self._are_pictures(own) and other._are_pictures(ids):
            known = self._thumbnails_of(own)
            mask = copies_among(known[known.any((1, 2, 3))], other._thumbnails_of(ids))
        if not (isinstance(self.source, ImageSource) or isinstance(other.source, ImageSource)):
            rows = {*self._digests_of(own)}
            mask |= [row in rows for row in other._digests_of(ids)]
        return mask

    def _are_pictures(self, ids: Ids) -> bool:
        if self.source.file(int(ids[0])) is not None:
            return True
        shape = self.source.shape
        return len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) >= LEAST_SIDE

    @cached_property
    def _levels(self) -> tuple[float, float]:
        """The factor and the offset that take an array's values to 0 to 255."""
        sample = self.source.sample(64)
        if sample.min() < 0:  # They are standardised.
            return 48, 128
        return 255 if sample.is_floating_point() and sample.max() <= 1 else 1, 0

    def _digests_of(self, ids: Ids) -> list[str]:
        """Of the rows, rounded to half precision, in which features are often stored."""
        for some in _chunks(ids, self._digests):
            items = self.source.fetch(some).cpu().float()
            rows = torch.where(items.abs() < 6e4, items.half().float(), items).numpy()
            self._digests |= zip(some.tolist(), (digest(x.tobytes()) for x in rows), strict=True)
        return [self._digests[id] for id in ids.tolist()]

    def _thumbnails_of(self, ids: Ids) -> np.ndarray:
        """That of a damaged file is zero."""
        is_cached = self.cache and isinstance(self.source, ImageSource)
        for some in _chunks(ids, self._thumbnails, len(ids) if is_cached else CHUNK):
            self._thumbnails |= zip(some.tolist(), self._made(some), strict=True)
        return np.stack([self._thumbnails[id] for id in ids.tolist()])

    def _made(self, ids: Ids) -> np.ndarray:
        source = self.source
        if isinstance(source, ImageSource):
            files = source.take(ids).at(DECODED, WHOLE)
            files.damaged = {*np.flatnonzero(source.failed(ids)).tolist()}  # They are named once.
            if self.cache:
                return _Thumbnails(files, self.cache).fetch(np.arange(len(ids))).numpy()
            return _shrunk(files.fetch(np.arange(len(ids))))
        if source.file(int(ids[0])) is None:
            factor, offset = self._levels
            return _shrunk((source.fetch(ids).cpu() * factor + offset).expand(-1, 3, -1, -1))
        pixels = np.zeros((len(ids), *DECODED, 3), np.uint8)
        for row, file in enumerate(map(source.file, ids.tolist())):
            with suppress(images.Damaged):
                pixels[row] = images.decode(file, DECODED, WHOLE, source.decoder) if file else 0
        return _shrunk(torch.from_numpy(pixels).permute(0, 3, 1, 2))


class _Thumbnails(Cached):
    title, batch = "Looking for copies", CHUNK

    def __init__(self, base: Source, cache: Path) -> None:
        super().__init__(base, cache / "pixels", (SIDE, SIDE, 3), np.uint8)

    def make(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        return _shrunk(self.base.fetch(ids)), np.full(len(ids), UNKNOWN, np.uint64)

    def _entry(self, shelf: Path) -> Path:
        return shelf / digest("thumbnails", super()._entry(shelf).name)


def _chunks(ids: Ids, done: Mapping[int, object], size: int = CHUNK) -> list[Ids]:
    due = np.array(sorted({*ids.tolist()} - done.keys()), np.int64)
    return [due[start : start + size] for start in range(0, len(due), size)]


def _shrunk(pictures: Tensor) -> np.ndarray:
    small = functional.adaptive_avg_pool2d(pictures.float(), SIDE)
    return small.round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().numpy()


def _averaged(pictures: np.ndarray, block: int) -> np.ndarray:
    shape = len(pictures), SIDE // block, block, SIDE // block, block, pictures.shape[3]
    return pictures.reshape(shape).mean((2, 4), dtype=np.float32)


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(values).mean(tuple(range(1, values.ndim))))
