"""From the arguments of a Python call to the run that the command line would build."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from deepal.config import checks, presets
from deepal.config.run_config import RunConfig
from deepal.data.source import class_names
from deepal.errors import UserError, suggest
from deepal.labelers import Labeler
from deepal.learners.trainer_options import recorded
from deepal.store.folder import trust_config
from deepal.strategies import Strategy
from deepal.wiring.builder import RunBuilder
from deepal.wiring.from_python import as_data, data_preset, describe, describe_training


class Options(TypedDict, total=False):
    """What `run`, `stream` and `synthesize` all take.

    initial, batch, budget: labels in the first query, in each later one, and in all.
    out, seed, classes, device, accept_changes: as on the command line. verbose: print the rounds.
    augmented: the pool's Dataset again, with random transforms, to train on.
    test: `(x, y)` or a Dataset. labeler: a name, a `Labeler`, a teacher module, or a function.
    settings: any other config keys, as in `{"train.steps": 500, "strategy.members": 10}`.
    trust: also call the plug-ins that the run of `labeler="teacher"` names.
    """

    budget: int | str | None
    initial: int | None
    batch: int | list[int] | None
    out: str | PathLike[str] | None
    seed: int
    test: Any
    augmented: Any
    classes: Iterable[object] | None
    labeler: str | Labeler | Callable[[Tensor], Any]
    device: str | torch.device
    settings: dict[str, Any] | None
    accept_changes: bool
    trust: bool
    verbose: bool


def compose(
    model: nn.Module | str, data: Any, command: str, policy: Any, options: Options
) -> RunBuilder:
    """Return the builder of a run. policy: the strategy, the rule or the method.

    An argument that is an object, and not a name, replaces its config group.
    """
    if not isinstance(model, nn.Module | str):
        raise UserError(f"The model is a {type(model).__name__}. Pass an nn.Module or a name.")
    preset, test, labeler = data_preset(data), options.get("test"), options.get("labeler", "auto")
    if preset and test is not None:
        raise UserError("test= goes with arrays or a Dataset. This data holds its own test set.")
    if (augmented := options.get("augmented")) is not None and preset:
        raise UserError("augmented= goes with a Dataset. For other data, set data.augment.")
    group, groups = presets.POLICIES[command], {"data": preset or ("python", {})}
    policy = presets.default_name(group) if policy is None else policy
    if not isinstance(policy, str | Strategy if command == "run" else str):
        raise UserError(f"The {group} is a {type(policy).__name__}. Pass the name of one.")
    for part, x in {"model": model, group: policy, "labeler": labeler}.items():
        groups[part] = (x, presets.preset(part, x)) if isinstance(x, str) else describe(x)
    defaults = presets.chosen(command, groups)
    checks.flag("trust", trust := options.get("trust", False))
    config = RunConfig.parse(presets.overridden(defaults, _settings(command, options)))
    given = None if preset else as_data(data, test, config.data.classes, augmented)
    if given and (further := describe_training(given)):
        config = config.parse(config.plain() | {"data": config.data.plain() | further})
    return RunBuilder(
        trust_config(config, trust),
        data=given,
        model=None if isinstance(model, str) else model,
        policy=None if isinstance(policy, str) else policy,
        labeler=None if isinstance(labeler, str) else labeler,
        trainer=(options.get("settings") or {}).get("train.trainer"),
    )


def _settings(command: str, options: Options) -> dict[str, Any]:
    """Translate the options into config keys, such as `budget` into `loop.budget`."""
    for name in options.keys() - Options.__annotations__.keys():
        hint = suggest(name, Options.__annotations__)
        raise TypeError(f'deepal.{command} has no argument "{name}". {hint}')
    classes, device = options.get("classes"), options.get("device")
    named = {
        "data.classes": None if classes is None else class_names(classes),
        "device": None if device is None else str(device),
        **{f"loop.{name}": options.get(name) for name in ("budget", "initial", "batch")},
        **{name: options.get(name) for name in ("seed", "accept_changes")},
    }
    settings = {k: v for k, v in named.items() if v is not None} | (options.get("settings") or {})
    if isinstance(logger := settings.get("logger"), str):
        settings["logger"] = presets.preset("logger", logger)
    if isinstance(trainer := settings.get("train.trainer"), Mapping):
        settings["train.trainer"] = recorded(trainer)
    return settings
