"""The shipped configs. Python callers read their defaults here too, so each stands once."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import yaml

from deepal.config import checks
from deepal.errors import UserError

T = TypeVar("T")

# The command for each setting of active learning, and the config group that chooses its items.
POLICIES = {"run": "strategy", "stream": "rule", "synthesize": "method"}


def conf_dir() -> Path:
    """`conf/` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def names(group: str) -> list[str]:
    return sorted(path.stem for path in (conf_dir() / group).glob("*.yaml"))


def defaults(command: str = "run") -> dict[str, Any]:
    """The command's settings, before any group is chosen."""
    config = _read(conf_dir() / "config.yaml") | _read(conf_dir() / f"{config_name(command)}.yaml")
    return {key: value for key, value in config.items() if key not in ("defaults", "hydra")}


def config_name(command: str) -> str:
    return "config" if command == "run" else command


def command_of(config: dict[str, Any]) -> str:
    """The command that a composed config is for."""
    return next(command for command, group in POLICIES.items() if group in config["choices"])


def policy(config: dict[str, Any]) -> str:
    return POLICIES[command_of(config)]


def preset(group: str, name: str) -> dict[str, Any]:
    """The config that `group=name` picks on the command line."""
    checks.choice(group, name, names(group))
    return _read(conf_dir() / group / f"{name}.yaml")


def default_name(group: str) -> str:
    files = (conf_dir() / f"{config_name(command)}.yaml" for command in POLICIES)
    entries = (entry for file in files for entry in _read(file)["defaults"])
    return next(entry[group] for entry in entries if isinstance(entry, dict) and group in entry)


def completed(saved: dict[str, Any], choices: dict[str, str]) -> dict[str, Any]:
    """Settings, with the default of each absent key, such as one that a later release added.

    >>> completed({"loop": {"budget": 5}}, {"strategy": "random"})["loop"]["batch"]
    20
    """
    known = defaults(command_of({"choices": choices}))
    for group, name in choices.items():
        section = saved.get(group)
        if name in names(group) and isinstance(section, dict):
            shipped = preset(group, name)
            if shipped.get("_target_") == section.get("_target_"):
                known[group] = (known.get(group) or {}) | shipped
    return known | {
        key: known[key] | value
        if isinstance(value, dict) and isinstance(known.get(key), dict)
        else value
        for key, value in saved.items()
    }


def picks_by(config: dict[str, Any]) -> str:
    """The strategy's name, or the command with its rule or method."""
    command, name = command_of(config), config["choices"][policy(config)]
    return name if command == "run" else f"{command}-{name}"


def run_name(config: dict[str, Any]) -> str:
    """<data>-<model>-<strategy>-<seed>."""
    choices = config["choices"]
    name = f"{choices['data']}-{choices['model']}-{picks_by(config)}-{config['seed']}"
    return name.replace("/", "_")


def create(
    group: str, config: dict[str, Any], kind: type | tuple[type, ...] = object, /, **offers: Any
) -> Any:
    """Call a config's `_target_` with its other keys, and with those `offers` that it asks for."""
    options = {
        key: create(f"{group}.{key}", value) if _is_target(value) else value
        for key, value in config.items()
        if key != "_target_"
    }
    try:
        target = resolve_name(config["_target_"])
    except (KeyError, ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{group}._target_ is {config.get('_target_')}, which cannot be imported ({error}).\n"
            "Give the dotted path of a class or function that is installed or on PYTHONPATH."
        ) from error
    asked = signature(target).parameters
    made = call(group, target, {key: offers[key] for key in offers if key in asked} | options)
    if not isinstance(made, kind):
        wanted = kind[0] if isinstance(kind, tuple) else kind
        raise UserError(
            f"{group}._target_ gave a {type(made).__name__}. It must give a {wanted.__name__}."
        )
    return made


def call(group: str, target: Callable[..., T], options: dict[str, Any]) -> T:
    """`target(**options)`, where a key too many or too few is the user's to mend."""
    parameters = signature(target)
    try:
        parameters.bind(**options)
    except TypeError as error:
        raise UserError(
            f"The {group} settings do not fit {target.__name__}: {error}.\n"
            f"It takes: {', '.join(parameters.parameters) or 'no settings'}."
        ) from error
    return target(**options)


def _is_target(value: object) -> bool:
    return isinstance(value, dict) and "_target_" in value


def _read(path: Path) -> dict[str, Any]:
    return deepcopy(_parsed(path))


@cache
def _parsed(path: Path) -> dict[str, Any]:
    return yaml.safe_load(path.read_text(encoding="utf-8"))
