"""A run from its folder and a few settings, with no Hydra."""

from pathlib import Path
from typing import Any

from deepal.build.builder import RunBuilder
from deepal.build.compose import override
from deepal.config import presets
from deepal.errors import UserError
from deepal.labelers import Labeler
from deepal.store import RunFolder

Config = dict[str, Any]


def reopen(
    root: Path, settings: dict[str, Any] | None = None, labeler: Labeler | None = None
) -> RunBuilder:
    """The run's saved config, with `settings` such as {"loop.budget": 500} laid over it."""
    config = RunFolder(root).config
    for group in ("data", "model", presets.policy(config), *(() if labeler else ("labeler",))):
        if "_target_" not in config[group]:
            raise UserError(
                f"The {group} of {root} was an object in a Python program, so this command cannot "
                "rebuild it. Run that program again."
            )
    return RunBuilder(_with_settings(config, settings or {}), labeler=labeler)


def start(settings: dict[str, Any], labeler: Labeler | None = None) -> RunBuilder:
    """A new run that a person labels: the defaults, with `settings` laid over them."""
    config = presets.defaults()
    usual = {group: presets.default_name(group) for group in ("data", "model", "strategy")}
    config["choices"] = {}
    for group, name in (usual | {"labeler": "files"}).items():
        _choose(config, group, name)
    return RunBuilder(_with_settings(config, settings), labeler=labeler)


def _with_settings(config: Config, settings: dict[str, Any]) -> Config:
    """A choice such as model=siglip2 comes first, whatever the order of the words."""
    groups = {key: name for key, name in settings.items() if key in config["choices"]}
    trunk = config["model"].get("_target_"), config["model"].get("name")
    for group, name in groups.items():
        if name not in (config["choices"][group], "auto"):
            _choose(config, group, name)
    if (
        config["model"].get("_target_"),
        settings.get("model.name", config["model"].get("name")),
    ) != trunk:
        config["data"]["fit"] = None  # It may have been the last model's own.
    for key, value in settings.items():
        if key not in groups:
            override(config, key, value)
    return config


def _choose(config: Config, group: str, name: str) -> None:
    config[group] = (presets.defaults().get(group) or {}) | presets.preset(group, name)
    config["choices"][group] = name
