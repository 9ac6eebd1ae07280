"""Hydra's complaints about a command line, put so that they name the cure."""

import re
import shlex
from collections.abc import Sequence

from hydra.errors import MissingConfigException, OverrideParseException

from deepal.config import presets
from deepal.config.presets import flatten
from deepal.errors import suggest
from deepal.runtime import extras


def explain_hydra(error: Exception, command: str, arguments: Sequence[str]) -> str:
    """Hydra's message, with the cure in our words where we know one."""
    said = (str(error) or str(error.__cause__)).strip()  # Hydra wraps some errors in no words.
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group == "hydra/launcher" and (plugin := re.match("joblib|submitit", name)):
            package = f"hydra-{plugin[0]}-launcher"
            return extras.missing("This launcher", package, extras.packages_of("cluster"))
        options = error.options or []
        listed = f"\nThere are: {', '.join(options)}." if options else ""
        return f'"{name}" is not a known {group}. {suggest(name, options)}{listed}'
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not equals:
            return f'"{error.override}" is not a setting. Write each one as key=value.'
        return f"{error.override} cannot be parsed. Quote the value, as in: {_quoted(key, value)}"
    if found := re.search(r"Ambiguous value for argument '([^=]*)=(.*)'", said):
        return (
            f"{found[1]} has several values. Add -m to sweep over them, write [a,b] for a list, "
            f"or quote a single value, as in: {_quoted(found[1], found[2])}"
        )
    if found := re.search(r"Could not override '([^']*)'", said):
        hint = suggest(found[1], _known_keys(command, arguments))
        return f'"{found[1]}" is not a setting of the chosen configs. {hint}'
    return "\n".join(said.splitlines()[:4])


def _quoted(key: str, value: str) -> str:
    """One pair of quotes for the shell, and one for Hydra."""
    for_hydra = '"' + value.replace('"', '\\"') + '"'
    return shlex.quote(f"{key}={for_hydra}")


def _known_keys(command: str, arguments: Sequence[str]) -> list[str]:
    chosen = dict(argument.partition("=")[::2] for argument in arguments)
    groups = ("data", "model", presets.POLICIES[command], "labeler")
    shipped = {
        group: name for group in groups if (name := chosen.get(group)) in presets.names(group)
    }
    config = presets.chosen(command, {g: (n, presets.preset(g, n)) for g, n in shipped.items()})
    keys = [key for key, _ in flatten(config) if "_target_" not in key and "choices" not in key]
    return [*groups, *keys]
