"""The whole loop from Python."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from deepal import presets
from deepal.api.assemble import Assembly
from deepal.api.given import as_data, data_preset, describe, strategy_config
from deepal.api.watch import run_watched
from deepal.data.source import class_names
from deepal.errors import UserError, suggest
from deepal.labelers import Labeler
from deepal.store.changes import flatten
from deepal.strategies import Strategy


@dataclass(frozen=True)
class Result:
    """history: the rows of metrics.csv. labels: the class name bought for each id.

    waiting: whether the run stopped for answers that have not come yet.
    """

    model: nn.Module
    history: list[dict[str, Any]]
    labels: dict[int, str]
    out: Path
    waiting: bool


def run(
    model: nn.Module | str,
    data: Any,
    *,
    strategy: str | Strategy | None = None,
    budget: int | None = None,
    initial: int | None = None,
    batch: int | None = None,
    out: str | PathLike[str] | None = None,
    seed: int = 0,
    test: Any = None,
    classes: Iterable[object] | None = None,
    labeler: str | Labeler = "auto",
    device: str | torch.device = "auto",
    settings: dict[str, Any] | None = None,
    accept_changes: bool = False,
    verbose: bool = True,
) -> Result:
    """Select, label and retrain until `budget` is spent. The same call again resumes the run.

    model: any module that maps a batch to logits, or a name such as "cnn". A module is trained
        in place, and each round starts from the weights that it came with.
    data: `(x, y)`, `(x, y, x_test, y_test)`, a Dataset of `(x, y)`, the path of an image folder
        or of arrays, a name such as "digits", or a `Data`. `test` is `(x, y)` or a Dataset.
    settings: any other config keys, as in `{"train.steps": 500, "strategy.members": 10}`.
    """
    arguments = {
        "data.classes": None if classes is None else class_names(classes),
        "loop.budget": budget,
        "loop.initial": initial,
        "loop.batch": batch,
        "seed": seed,
        "device": str(device),
        "accept_changes": accept_changes,
    }
    settings = {k: v for k, v in arguments.items() if v is not None} | (settings or {})
    assembly = assemble(model, data, test, strategy=strategy, labeler=labeler, settings=settings)
    folder = Path("runs", assembly.name) if out is None else Path(out).expanduser()
    store, over = run_watched(assembly, folder, verbose)
    return Result(assembly.learning.whole_model, store.history, store.log.labels, folder, not over)


def assemble(
    model: nn.Module | str,
    data: Any,
    test: Any = None,
    *,
    strategy: str | Strategy | None,
    labeler: str | Labeler = "auto",
    settings: dict[str, Any],
) -> Assembly:
    """Compose the config that the command line would, with objects in place of some groups."""
    if not isinstance(model, nn.Module | str):
        raise UserError(f"The model is a {type(model).__name__}. Pass an nn.Module or a name.")
    stored = data_preset(data)
    if stored and test is not None:
        raise UserError("test= goes with arrays or a Dataset. This data holds its own test set.")
    config = presets.defaults()
    del config["defaults"], config["hydra"]
    choices: dict[str, str] = config.setdefault("choices", {})
    choices["data"], own = stored or ("python", {})
    config["data"] |= own
    for group, given in {"model": model, "labeler": labeler}.items():
        named = (given, presets.preset(group, given)) if isinstance(given, str) else describe(given)
        choices[group], config[group] = named
    choices["strategy"], config["strategy"] = strategy_config(strategy)
    if isinstance(settings.get("logger"), str):
        settings = settings | {"logger": presets.preset("logger", settings["logger"])}
    for key, value in settings.items():
        override(config, key, value)
    return Assembly(
        config,
        data=None if stored else as_data(data, test, config["data"]["classes"]),
        model=None if isinstance(model, str) else model,
        strategy=strategy if isinstance(strategy, Strategy) else None,
        labeler=None if isinstance(labeler, str) else labeler,
    )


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
