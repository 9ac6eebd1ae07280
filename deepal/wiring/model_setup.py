"""The model that a config describes, with what `null` and `auto` resolve to for it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn

from deepal.config import checks
from deepal.config.run_config import ModelConfig, RunConfig
from deepal.data import Data, Source
from deepal.data.framing import Framing
from deepal.errors import UserError
from deepal.features import Encoder
from deepal.learners.probe import MOST_FEATURES
from deepal.models import Classifier
from deepal.models.builtin import on_features
from deepal.models.configured import build_model, pretrained_digest
from deepal.models.inner_layers import tap_inner_layers
from deepal.models.prepare import LARGEST_SIDE, size_of
from deepal.models.text import TextTower, copy_in, is_siglip
from deepal.models.tuning import limit_tuning
from deepal.runtime.seeds import derive, draw_seed, seeded
from deepal.wiring.class_names import is_on_vectors, reads_names, text_tower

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
        """Image files at the size and in the framing, or features of the layers, that it takes."""
        if self.config.layer_names and not self.config.model.frozen:
            return source.with_inner_layers()
        if isinstance(self.model, Classifier):
            return self.model.prepare.decoded(source)
        sized, fit = self.shown(source), self.config.data.fit or "squash"
        return sized.at(size_of(sized), Framing(fit)) if len(sized.shape) == 3 else sized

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
    fit = config.data.fit or "squash"
    if model is None:
        model = build_model(config.model, data, config.data.size, config.seed)
    if isinstance(model, Classifier):
        model.prepare.refit(fit, data.train.dtype)
    resolved: dict[str, object] = {"data.fit": fit}
    resolved["data.alpha"] = (
        config.data.alpha is not False and data.train.decoder.alpha is not False
    )
    if data.first_label is not None:
        resolved["data.first_label"] = data.first_label
    if span := data.train.decoder.range:
        resolved["data.range"] = list(span)
    resolved["pretrained_digest"] = pretrained_digest(model, config.model)
    tower = text_tower(config, data, model)
    resolved["zero_shot"] = reads_names(config, data, tower)
    resolved["learner"] = _learner(config, data, model)
    setup = ModelSetup(config.changed(resolved), model, device, tower)
    _resolve_layers(setup, data)
    if (method := config.model.own_option("tune", "full")) != "full":
        with seeded(draw_seed(derive(config.seed, 0, "tuning")), torch.device("cpu")):
            limit_tuning(model, method, setup.decoded(data.train).sample(1).cpu())
    if config.model.frozen:
        precision = config.embedding or config.train.lightning_precision
        setup.encoder = Encoder(setup.model, setup.decoded(data.train), device, precision)
        if not config.model.is_built_in:  # Hashing them again takes as long as 20 images.
            setup.encoder.weights_digest = str(resolved["pretrained_digest"])
        embedding = config.embedding or setup.encoder.precision
        setup.config = setup.config.changed({"embedding": embedding})
    return setup


def keep_resolved(config: RunConfig, saved: RunConfig | None) -> RunConfig:
    """`config` with what the run resolved before, as far as it still asks for the same."""
    config = config.changed(dict.fromkeys(("embedding", "layer_names", "layer_widths")))
    if saved is None or not config.model.is_same_trunk(saved.model):
        return config
    if _fitted_with(saved) == _fitted_with(config):
        learner = saved.learner if config.learner == "auto" else config.learner
        config = config.changed({"learner": learner, "layer_names": saved.layer_names})
        if config.model.own_option("layers", "auto") == "auto":
            config = config.with_layers(saved.model.own_option("layers", "last"))
    if config.zero_shot is None and _read_with(saved) == _read_with(config):
        config = config.changed({"zero_shot": saved.zero_shot})
    for name in (name for name in ("fit", "bytes") if getattr(config.data, name) is None):
        config = config.changed({f"data.{name}": getattr(saved.data, name)})
    same = _tried_on(saved) == _tried_on(config)
    return config.changed({"embedding": saved.embedding}) if same else config


def _resolve_layers(setup: ModelSetup, data: Data) -> None:
    """Inner layers are used wherever there are such, and the closed-form head can weigh them.

    Synthesis on ready features does without, since its labeler knows only rows like x_train's.
    """
    config, model = setup.config, setup.model
    layers: Mapping[str, int] | None = None
    asked = config.model.own_option("layers", "auto")
    checks.choice("model.layers", asked, ("auto", "inner", "last"))
    if asked != "last" and config.learner == "probe" and config.model.has_layers:
        assert isinstance(model, Classifier)
        if config.model.frozen:
            example = setup.decoded(data.train).sample(1).cpu()
            layers = tap_inner_layers(model, example, config.layer_names)
        elif config.choices.command != "synthesize" and (layers := data.layers):
            whole = data.through(lambda source: source.with_inner_layers())
            setup.model = on_features(whole, config.model.option("dropout"), [*layers.values()])
    if asked == "inner" and not layers:
        log.warning(
            "model.layers is inner, but only the last is used. Inner layers need learner=probe, "
            "and a frozen trunk of blocks or the arrays of `deepal embed`."
        )
    names, widths = ([*layers], [*layers.values()]) if layers else (None, None)
    config = config.with_layers("inner" if layers else "last")
    setup.config = config.changed({"layer_names": names, "layer_widths": widths})


def _learner(config: RunConfig, data: Data, model: nn.Module) -> str:
    """`auto` takes the closed-form head wherever nothing stands against it."""
    is_linear = config.model.frozen or is_on_vectors(config, data)
    obstacle = None
    if not (isinstance(model, Classifier) and is_linear):
        obstacle = "it needs a frozen trunk, or model=linear on feature vectors"
    elif model.head.in_features > MOST_FEATURES:
        obstacle = f"it takes at most {MOST_FEATURES:,} features"
    elif config.asks_for_steps:
        obstacle = "train.*, loop.validation or data.augment asks for gradient steps"
    elif not config.semi_supervised:
        obstacle = "it learns from a pool, which a stream or semi_supervised=false rules out"
    if config.learner == "probe" and obstacle:
        raise UserError(f"learner=probe cannot be used: {obstacle}. Set learner=lightning.")
    return "lightning" if obstacle or config.learner == "lightning" else "probe"


def _fitted_with(config: RunConfig) -> list[object]:
    """What `learner=auto` and the layers were resolved for."""
    model = [config.model.frozen, config.model.option("pretrained")]
    return [*model, config.asks_for_steps, config.semi_supervised, config.choices.data]


def _read_with(config: RunConfig) -> list[object]:
    return [config.model.frozen, config.data.encoder, config.data.descriptions]


def _tried_on(config: RunConfig) -> list[object]:
    """What a precision was found to be true for."""
    model = [config.model.option("pretrained"), config.model.frozen]
    return [*model, config.data.size, config.data.fit, config.train.precision]
