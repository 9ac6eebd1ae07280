"""Settings that must not be saved. Each leaves a mark, which names where it came from."""

import os
import re
from collections.abc import Mapping
from typing import Any

from deepal.errors import UserError

MARK = re.compile(r"<secret(?::(\w+))?>")
_KEY = re.compile(
    r"(token|password|secret|authorization|credentials?|(api|access|private|secret)[_-]?key)$", re.I
)
# In a model's settings, these tokens are parts of its input. So is any that is a number.
_INPUT_TOKEN = re.compile(r"(^|_)(class|cls|dist|mask|reg|pad|bos|eos|sep|unk)_token$", re.I)
_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?:(?<=[?&]token=)|(?<=[?&]api_key=))[^&\s]+")


def without_secrets(value: Any, key: str = "") -> Any:
    """Settings as they may be saved.

    >>> without_secrets({"api_key": "x y", "uri": "https://me:pw@host/a", "use_token": False})
    {'api_key': '<secret>', 'uri': 'https://<secret>@host/a', 'use_token': False}
    """
    if key == "descriptions":  # Its keys are class names.
        return value
    if isinstance(value, Mapping):
        return {name: without_secrets(part, str(name)) for name, part in value.items()}
    if isinstance(value, list):
        return [without_secrets(part, key) for part in value]
    is_flag = str(value).lower() in ("true", "false", "none", "null")
    is_input = _INPUT_TOKEN.search(key) or (key.endswith("token") and not isinstance(value, str))
    is_secret = bool(_KEY.search(key)) and not is_flag and not is_input
    if MARK.search(str(value)) or not (is_secret or _IN_URL.search(str(value))):
        return value
    holders = sorted(n for n, held in os.environ.items() if held == str(value) and n.isidentifier())
    mark = f"<secret:{holders[0]}>" if holders else "<secret>"
    return mark if is_secret else _IN_URL.sub(mark, str(value))


def with_secrets(value: Any, key: str) -> Any:
    """Each from the variable that held it, or else from the one named as its key, in capitals."""
    if isinstance(value, Mapping):
        return {name: with_secrets(part, f"{key}.{name}") for name, part in value.items()}
    if isinstance(value, list):
        return [with_secrets(part, key) for part in value]
    if not (isinstance(value, str) and (mark := MARK.search(value))):
        return value
    names = [name for name in (mark[1], key.rpartition(".")[2].upper()) if name]
    if found := [os.environ[name] for name in names if name in os.environ]:
        return found[0]
    raise UserError(f"{key} is a secret, so it was not saved. Set the variable {names[0]} to it.")
