"""The features of images that are flipped or turned."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from deepal.data import Source
from deepal.data.encoded import ImageSource
from deepal.data.source import View, digest
from deepal.features.encoder import Encoder
from deepal.features.features import Features
from deepal.records import Ids


def posed(image: Tensor) -> Tensor:
    """[C, H, W] in one of its seven other poses, or of three if it is not square.

    Its pixels choose which, so that the cache has one row for it under any name.
    """
    pose = 1 + int(image.sum()) % (7 if image.shape[1] == image.shape[2] else 3)
    flipped = image.flip([axis for bit, axis in ((1, 2), (2, 1)) if pose & bit])
    return flipped.mT if pose & 4 else flipped


class PosedFeatures(View):
    """Each image of `base` is embedded in its second pose when that is first fetched."""

    def __init__(self, base: Source, encoder: Encoder, cache: Path) -> None:
        super().__init__(base)
        self.encoder, self.cache = _PosingEncoder(encoder), cache

    def fetch(self, ids: Ids) -> Tensor:
        if not isinstance(self.base, ImageSource):
            return self._of_all.fetch(ids)
        few = self.base.take(ids)  # So that the cache sets no room aside for the whole pool.
        return Features(few, self.encoder, self.cache).fetch(np.arange(len(ids)))

    @cached_property
    def _of_all(self) -> Features:
        return Features(self.base, self.encoder, self.cache)


class _PosingEncoder(Encoder):
    def __init__(self, upright: Encoder) -> None:
        vars(self).update(vars(upright))
        self.upright, self.key = upright, digest(upright.key, "posed")

    def embed_images(self, source: Source, ids: Ids) -> Tensor:
        return self.upright.embed_images(_Posed(source), ids)


class _Posed(View):
    def fetch(self, ids: Ids) -> Tensor:
        return torch.stack([*map(posed, self.base.fetch(ids))])
