"""The configs in conf/. The Python functions read their defaults here too."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache, reduce
from importlib.util import find_spec
from inspect import signature
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from deepal.config import checks
from deepal.errors import UserError, suggest

# The command for each setting of active learning, and the config group that chooses its items.
POLICIES = {"run": "strategy", "stream": "rule", "synthesize": "method"}


@cache
def conf_dir() -> Path:
    """`conf/` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


@cache
def names(group: str) -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (conf_dir() / group).glob("*.yaml")))


def defaults(command: str = "run") -> dict[str, Any]:
    """The command's settings, before any group is chosen."""
    config = _read(conf_dir() / "config.yaml") | _read(conf_dir() / f"{config_name(command)}.yaml")
    return {key: value for key, value in config.items() if key not in ("defaults", "hydra")}


def groups_of(command: str) -> tuple[str, ...]:
    """Return the config groups in which every run of the command makes a choice."""
    return "data", "model", POLICIES[command], "labeler"


def config_name(command: str) -> str:
    return "config" if command == "run" else command


def preset(group: str, name: str) -> dict[str, Any]:
    """The config that `group=name` picks on the command line."""
    checks.choice(group, name, names(group))
    return _read(conf_dir() / group / f"{name}.yaml")


def default_name(group: str) -> str:
    files = (conf_dir() / f"{config_name(command)}.yaml" for command in POLICIES)
    entries = (entry for file in files for entry in _read(file)["defaults"])
    return next(entry[group] for entry in entries if isinstance(entry, dict) and group in entry)


def completed(saved: dict[str, Any], command: str, choices: dict[str, str]) -> dict[str, Any]:
    """Return the `saved` settings with a default for each key that they lack.

    >>> completed({"loop": {"budget": 5}}, "run", {"strategy": "random"})["loop"]["batch"]
    20
    """
    known = defaults(command)
    for group, name in choices.items():
        shipped = preset(group, name) if name in names(group) else {}
        if _entry(saved.get(group, shipped), "_target_") == shipped.get("_target_"):
            known[group] = (known.get(group) or {}) | shipped
    for key, value in saved.items():
        is_section = isinstance(value, dict) and isinstance(known.get(key), dict)
        known[key] = known[key] | value if is_section else value
    return known


def overridden(config: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `config` with keys such as "loop.budget" set, after choices of groups."""
    config, groups = deepcopy(config), settings.keys() & config["choices"].keys()
    for group in groups:
        if settings[group] not in (config["choices"][group], "auto"):
            config[group] = (defaults().get(group) or {}) | preset(group, settings[group])
            config["choices"][group] = settings[group]
    for key, value in ((key, value) for key, value in settings.items() if key not in groups):
        group, _, name = key.rpartition(".")
        section = reduce(_entry, group.split("."), config) if group else config
        open_ended = group in ("model", "labeler") and config["choices"][group] == "auto"
        if not isinstance(section, dict) or not (name in section or open_ended):
            raise UserError(f'"{key}" is not a setting. {suggest(key, dict(flatten(config)))}')
        # config.yaml holds plain values: no NumPy numbers and no paths.
        value = value.item() if hasattr(value, "item") else value
        section[name] = str(value) if isinstance(value, PathLike) else value
    return config


def chosen(command: str, groups: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Return the command's default config. groups: the (name, settings) to use for some."""
    config: dict[str, Any] = defaults(command) | {"choices": {}}
    for group in groups_of(command):
        name, own = groups.get(group) or (default_name(group), preset(group, default_name(group)))
        config["choices"][group], config[group] = name, (config.get(group) or {}) | own
    return config


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def create(
    group: str, config: dict[str, Any], kind: type | tuple[type, ...] = object, /, **offers: Any
) -> Any:
    """Call a config's `_target_` with its other keys, and with any `offers` in its signature."""
    options = {key: _built(f"{group}.{key}", value) for key, value in config.items()}
    target = resolve(group, options.pop("_target_", None))
    arguments = [_built(group, value) for value in options.pop("_args_", ())]
    asked = signature(target).parameters
    options = {key: offers[key] for key in offers if key in asked} | options
    require_fit(group, target, arguments, options)
    made = target(*arguments, **options)
    if not isinstance(made, kind):
        wanted = kind[0] if isinstance(kind, tuple) else kind
        raise UserError(
            f"{group}._target_ gave a {type(made).__name__}. It must give a {wanted.__name__}."
        )
    return made


def imported(path: str) -> Any:
    """Import what a dotted path names. Its module may also lie in the current folder.

    That folder joins `sys.path` only if the module is not installed. It may be a stranger's, and
    libraries would find their optional imports in it.
    """
    top = re.split("[.:]", path)[0]
    if not (top in sys.modules or find_spec(top) or str(Path.cwd()) in sys.path):
        sys.path.append(str(Path.cwd()))
    return resolve_name(path)


def resolve(group: str, import_path: Any) -> Any:
    try:
        return imported(import_path)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"{group}._target_ is {import_path}, which cannot be imported ({error}).\n"
            "Give the dotted path of a class or function that is installed or on PYTHONPATH."
        ) from error


def takes(group: str, import_path: Any, keyword: str) -> bool:
    parameters = signature(resolve(group, import_path)).parameters
    return keyword in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())


def require_fit(group: str, target: Any, arguments: Sequence[Any], options: dict[str, Any]) -> None:
    """Raise a UserError if the settings do not match the signature of `target`."""
    parameters = signature(target)
    try:
        parameters.bind(*arguments, **options)
    except TypeError as error:
        raise UserError(
            f"The {group} settings do not fit {target.__name__}: {error}.\n"
            f"It takes: {', '.join(parameters.parameters) or 'no settings'}."
        ) from error


def _entry(section: Any, key: str) -> Any:
    return section.get(key) if isinstance(section, dict) else None


def _built(group: str, value: Any) -> Any:
    return create(group, value) if isinstance(value, dict) and "_target_" in value else value


def _read(path: Path) -> dict[str, Any]:
    return deepcopy(_parsed(path))


@cache
def _parsed(path: Path) -> dict[str, Any]:
    return yaml.safe_load(path.read_text(encoding="utf-8"))
