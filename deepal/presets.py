"""The shipped configs. Python callers read their defaults here too, so each stands once."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import yaml

from deepal import checks
from deepal.errors import UserError

T = TypeVar("T")


def conf_dir() -> Path:
    """`conf/` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def names(group: str) -> list[str]:
    return sorted(path.stem for path in (conf_dir() / group).glob("*.yaml"))


def defaults() -> dict[str, Any]:
    return _read(conf_dir() / "config.yaml")


def preset(group: str, name: str) -> dict[str, Any]:
    """The config that `group=name` picks on the command line."""
    checks.choice(group, name, names(group))
    return _read(conf_dir() / group / f"{name}.yaml")


def default_name(group: str) -> str:
    entries = (entry for entry in defaults()["defaults"] if isinstance(entry, dict))
    return next(entry[group] for entry in entries if group in entry)


def run_name(config: dict[str, Any]) -> str:
    """<data>-<model>-<strategy>-<seed>."""
    parts = [config["choices"][group] for group in ("data", "model", "strategy")]
    return "-".join([*parts, str(config["seed"])]).replace("/", "_")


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
    return yaml.safe_load(path.read_text(encoding="utf-8"))
