"""Reading the `key=value` words of a command line, with Hydra's parser."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException

from deepal.cli.hiding import safe_value
from deepal.config import presets
from deepal.config.presets import flatten
from deepal.errors import UserError, suggest
from deepal.runtime import extras
from deepal.store.changes import is_free

# These settings hold names, which Hydra would alter: it reads 1.10 as 1.1, and 1_1 as 11.
_DATA_NAME_KEYS = ("classes", "descriptions", "labels", "name", "path", "images", "image_column")
NAME_KEYS = (*(f"data.{key}" for key in _DATA_NAME_KEYS), "strategy.target", "strategy.run")
_TEXT_PREFIX = "deepal__typed__"  # Hydra reads a word that starts with this as text.
_WORD = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|([^\s,:\[\]{}()'"][^,:\[\]{}()'"]*)""")
_NOT_TEXT = re.compile(r"[-+]?([\d_.]+(e[-+]?[\d_]+)?|inf|nan)|true|false|null", re.I)
_IN_FOLDER_NAME = ("data", "data.name", "model", *presets.POLICIES.values(), "seed", "out")
MAX_SUFFIX_BYTES = 120


def parse_settings(words: Sequence[str]) -> dict[str, Any]:
    """Parse the settings of `deepal label` as `deepal run` would, but without needing quotes.

    >>> parse_settings(["loop.budget=500", "accept_changes=true", "data.path=my, photos"])
    {'loop.budget': 500, 'accept_changes': True, 'data.path': 'my, photos'}
    """
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise UserError(f'"{word}" is not a setting. Write each one as key=value.')
        is_path = key in ("data.path", "data.labels", "data.images") and value != "null"
        is_quoted = value.startswith(("'", '"'))
        settings[key] = value if is_path and not is_quoted else _parse_value(key, value)
    return settings


def _parse_value(key: str, text: str) -> Any:
    try:
        override = _parse(f"value={text}")
    except HydraException as error:
        if text.startswith("["):
            raise UserError(
                f'{key} cannot be parsed as a list. Quote its entries, as in: \'{key}=["a","é"]\''
            ) from error
        return text
    if override.is_sweep_override():
        return text
    value = override.value()
    return as_typed(key, value, [f"{key}={text}"]) if key in NAME_KEYS else value


@cache  # Each job of a sweep has much the same words, and the parser is slow.
def _parse(word: str) -> Override:
    return OverridesParser.create().parse_overrides([word])[0]


def as_typed(key: str, value: Any, words: Sequence[str]) -> Any:
    """Restore the spelling of names in `value`, from the last of `words` that sets `key`.

    >>> as_typed("data.classes", [11, 1.1, 3, "a"], ["data.classes=[1_1,1.10,3,a]"])
    ['1_1', '1.10', 3, 'a']
    """
    texts = [word.partition("=")[2] for word in words if word.lstrip("+").startswith(f"{key}=")]
    if texts and texts[-1] != "null":
        marked = _WORD.sub(_add_prefix, texts[-1])
        for parsed, typed in zip(_values(texts[-1]), _values(marked), strict=False):
            if repr(parsed) == repr(value):
                return _strip_prefix(typed)
    return value


def _add_prefix(found: re.Match[str]) -> str:
    word = found[0].strip()
    is_kept = found[1] or re.fullmatch(r"0|-?[1-9]\d*", word) or not _NOT_TEXT.fullmatch(word)
    return found[0] if is_kept else _TEXT_PREFIX + word


def _strip_prefix(value: Any) -> Any:
    if isinstance(value, dict):
        return {_strip_prefix(key): _strip_prefix(part) for key, part in value.items()}
    if isinstance(value, list):
        return [*map(_strip_prefix, value)]
    return value.removeprefix(_TEXT_PREFIX) if isinstance(value, str) else value


def _values(text: str) -> list[Any]:
    """Return each value of a sweep, or the single value. Bad syntax gives an empty list."""
    with suppress(HydraException):
        override = _parse(f"value={text}")
        if override.is_sweep_override():
            return [*map(Override._convert_value, override.sweep_iterator())]
        return [override.value()]
    return []


def masked(override: str) -> str:
    """Replace each secret with a fixed mark, so that a new secret finds the same job folder."""
    parsed = _parse(override)
    safe = safe_value(parsed, lambda *_: "<secret>")
    return override if safe == parsed.value() else f"{parsed.get_key_element()}={safe}"


def job_suffix(overrides: Sequence[str], command: Sequence[str]) -> str:
    """Return the end of a sweep job's folder name: the job's other settings, sorted.

    Settings that a resume may change are left out, unless the `command` sweeps over them.

    >>> job = ["seed=1", "train.lr=0.1", "loop.budget=90"]
    >>> job_suffix(job, command=["seed=0,1", "train.lr=0.1,0.2", "loop.budget=90"])
    '-train.lr-0.1'
    """
    parts = []
    for override in sorted(overrides, key=lambda override: override.lstrip("+~")):
        key, _, value = override.lstrip("+~").partition("=")
        is_own = not is_free(key) or key in swept_keys(command) or override == "loop.budget=all"
        if is_own and key not in _IN_FOLDER_NAME:
            parts.append(f"-{key}-{value}")
    exact = "".join(parts)
    safe = re.sub(r"[^\w.-]+", "_", exact).encode()[:MAX_SUFFIX_BYTES].decode(errors="ignore")
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}"


def swept_keys(command: Sequence[str]) -> set[str]:
    overrides = [word for word in command if "=" in word and not word.startswith("-")]
    return {
        override.key_or_group for override in map(_parse, overrides) if override.is_sweep_override()
    }


def explain_hydra(error: Exception, command: str, arguments: Sequence[str]) -> str:
    """Return Hydra's error message, reworded to name the cure where we know one."""
    message = (str(error) or str(error.__cause__)).strip()  # Some have no message of their own.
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
    if found := re.search(r"Ambiguous value for argument '([^=]*)=(.*)'", message):
        return (
            f"{found[1]} has several values. Add -m to sweep over them, write [a,b] for a list, "
            f"or quote a single value, as in: {_quoted(found[1], found[2])}"
        )
    if found := re.search(r"Could not override '([^']*)'", message):
        hint = suggest(found[1], _known_keys(command, arguments))
        return f'"{found[1]}" is not a setting of the chosen configs. {hint}'
    return "\n".join(message.splitlines()[:4])


def _quoted(key: str, value: str) -> str:
    """Quote a value twice: once for Hydra, and once for the shell."""
    for_hydra = '"' + value.replace('"', '\\"') + '"'
    return shlex.quote(f"{key}={for_hydra}")


def _known_keys(command: str, arguments: Sequence[str]) -> list[str]:
    chosen = dict(argument.partition("=")[::2] for argument in arguments)
    groups = presets.groups_of(command)
    shipped = [group for group in groups if chosen.get(group) in presets.names(group)]
    known = {group: (chosen[group], presets.preset(group, chosen[group])) for group in shipped}
    config = presets.chosen(command, known)
    keys = [key for key, _ in flatten(config) if "_target_" not in key and "choices" not in key]
    return [*groups, *keys]
