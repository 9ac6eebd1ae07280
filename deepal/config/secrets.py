"""Settings that must not be saved."""

import re
from collections.abc import Mapping
from typing import Any


def without_secrets(value: Any, key: str = "") -> Any:
    """A config as it may be saved.

    >>> without_secrets({"logger": {"api_key": "x", "uri": "https://me:pw@host/a", "lr": 1}})
    {'logger': {'api_key': '<secret>', 'uri': 'https://<secret>@host/a', 'lr': 1}}
    """
    if isinstance(value, Mapping):
        return {name: without_secrets(part, str(name)) for name, part in value.items()}
    if value is not None and re.search(r"(token|password|secret|api_?key)$", key, re.I):
        return "<secret>"
    return re.sub(r"://[^/@\s]+@", "://<secret>@", value) if isinstance(value, str) else value
