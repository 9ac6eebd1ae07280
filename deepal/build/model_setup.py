"""The model that a config describes, with what `null` and `auto` resolve to for it."""

import logging
from dataclasses import dataclass

import torch
from torch import nn

from deepal.build.class_names import is_on_vectors, reads_names, text_tower
from deepal.config.released import may_be_published
from deepal.config.run_config import ModelConfig, RunConfig
from deepal.data import Data, Source
from deepal.data.framing import Framing
from deepal.inference.embedding import Encoder
from deepal.inference.embedding.encoder import allowed_precision
from deepal.models import Classifier
from deepal.models.configured import build_model, pretrained_digest
from deepal.models.prepare import LARGEST_SIDE, size_of
from deepal.models.text import TextTower, copy_in, is_siglip
from deepal.training.own_module import overrides
from deepal.training.probe import MOST_FEATURES

log = logging.getLogger(__name__)


@dataclass
class ModelSetup:
    """config: with all that the model resolves. encoder: the trunk, where it is frozen.

    tower: what can read the class names, if anything.
    """

    config: RunConfig
    model: nn.Module
    device: torch.device
    tower: TextTower | None
    encoder: Encoder | None = None

    def decoded(self, source: Source) -> Source:
        """Image files, at the size and in the framing that the model takes."""
        if isinstance(self.model, Classifier):
            return self.model.prepare.decoded(source)
        sized, fit = self.shown(source), self.config.data.fit or "crop"
        return sized if fit == "crop" else sized.at(size_of(sized), Framing(fit))

    def shown(self, source: Source) -> Source:
        """Image files, as a labeler that is a program gets them."""
        if isinstance(self.model, Classifier):
            return source.fit(self.model.prepare.decode_side)
        return source.fit(self.config.data.size or LARGEST_SIDE)


def usual_encoder(model: ModelConfig) -> str:
    """For photos. The small one is for fine-tuning, and for whoever has brought a copy of it."""
    brought = copy_in(model.option("pretrained"))
    is_other = brought and not is_siglip(brought)
    return "dinov2" if model.frozen is False or is_other else "siglip2"


def set_up_model(
    config: RunConfig, data: Data, device: torch.device, model: nn.Module | None = None
) -> ModelSetup:
    """It keeps to what `config` has resolved already. model: one from Python, if any."""
    published, fit = may_be_published(config.model.import_path), config.data.fit
    preprocessing = config.preprocessing or ("own" if published else None)
    own = preprocessing == "own"
    if model is None:
        model = build_model(config.model, data, config.data.size, config.seed, own)
    if isinstance(model, Classifier):
        model.prepare.refit(fit := fit or model.prepare.framing.fit, data.train.dtype)
    resolved: dict[str, object] = {"data.fit": fit or "crop", "preprocessing": preprocessing}
    if span := data.train.decoder.range:
        resolved["data.range"] = list(span)
    resolved["pretrained_digest"] = pretrained_digest(model, own)
    if overrides(model, "training_step"):
        resolved["training_step"] = config.training_step or "own"
        if config.training_step == "built in":
            log.info(
                "This run began with deepal's training step, and keeps it. A new run takes yours."
            )
    tower = text_tower(config, data, model)
    resolved["zero_shot"] = reads_names(config, data, tower)
    if not config.solver and _suits_closed_form(config, data, model):
        resolved["solver"] = "closed form"
    setup = ModelSetup(config.changed(resolved), model, device, tower)
    if config.model.frozen:
        precision = allowed_precision(config.embedding, config.train, device)
        setup.encoder = Encoder(model, setup.decoded(data.train), device, precision)
        if own:  # Hashing the weights again would take as long as embedding 20 images.
            setup.encoder.weights_digest = str(resolved["pretrained_digest"])
        embedding = config.embedding or setup.encoder.precision
        setup.config = setup.config.changed({"embedding": embedding})
    return setup


def keep_resolved(config: RunConfig, saved: RunConfig | None) -> RunConfig:
    """`config` with what the run resolved before, as far as it still asks for the same."""
    config = config.changed(
        dict.fromkeys(("preprocessing", "embedding", "training_step", "solver"))
    )
    if saved is None or not config.model.is_same_trunk(saved.model):
        return config
    if saved.solver == "steps":
        config = config.changed({"solver": saved.solver})
    if config.zero_shot is None and _read_with(saved) == _read_with(config):
        config = config.changed({"zero_shot": saved.zero_shot})
    if saved.training_step == "built in":
        config = config.changed({"training_step": saved.training_step})
    if config.data.fit in (None, saved.data.fit):
        config = config.changed({"data.fit": saved.data.fit, "preprocessing": saved.preprocessing})
    same = _tried_on(saved) == _tried_on(config)
    return config.changed({"embedding": saved.embedding}) if same else config


def _suits_closed_form(config: RunConfig, data: Data, model: nn.Module) -> bool:
    """A linear head on feature vectors and a pool, with no setting that is about gradient steps."""
    if not (isinstance(model, Classifier) and (config.model.frozen or is_on_vectors(config, data))):
        return False
    wanted = config.semi_supervised and not config.asks_for_steps
    return bool(wanted) and model.head.in_features <= MOST_FEATURES


def _read_with(config: RunConfig) -> list[object]:
    return [config.model.frozen, config.data.encoder, config.data.descriptions]


def _tried_on(config: RunConfig) -> list[object]:
    """What a precision was found to be true for."""
    model = [config.model.option("pretrained"), config.model.frozen]
    return [*model, config.data.size, config.data.fit, config.train.precision]
