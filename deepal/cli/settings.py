"""`key=value` words for commands that take up an existing run."""

from collections.abc import Sequence
from typing import Any

import yaml

from deepal.errors import UserError


def parse_settings(words: Sequence[str]) -> dict[str, Any]:
    """
    >>> parse_settings(["loop.budget=500", "accept_changes=true", "data.path=my, photos"])
    {'loop.budget': 500, 'accept_changes': True, 'data.path': 'my, photos'}
    """
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise UserError(f'"{word}" is not a setting. Write each one as key=value.')
        try:
            settings[key] = (
                value
                if key in ("data.path", "data.labels") and value != "null"
                else yaml.safe_load(value)
            )
        except yaml.YAMLError:
            settings[key] = value
    return settings
