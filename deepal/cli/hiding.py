"""Keeping secrets from Hydra, which saves and pickles the command line and the config.

Each secret moves to an environment variable, which jobs inherit, and an interpolation of that
variable takes its place.
"""

import os
from contextlib import suppress
from itertools import count
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, ValueType
from hydra.core.utils import JobReturn
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from deepal.config.secrets import CARRIER, Marker, without_secrets


def safe_value(override: Override, mark: Marker) -> Any:
    """Return the override's value without secrets. Any part of its key can mark it as one."""
    value, names = override.value(), override.key_or_group.split(".")
    for name in reversed(names):
        value = {name: value}
    value = without_secrets(value, mark=mark)
    for name in names:
        value = value[name]
    return value


def hidden(word: str) -> str:
    """Return a word of the command line, with any secret in it replaced by a reference."""
    with suppress(HydraException):  # A flag, or a mistake that Hydra will report.
        override = OverridesParser.create().parse_override(word)
        key = override.get_key_element()
        if override.is_choice_sweep() and override.value_type is not ValueType.GLOB_CHOICE_SWEEP:
            plain = [f"{key}={value}" for value in override.sweep_string_iterator()]
            if (safe := [*map(hidden, plain)]) != plain:
                return f"{key}={','.join(each.partition('=')[2] for each in safe)}"
        if override.is_sweep_override():
            return word
        if (value := safe_value(override, _move_to_environment)) != override.value():
            return f"{key}={Override._get_value_element_as_str(_quoted(value))}"
    return word


class HideSecrets(Callback):
    """Hides the secrets in a sweep's config files. Each job reads those files again itself."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with read_write(config.hydra), open_dict(config.hydra):
            swept = config.hydra.sweeper.get("params") or {}
            for key, values in [*swept.items()]:
                # The sweeper would resolve these, but passes an override on as it is.
                if (safe := hidden(word := f"{key}={values}")) != word:
                    del swept[key]
                    config.hydra.overrides.task.insert(0, safe)
            plain = OmegaConf.to_container(config)
            _hide_in(config, without_secrets(plain, mark=_move_to_environment))
        HydraConfig.instance().set_config(config)  # Hydra keeps a copy, with the secrets.

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **_: Any) -> None:
        job_return.cfg = job_return.hydra_cfg = None  # submitit saves what a job returns.


def _hide_in(node: Any, safe: Any) -> None:
    """Overwrite in place each value of the config `node` that differs in `safe`."""
    plain: Any = OmegaConf.to_container(node)
    for key in plain if isinstance(plain, dict) else range(len(plain)):
        if plain[key] != safe[key]:
            if isinstance(plain[key], dict | list):
                _hide_in(node[key], safe[key])
            else:
                node[key] = safe[key]


def _move_to_environment(secret: Any, _: Any) -> str:
    if "${" in str(secret):
        return secret
    names = (f"{CARRIER}{number}" for number in count())
    name = next(name for name in names if os.environ.setdefault(name, str(secret)) == str(secret))
    reference = f"${{oc.env:{name}}}"
    return reference if isinstance(secret, str) else f"${{oc.decode:{reference}}}"


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _quoted(part) for name, part in value.items()}
    if isinstance(value, list):
        return [*map(_quoted, value)]
    is_text = isinstance(value, str) and not value.startswith("${")
    return QuotedString(value, Quote.double) if is_text else value
