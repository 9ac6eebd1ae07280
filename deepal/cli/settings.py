"""`key=value` words for commands that take up an existing run."""

from collections.abc import Sequence
from typing import Any

from deepal.cli.typed import NAMING, as_typed
from deepal.errors import UserError


def parse_settings(words: Sequence[str]) -> dict[str, Any]:
    """Values mean what they do to `deepal run`. Text that Hydra would want quoted is taken as is.

    >>> parse_settings(["loop.budget=500", "accept_changes=true", "data.path=my, photos"])
    {'loop.budget': 500, 'accept_changes': True, 'data.path': 'my, photos'}
    """
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise UserError(f'"{word}" is not a setting. Write each one as key=value.')
        is_path = key in ("data.path", "data.labels", "data.images") and value != "null"
        settings[key] = (
            value if is_path and not value.startswith(("'", '"')) else _value(key, value)
        )
    return settings


def _value(key: str, text: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        (override,) = OverridesParser.create().parse_overrides([f"value={text}"])
    except HydraException as error:
        if text.startswith("["):
            raise UserError(
                f'{key} cannot be parsed as a list. Quote its entries, as in: \'{key}=["a","é"]\''
            ) from error
        return text
    if override.is_sweep_override():
        return text
    return as_typed(key, override.value(), [f"{key}={text}"]) if key in NAMING else override.value()
