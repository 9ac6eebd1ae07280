"""A frozen trunk with its own preprocessing, on the fastest back end that keeps it true."""

import logging
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal.data import ArraySource, Source
from deepal.data.source import digest, require_finite, spread
from deepal.errors import UserError
from deepal.features import backends
from deepal.models import Classifier
from deepal.models.inner_layers import WithInnerLayers
from deepal.models.side_by_side import SideBySide
from deepal.models.weights import digest_in_any_order, digest_of
from deepal.records import Ids
from deepal.runtime.launched import cores

log = logging.getLogger(__name__)

# A faster precision is taken if it comes this close to float32 on so many of the user's images.
# The worst image of a large pool strays further, and is to stay above 0.98.
LEAST_COSINE = 0.993
TRIED_IMAGES = 4
# One that was asked for, or chosen before, is checked against that floor.
FLOOR_COSINE = 0.98


class Encoder:
    """The pretrained trunk of `model`, for items like those of `source`.

    precision: the coarsest arithmetic allowed, or `auto`. A machine that lacks it uses a finer one.
    """

    def __init__(
        self, model: nn.Module, source: Source, device: torch.device, precision: str
    ) -> None:
        if not (isinstance(model, Classifier) and model.pretrained):
            raise UserError(
                "The trunk is frozen, but has random weights. Set model.pretrained, or choose a "
                "model such as dinov2. To train it in a run, set model.frozen=false."
            )
        self.model, self.device, self.width = model, device, model.head.in_features
        self.layers = nn.Sequential(model.prepare, model.trunk).eval().to(device)
        self.decoding, self.example = source.decoding, source.sample(1).cpu()
        self.batch = 8192 if device.type == "cuda" else 32 * cores()  # Stored at a time.
        self.source, self._plain = source, backends.plain(self.layers, self.example, device)
        self._trial_ids = spread(len(source), TRIED_IMAGES)
        self.precision = self._fastest_true() if precision == "auto" else precision

    @cached_property
    def backend(self) -> backends.Backend:
        return self._tried(self.precision, FLOOR_COSINE) or self._plain

    @cached_property
    def weights_digest(self) -> str:
        return digest_in_any_order(self.model.trunk.state_dict().values())

    @cached_property
    def key(self) -> str:
        """Equal for the same weights, preprocessing and precision, whichever library built it."""
        prepare = self.model.prepare
        preprocessing = self.decoding, repr(prepare), digest_of([prepare.mean, prepare.std])
        # Another way to quantize gives other rows, which would pass for changed images.
        arithmetic = "int8, rotated" if self.precision == "int8" else self.precision
        taps = self.model.trunk.taps if isinstance(self.model.trunk, WithInnerLayers) else ()
        poolings = (pooling for _, pooling in taps)  # The signature tells their depths apart.
        return digest(arithmetic, self.weights_digest, *preprocessing, *poolings)

    @cached_property
    def signature(self) -> np.ndarray:
        """[D]: the features of a fixed pattern. They tell apart models that share their weights."""
        pattern = torch.arange(self.example.numel()).mul(37).remainder(251).view(self.example.shape)
        pattern = pattern if self.example.dtype == torch.uint8 else pattern / 255
        with torch.no_grad():
            features = self.layers(pattern.to(self.device, self.example.dtype))
        return features.flatten().double().nan_to_num(0, 0, 0).cpu().numpy()

    def embed_images(self, source: Source, ids: Ids) -> Tensor:
        """[n, D], float16, on the CPU."""
        features = self.backend(source, ids).half()
        if not (finite := features.isfinite().all(1).numpy()).all():
            require_finite(source.fetch(ids[~finite]), ids[~finite], source)
            raise UserError(
                f"The features of item {source.key(int(ids[~finite][0]))} are NaN, or too large "
                "for float16.\nTry train.precision=32, or another model."
            )
        return features

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        """[n, D], in the space of the images' features. The text tower is loaded for each call."""
        if self.model.text_tower is None:
            raise UserError("This model cannot read text. Use one that can: model=siglip2.")
        return self.model.text_tower(texts)

    def see(self, items: Tensor) -> Tensor:
        """The features of items that are at hand, on the device."""
        source = ArraySource(items, as_given=True)
        return self.embed_images(source, np.arange(len(items))).to(self.device)

    def _fastest_true(self) -> str:
        for precision in backends.faster_precisions(self.layers, self.device):
            if backend := self._tried(precision, LEAST_COSINE):
                self.backend = backend
                return precision
        return "32"

    def _tried(self, precision: str, least_cosine: float) -> backends.Backend | None:
        """The fastest back end for `precision`, if it runs and agrees with plain float32."""
        widths = _parts_of(self.model.trunk, self.width)
        try:
            backend = backends.fastest(self.layers, self.example, self.device, precision)
            if backend is None:
                return None
            found = backend(self.source, self._trial_ids)
        except Exception as error:  # A fault that the plain path shares shows there.
            cause = str(error).strip().partition("\n")[0]
            log.info(
                "A fast path for precision %s fails here (%s), and is not used.", precision, cause
            )
            return None
        pairs = zip(found.split(widths, 1), self._exact.split(widths, 1), strict=True)
        is_true = all(functional.cosine_similarity(*pair).min() >= least_cosine for pair in pairs)
        if not is_true:
            log.info(
                "%s strays too far from float32 on these images, and is not used.", backend.name
            )
        return backend if is_true else None

    @cached_property
    def _exact(self) -> Tensor:
        return self._plain(self.source, self._trial_ids)


def _parts_of(trunk: nn.Module, width: int) -> list[int]:
    """The widths of the parts of its features, each of which must stay true on its own scale."""
    if isinstance(trunk, WithInnerLayers):
        return [*_parts_of(trunk.trunk, trunk.output_width), width - trunk.output_width]
    return trunk.widths if isinstance(trunk, SideBySide) else [width]
