"""A run's latest model, made again from its weights file. The run's data is not needed."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from deepal.build.model_setup import allowed_precision, build_model, pretrained_digest
from deepal.config import presets
from deepal.data import ArraySource, Data, Source
from deepal.data.cache import cache_folder
from deepal.data.framing import Framing
from deepal.errors import UserError
from deepal.inference.embedding import Encoder
from deepal.models import Classifier, linear
from deepal.store import RunFolder
from deepal.store.checkpoints import load_weights
from deepal.training import Training


@dataclass(frozen=True)
class Frozen:
    """A model whose `head` was trained on the cached features of `published`."""

    published: Classifier
    head: nn.Module
    embedding: str
    precision: str
    cache: Path

    def encoder(self, source: Source, device: torch.device) -> Encoder:
        allowed = allowed_precision(self.embedding, self.precision, device)
        return Encoder(self.published, source, device, allowed)


@dataclass(frozen=True)
class Trained:
    """model: in eval mode on the CPU, from items like `example` [1, ...] to logits.

    framing: how an image of another shape becomes such an item.
    """

    model: nn.Module
    classes: list[str]
    example: torch.Tensor
    framing: Framing
    frozen: Frozen | None


def load_trained(root: Path) -> Trained:
    run = RunFolder(root)
    weights, notes = load_weights(run.weights_file())
    if not (setup := run.setup(notes)) or not run.labels_for("train"):
        raise UserError(
            f"{root} has no trained model yet, or its file is damaged.\n"
            "Label the open query, or repeat the run's command, which trains it."
        )
    if "_target_" not in setup["model"]:
        raise UserError(
            f"The model of {root} is a module from a Python program, which only that program can "
            "build. Use the model that deepal.run returns."
        )

    def blank(shape: list[int], dtype: torch.dtype) -> Data:
        items = ArraySource(torch.zeros(1, *shape, dtype=dtype), as_given=True)
        return Data(items, setup["classes"])

    data = blank(setup["shape"], getattr(torch, setup["dtype"]))
    own, framing, frozen = setup.get("preprocessing") == "own", Framing(setup["fit"]), None
    model = trained = build_model(setup["model"], data, setup["size"], setup["seed"], own)
    if isinstance(model, Classifier):
        model.prepare.refit(setup["fit"], data.train.dtype)
        framing = model.prepare.framing
    if setup["model"].get("frozen"):
        assert isinstance(model, Classifier)
        if pretrained_digest(model, own) != setup["pretrained_digest"]:
            raise UserError(
                f"The pretrained weights are not those that {root} was trained on.\n"
                "Restore them, or repeat the run's command with accept_changes=true."
            )
        trained = linear(blank([model.head.in_features], torch.float32), None, 0.0, False)
        cache = cache_folder(run.config["cache"])
        precision = presets.call("train", Training, setup["train"]).precision
        frozen = Frozen(model, trained, setup["embedding"], precision, cache)
        model = nn.Sequential(model.prepare, model.trunk, trained)
    trained.load_state_dict(weights)
    return Trained(model.eval(), setup["classes"], data.train.sample(1), framing, frozen)
