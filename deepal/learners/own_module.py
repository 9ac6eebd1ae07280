"""A user's LightningModule, which trains by its own step, optimiser and hooks."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from types import ModuleType
from typing import Any

from torch import nn

from deepal.config.run_config import RunConfig
from deepal.errors import UserError

log = logging.getLogger(__name__)


def lightning_of(model: nn.Module) -> ModuleType | None:
    """The package whose LightningModule it is. Lightning has two, and they do not mix."""
    packages = (sys.modules.get(name) for name in ("lightning.pytorch", "pytorch_lightning"))
    return next((p for p in packages if p and isinstance(model, p.LightningModule)), None)


def overrides(model: nn.Module, hook: str) -> bool:
    model = getattr(model, "_orig_mod", model)  # torch.compile wraps it.
    package = lightning_of(model)
    if package is None:
        return False
    return getattr(type(model), hook) is not getattr(package.LightningModule, hook)


def require_honoured(config: RunConfig, model: nn.Module) -> None:
    """Refuse settings that a module with its own training step would ignore."""
    if not lightning_of(model):
        raise UserError(
            "A compiled LightningModule cannot train by its own step. Pass the module itself, and "
            "compile the layers inside it."
        )
    for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
        if overrides(model, hook):
            log.warning("%s runs in training only. Put what scoring needs too in forward.", hook)
    names = "lr", "optimizer", "scheduler", "loss"
    asked = [f"train.{name}" for name in names if getattr(config.train, name) is not None]
    if asked or config.semi_supervised:
        key = asked[0] if asked else "semi_supervised"
        raise UserError(
            f"{type(model).__name__} trains by its own training_step and configure_optimizers, "
            f"so it cannot honour {key}. Leave that out, and set it in the module."
        )
    if not overrides(model, "configure_optimizers"):
        raise UserError(
            f"{type(model).__name__} has its own training_step, so it needs configure_optimizers "
            "too. Add that method."
        )


class Modes:
    """Which layers of `model` are in training mode and which weights learn, as it was given.

    If it came in eval mode as a whole, only layers with frozen weights stay so.
    """

    def __init__(self, model: nn.Module) -> None:
        self.layers = [
            layer.training
            if model.training
            else all(weight.requires_grad for weight in layer.parameters(recurse=False))
            for layer in model.modules()
        ]
        self.weights = [weight.requires_grad for weight in model.parameters()]

    def put_back(self, model: nn.Module) -> None:
        """Undo what scoring and the module's own hooks have changed. A copy will do for `model`."""
        for layer, training in zip(model.modules(), self.layers, strict=False):
            layer.training = training
        for weight, learns in zip(model.parameters(), self.weights, strict=False):
            weight.requires_grad_(learns)


@dataclass
class Epochs:
    """Endless batches, cut into epochs of `length`, as a module's hooks and schedulers expect."""

    batches: Iterator[Any]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return islice(self.batches, self.length)
