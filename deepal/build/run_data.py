"""The learner that a config describes, on the data in the form and place that it reads fastest."""

import json
import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from deepal.build.from_python import laid_out_for
from deepal.build.model_setup import RESOLVED, ModelSetup
from deepal.config import presets
from deepal.data import ArraySource, Data, Source
from deepal.data.arrays import Upright
from deepal.data.augment import Augment
from deepal.data.cache import cache_folder, decode_once
from deepal.data.joined import Joined
from deepal.data.transfer import keep_on
from deepal.errors import UserError
from deepal.inference.embedding import Features, Remembered
from deepal.inference.embedding.backlog import Backlog, first_sample
from deepal.models import linear
from deepal.models.classifier import recipe_of
from deepal.store.listing import Listing
from deepal.training import Fitter, Training

log = logging.getLogger(__name__)


class Learning:
    """data: what the learner reads, under the run's ids. For a frozen `encoder`, its features.

    late: items whose ids follow the pool's. real: the pool, as the whole model takes it.
    shown: the data as a labeler sees it.
    setup: JSON that tells how to make the model again, and whether saved weights still fit it.
    backlog: what is still to be embedded, if the run is `gradual` and does not wait for that.
    """

    def __init__(
        self,
        config: dict[str, Any],
        built: ModelSetup,
        data: Data,
        listing: Listing,
        late: Source | None,
        training: Training,
        device: torch.device,
        gradual: bool = False,
    ) -> None:
        settings, cache = config["data"], cache_folder(config["cache"])
        model, self.encoder, self.listing = built.model, built.encoder, listing
        self.late = late = None if late is None else built.decoded(late)
        shown = data.through(built.shown if late is None else built.decoded)
        self.shown = _joined(listing.renumber(shown), None if late is None else Upright(late))
        data = data.through(built.decoded)
        if not settings["augment"]:
            data = data.through(lambda source: laid_out_for(model, source))
        self.real = listing.renumber(data).train
        self.setup = _describe(config, data, built.pretrained_digest)

        has_pool = presets.command_of(config) != "stream"
        whole_pool = config["loop"]["subset"] is None and has_pool
        self.backlog: Backlog | None = None
        if encoder := self.encoder:
            data = data.through(lambda source: Features(source, encoder, cache))
            sample = data.train
            if gradual and whole_pool and len(sample) > first_sample(device):
                self.backlog = Backlog(data, listing.positions, config["seed"], device)
                sample = ArraySource(self.backlog.first_features())
            elif whole_pool:
                _embed_all(data)
            elif not has_pool:  # A stream would embed thousands of items, only to measure them.
                sample = ArraySource(sample.sample(1))
            model = linear(replace(data, train=sample), None, config["model"]["dropout"], False)
            late = None if late is None else Remembered(late, encoder)
        elif has_pool:
            data = data.through(lambda source: decode_once(source, cache))
        if whole_pool and not (self.backlog and self.backlog.missing):
            data = data.through(lambda source: keep_on(device, source))
        self.data = _joined(listing.renumber(data), late)

        wanted = recipe_of(model).augment if settings["augment"] is None else settings["augment"]
        augment = Augment.choose(wanted, data.train.shape, data.mirrors)
        self.fitter = Fitter(model, self.data.train, training, augment, device, has_pool)
        if (outputs := self.fitter.network.anatomy.classes) != len(data.classes):
            raise UserError(
                f"The model has {outputs} outputs, but the data has {len(data.classes)} classes.\n"
                "Give it one output for each class, or name all the classes."
            )

    def see(self, items: Tensor) -> Tensor:
        """From items like the `real` ones to the learner's input."""
        return self.encoder.see(items) if self.encoder else items

    @property
    def whole_model(self) -> nn.Module:
        """From items to logits, through the frozen trunk if there is one."""
        model = self.fitter.model
        return nn.Sequential(self.encoder.layers, model) if self.encoder else model


def _embed_all(data: Data) -> None:
    splits = [split for split in (data.train, data.test) if isinstance(split, Features)]
    if missing := sum(features.missing for features in splits):
        log.info("Embedding %d images, once. An interrupted pass goes on later.", missing)
    for features in splits:
        features.fill_all()


def _describe(config: dict[str, Any], data: Data, pretrained_digest: str | None) -> str:
    keys = "model", "train", "seed", "semi_supervised", *RESOLVED
    described = {key: config[key] for key in keys if key in config}
    described |= {key: config["data"][key] for key in ("size", "fit", "augment")}
    described |= {"shape": data.train.shape, "dtype": str(data.train.dtype).split(".")[1]}
    described |= {"classes": list(data.classes), "pretrained_digest": pretrained_digest}
    return json.dumps(described, sort_keys=True)


def _joined(data: Data, late: Source | None) -> Data:
    return data if late is None else replace(data, train=Joined(data.train, late))
