"""Checks of the paths that a user gives for local files and folders."""

import re
from os import PathLike, environ, fspath
from pathlib import Path

from deepal.errors import UserError


def checked(given: object) -> str:
    if not isinstance(given, str | PathLike):
        raise UserError(f"A path is expected, and this is a {type(given).__name__}. Give one path.")
    return fspath(given)


def local(given: object) -> Path:
    if protocol := re.match(r"([a-z][a-z0-9+]+):/", text := checked(given)):  # Path drops a slash.
        raise UserError(
            f"deepal cannot write to {protocol[1]}://, nor open a run there. "
            "Give a path on this machine, and copy the files."
        )
    return Path(text).expanduser()


def cache_folder(setting: str | None) -> Path:
    usual = Path(environ.get("XDG_CACHE_HOME") or "~/.cache", "deepal")
    return local(str(setting or environ.get("DEEPAL_CACHE") or usual))
