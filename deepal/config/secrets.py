"""Removing secrets from what is saved, and filling them in again from the environment."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from deepal.errors import UserError

MARK = re.compile(r"<secret(?::(\w+))?>")
# The prefix of variables that pass a secret from the command line to that command's own jobs.
CARRIER = "DEEPAL_SECRET_"
_KEY = re.compile(
    r"(token|password|secret|authorization|credentials?|(api|access|private|secret)[_-]?key)$", re.I
)
# In a model's settings, these tokens are parts of its input, and no secrets.
_INPUT_TOKEN = re.compile(r"(^|_)(class|cls|dist|mask|reg|pad|bos|eos|sep|unk)_token$", re.I)
_PARAMETERS = (
    r"(?:x-amz|x-goog)-[\w-]+|sig|expires|auth(?:orization)?|jwt|policy|key-pair-id|hmac|hdnts"
    r"|hdnea|[\w-]*(?:token|keyid|signature|secret|passw(?:or)?d|pwd|credential)_*|[\w-]+key"
)
# Each pattern has four groups: the text before, the parameter's name, the secret, the text after.
_IN_URL = (
    r"(://)()([^/@:]*:[^/@]*)(@)",
    # Not every protocol: in Azure's, what precedes the @ is a container.
    r"((?:https?|s?ftp|s3a?|gc?s|ssh|smb|webdav)://)()([^/@]+)(@)",
    r"()(\?)((?:\S*&)?sv=\d{4}-\d\d-\d\d[^\s']*)()",  # All of Azure's query is its signature.
    rf"(?i)([?&])((?:{_PARAMETERS})=)([^&\s']*)()",
    r"([?&])(key=)([\w-]{20,})(&|$)",  # A short key, or a path, only names the image.
)
# Settings lose the login of any protocol. Items' keys keep it, since a key must not change.
_ANY_LOGIN = r"(\b(?!abfs|wasb|az:)\w+://)()([^/@\s]+)(@)"
# Patterns and replacements that drop a URL's secrets. Arrow and Python read these alike.
DROPPED_FROM_URL = (*((pattern, r"\1") for pattern in _IN_URL), ("([?&])&+", r"\1"), ("[?&]$", ""))

# A marker takes a secret and the whole value that holds it, and returns the text to replace it.
Marker = Callable[[Any, Any], str]


def _mark_with_variable(_: Any, whole: Any) -> str:
    names = (name for name, held in os.environ.items() if held == str(whole))
    usable = [name for name in names if name.isidentifier() and not name.startswith(CARRIER)]
    return f"<secret:{min(usable)}>" if usable else "<secret>"


def without_secrets(value: Any, key: str = "", mark: Marker | None = _mark_with_variable) -> Any:
    """Replace each secret in settings or text with a `mark`. With None, drop it from a URL.

    >>> without_secrets({"api_key": "x y", "uri": "https://me:pw@host/a", "use_token": False})
    {'api_key': '<secret>', 'uri': 'https://<secret>@host/a', 'use_token': False}
    >>> without_secrets("https://me:pw@host/a.jpg?X-Amz-Signature=1&id=7&token=2", mark=None)
    'https://host/a.jpg?id=7'
    """
    if key == "descriptions":  # Its keys are class names.
        return value
    if isinstance(value, Mapping):
        return {k: without_secrets(v, _inner_key(key, k, value), mark) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(without_secrets(part, key, mark) for part in value)
    if _is_secret(key, value):
        return value if MARK.search(str(value)) else mark and mark(value, value)
    if not (isinstance(value, str) and "://" in value):
        return value
    if mark is None:
        for pattern, replacement in DROPPED_FROM_URL:
            value = re.sub(pattern, replacement, value)
        return value

    def marked(found: re.Match[str]) -> str:
        before, name, secret, end = found.groups()
        return found[0] if MARK.search(secret) else before + name + mark(secret, value) + end

    text = value
    for pattern in (*_IN_URL, _ANY_LOGIN):
        text = re.sub(pattern, marked, text)
    return text


def secrets_in(settings: Any) -> list[str]:
    found = []

    def note(secret: Any, _: Any) -> str:
        found.append(str(secret))
        return "<secret>"

    without_secrets(settings, mark=note)
    return found


def with_secrets(value: Any, place: str, key: str = "") -> Any:
    """Fill in each secret from the variable that its mark names, or from its key in capitals."""
    if isinstance(value, Mapping):
        return {
            name: with_secrets(part, f"{place}.{name}", _inner_key(key, name, value))
            for name, part in value.items()
        }
    if isinstance(value, list):
        return [with_secrets(part, place, key) for part in value]
    if not (isinstance(value, str) and (mark := MARK.search(value))):
        return value
    names = [name for name in (mark[1], key.upper()) if name]
    for found in (os.environ[name] for name in names if name in os.environ):
        # Only a value that is hidden again will do, or a run folder could leak any variable.
        if without_secrets(found, key) != found:
            return found
    raise UserError(f"{place} is a secret, so it was not saved. Set the variable {names[0]} to it.")


def _is_secret(key: str, value: Any) -> bool:
    if not _KEY.search(key) or str(value).lower() in ("true", "false", "none", "null"):
        return False
    return not (_INPUT_TOKEN.search(key) or (key.endswith("token") and not isinstance(value, str)))


def _inner_key(key: str, name: object, section: Mapping[Any, Any]) -> str:
    """Return the key that decides if an entry is secret. It inherits a secret section's key."""
    inherits = _is_secret(key, "") and "_target_" not in section and not _KEY.search(str(name))
    return f"{name}_{key}" if inherits else str(name)
