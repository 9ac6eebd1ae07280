"""From the arguments of a Python call to the config that the command line would compose."""

from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from deepal.build.builder import RunBuilder
from deepal.build.from_python import as_data, data_preset, describe
from deepal.config import presets
from deepal.data.source import class_names
from deepal.errors import UserError, suggest
from deepal.labelers import Labeler
from deepal.store.changes import flatten
from deepal.strategies import Strategy


class Options(TypedDict, total=False):
    """What `run`, `stream` and `synthesize` all take. Most are the command line's settings.

    test: `(x, y)` or a Dataset. labeler: a name, a `Labeler`, a teacher module, or a function.
    settings: any other config keys, as in `{"train.steps": 500, "strategy.members": 10}`.
    """

    budget: int | None
    initial: int | None
    batch: int | None
    out: str | PathLike[str] | None
    seed: int
    test: Any
    classes: Iterable[object] | None
    labeler: str | Labeler | Callable[[Tensor], Any]
    device: str | torch.device
    settings: dict[str, Any] | None
    accept_changes: bool
    verbose: bool


def compose(
    model: nn.Module | str, data: Any, command: str, policy: Any, options: Options
) -> RunBuilder:
    """chooser: the strategy, rule or method. Objects take the place of their config groups."""
    if not isinstance(model, nn.Module | str):
        raise UserError(f"The model is a {type(model).__name__}. Pass an nn.Module or a name.")
    stored, test, labeler = data_preset(data), options.get("test"), options.get("labeler", "auto")
    if stored and test is not None:
        raise UserError("test= goes with arrays or a Dataset. This data holds its own test set.")
    config, group = presets.defaults(command), presets.POLICIES[command]
    choices: dict[str, str] = config.setdefault("choices", {})
    choices["data"], own = stored or ("python", {})
    config["data"] |= own
    policy = presets.default_name(group) if policy is None else policy
    if not isinstance(policy, str | Strategy if command == "run" else str):
        raise UserError(f"The {group} is a {type(policy).__name__}. Pass the name of one.")
    for part, given in {"model": model, group: policy, "labeler": labeler}.items():
        named = (given, presets.preset(part, given)) if isinstance(given, str) else describe(given)
        choices[part], config[part] = named
    for key, value in _settings(command, options).items():
        override(config, key, value)
    return RunBuilder(
        config,
        data=None if stored else as_data(data, test, config["data"]["classes"]),
        model=None if isinstance(model, str) else model,
        policy=None if isinstance(policy, str) else policy,
        labeler=None if isinstance(labeler, str) else labeler,
    )


def _settings(command: str, options: Options) -> dict[str, Any]:
    """The options that are config keys, by their names there."""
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
    return settings


def override(config: dict[str, Any], key: str, value: Any) -> None:
    group, _, name = key.rpartition(".")
    section = config.get(group) if group else config
    open_ended = group in ("model", "labeler") and config["choices"][group] == "auto"
    if not isinstance(section, dict) or not (name in section or open_ended):
        known = dict(flatten(config))
        raise UserError(f'"{key}" is not a setting. {suggest(key, known)}')
    # config.yaml holds plain values: no NumPy numbers and no paths.
    value = value.item() if hasattr(value, "item") else value
    section[name] = str(value) if isinstance(value, PathLike) else value
