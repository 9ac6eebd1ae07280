"""The model that a config describes, with what `null` and `auto` resolve to for it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from deepal.config import checks, presets
from deepal.config.released import may_be_published
from deepal.data import Data, Source
from deepal.data.framing import FITS, Framing
from deepal.inference.embedding import Encoder
from deepal.models import Classifier, preprocessing
from deepal.models.prepare import LARGEST_SIDE, size_of
from deepal.models.weights import digest_in_any_order, digest_of
from deepal.runtime.devices import choose_precision
from deepal.runtime.seeds import derive, draw_seed, seeded

Config = dict[str, Any]

# Recorded beside `data.fit`. preprocessing: "own" is the model's, and "central" the same central
# square for all. embedding: a frozen trunk's precision, or "by device".
RESOLVED = ("preprocessing", "embedding")


@dataclass
class ModelSetup:
    """encoder: the trunk, where it is frozen. size, fit: how a user's own module gets its files."""

    model: nn.Module
    size: int | None
    fit: str
    pretrained_digest: str | None
    encoder: Encoder | None = None

    def decoded(self, source: Source) -> Source:
        """Image files, at the size and in the framing that the model takes."""
        if isinstance(self.model, Classifier):
            return self.model.prepare.decoded(source)
        sized = self.shown(source)
        return sized if self.fit == "crop" else sized.at(size_of(sized), Framing(self.fit))

    def shown(self, source: Source) -> Source:
        """Image files, as a labeler that is a program gets them."""
        own = self.model.prepare.decode_side if isinstance(self.model, Classifier) else self.size
        return source.fit(own or LARGEST_SIDE)


def set_up_model(
    config: Config, given: nn.Module | None, data: Data, precision: str, device: torch.device
) -> ModelSetup:
    """Writes what it resolves into `config`, and keeps to what is there already."""
    size, fit = config["data"]["size"], config["data"]["fit"]
    if may_be_published(config["model"]):
        config.setdefault("preprocessing", "own")
    own = config.get("preprocessing") == "own"
    model = (
        build_model(config["model"], data, size, config["seed"], own) if given is None else given
    )
    if isinstance(model, Classifier):
        model.prepare.refit(fit or model.prepare.framing.fit, data.train.dtype)
        fit = model.prepare.framing.fit
    config["data"]["fit"] = fit = fit or "crop"
    setup = ModelSetup(model, size, fit, pretrained_digest(model, own))
    if config["model"].get("frozen"):
        allowed = allowed_precision(config.get("embedding"), precision, device)
        setup.encoder = Encoder(model, setup.decoded(data.train), device, allowed)
        config.setdefault("embedding", setup.encoder.precision)
    return setup


def check_image_settings(settings: Config) -> None:
    checks.whole("data.size", settings["size"], optional=True)
    if settings["fit"] is not None:
        checks.choice("data.fit", settings["fit"], FITS)


def keep_resolved(config: Config, saved: Config | None) -> None:
    """Give `config` what the run resolved before, as far as it still asks for the same."""
    for key in RESOLVED:
        config.pop(key, None)
    if saved is None or _trunk(saved) != _trunk(config):
        return
    if config["data"]["fit"] in (None, saved["data"]["fit"]):
        config["data"]["fit"] = saved["data"]["fit"]
        config |= {key: saved[key] for key in saved.keys() & {"preprocessing"}}
    if "embedding" in saved and _tried_on(saved) == _tried_on(config):
        config["embedding"] = saved["embedding"]


def allowed_precision(recorded: str | None, asked: str, device: torch.device) -> str:
    """recorded: a run's `embedding`. asked: its `train.precision`."""
    return choose_precision(asked, device) if recorded == "by device" else recorded or asked


def build_model(settings: Config, data: Data, size: int | None, seed: int, own: bool) -> nn.Module:
    """own: whether a published trunk gets its own preprocessing."""
    options = {key: value for key, value in settings.items() if key != "frozen"}
    offers = {"data": data, "size": size, "num_classes": len(data.classes)}
    with (
        seeded(draw_seed(derive(seed, 0, "model")), torch.device("cpu")),
        preprocessing.own_if(own),
    ):
        return presets.create("model", options, nn.Module, **offers)


def pretrained_digest(model: nn.Module, own: bool) -> str | None:
    """A name or a path does not show that the weights behind it were replaced."""
    if not (isinstance(model, Classifier) and model.pretrained):
        return None
    return (digest_in_any_order if own else digest_of)(model.trunk.state_dict().values())


def _trunk(config: Config) -> list[object]:
    return [config["model"].get(key) for key in ("_target_", "name")]


def _tried_on(config: Config) -> list[object]:
    """What a precision was found to be true for."""
    model = [config["model"].get(key) for key in ("pretrained", "frozen")]
    return [*model, config["data"]["size"], config["data"]["fit"], config["train"]["precision"]]
