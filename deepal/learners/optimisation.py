"""The optimiser, the schedule and the loss that `train.*` names, or the usual ones."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from inspect import isclass, signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer, lr_scheduler

from deepal.config import checks, presets
from deepal.config.fields import Component
from deepal.config.run_config import TrainConfig
from deepal.errors import UserError
from deepal.models import Classifier
from deepal.models.classifier import recipe_of

RATE_STEPS = 12


def optimisers(model: nn.Module, train: TrainConfig, steps: int, epoch: int) -> dict[str, Any]:
    """The result of Lightning's `configure_optimizers`. epoch: the number of steps in one."""
    try:
        optimizer = _optimizer(model, train)
        schedule, every = _schedule(optimizer, train.scheduler, steps, epoch)
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        raise UserError(
            f"train.optimizer or train.scheduler refuses its settings ({error}). Mend them."
        ) from error
    stepping = {"scheduler": schedule, "interval": "step", "frequency": every}
    return {"optimizer": optimizer, "lr_scheduler": stepping}


def loss_function(loss: Component, each: bool, device: torch.device) -> Callable[..., Tensor]:
    """The function that `train.loss` names. each: it gives a loss for each item, unreduced."""
    target = presets.resolve("train.loss", loss.import_path)
    options = {
        name: torch.tensor(value, device=device).float() if isinstance(value, list) else value
        for name, value in (loss.model_extra or {}).items()
    }
    options |= {"reduction": "none"} if each else {}
    if not isclass(target):
        presets.require_fit("train.loss", target, (None, None), options)
        return partial(target, **options)
    presets.require_fit("train.loss", target, (), options)
    made: Any = target(**options)
    return made.to(device) if isinstance(made, nn.Module) else made


def try_loss(
    loss: Callable[..., Tensor], classes: int, several: bool, device: torch.device
) -> None:
    """Refuse a loss that fails on a trial batch. several: whether the task is multilabel."""
    labels = torch.arange(classes + 1, device=device) % classes
    labels = torch.eye(classes, device=device)[labels] if several else labels
    try:
        loss(torch.zeros(classes + 1, classes, device=device), labels)
    except (RuntimeError, TypeError, ValueError) as error:
        targets = "rows of 0 and 1" if several else "class numbers [B]"
        raise UserError(
            f"train.loss fails on logits [B, {classes}] and {targets} ({error}). Mend it."
        ) from error


def _optimizer(model: nn.Module, train: TrainConfig) -> Optimizer:
    weights, recipe = [w for w in model.parameters() if w.requires_grad], recipe_of(model)
    if train.optimizer:
        given = {} if train.lr is None else {"lr": train.lr}
        return train.optimizer.create("train.optimizer", Optimizer, params=weights, **given)
    rates = _rates(model, weights) if train.lr is None else [train.lr] * len(weights)
    groups = defaultdict(list)
    for weight, rate in zip(weights, rates, strict=True):
        groups[rate, recipe.weight_decay if weight.ndim > 1 else 0.0].append(weight)
    options = [{"params": x, "lr": lr, "weight_decay": decay} for (lr, decay), x in groups.items()]
    clips = "gradient_clip_val" in (train.trainer or {})  # Lightning cannot clip for a fused one.
    return torch.optim.AdamW(options, fused=not clips)


def _rates(model: nn.Module, weights: list[nn.Parameter]) -> list[float]:
    """A pretrained trunk's rate falls toward its input, in steps. Its new head has its own."""
    recipe = recipe_of(model)
    if not (isinstance(model, Classifier) and recipe.head_lr):
        return [recipe.lr] * len(weights)
    trunk = [*model.trunk.parameters()]
    depths = {
        x: math.ceil(RATE_STEPS * n / len(trunk)) / RATE_STEPS for n, x in enumerate(trunk, 1)
    }
    falling = {x: recipe.lr * recipe.input_share ** (1 - depth) for x, depth in depths.items()}
    return [falling.get(weight, recipe.head_lr) for weight in weights]


def _schedule(
    optimizer: Optimizer, given: Component | None, steps: int, epoch: int
) -> tuple[lr_scheduler.LRScheduler, int]:
    """The scheduler, and after how many steps it moves on."""
    if given is None:  # The rate rises over the first tenth of the steps, and then falls to zero.
        warmup = max(1, steps // 10)

        def factor(step: int) -> float:
            return min((step + 1) / warmup, (steps - step) / max(1, steps - warmup))

        return lr_scheduler.LambdaLR(optimizer, factor), 1
    kind, options = presets.resolve("train.scheduler", given.import_path), given.plain()
    if kind is lr_scheduler.ReduceLROnPlateau:
        raise UserError(
            "train.scheduler cannot follow a metric. Choose another, or use loop.validation."
        )
    usual = "step" if {"total_steps", "step_size_up"} & {*signature(kind).parameters} else "epoch"
    unit = options.pop("interval", usual)
    checks.choice("train.scheduler.interval", unit, ("step", "epoch"))
    every = 1 if unit == "step" else epoch
    if options.get("total_steps", steps) < steps // every:
        raise UserError("train.scheduler.total_steps is less than a fit takes. Leave it out.")
    offers = {"optimizer": optimizer} | dict.fromkeys(("total_steps", "T_max"), -(-steps // every))
    return presets.create("train.scheduler", options, lr_scheduler.LRScheduler, **offers), every
