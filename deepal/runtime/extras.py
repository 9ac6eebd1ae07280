"""Optional packages. One that is missing is an error with its install command, never a fallback."""

import re
import sys
import tomllib
from collections.abc import Sequence
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from deepal.errors import UserError

CHECKOUT = Path(__file__).resolve().parents[2] / "pyproject.toml"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(missing(purpose, error.name or module, packages_of(extra))) from error


def missing(purpose: str, name: str, packages: Sequence[str]) -> str:
    """The message for a missing package. It names this Python, as `pip` may belong to another."""
    python = [sys.executable, "-m", "pip", "install"]
    installer = python if find_spec("pip") else ["uv", "pip", "install", "--python", sys.executable]
    command = " ".join(map(_quoted, [*installer, *packages]))
    return f"{purpose} needs the package {name}, which is not installed. Run:\n  {command}"


def packages_of(extra: str) -> list[str]:
    """What pip needs for an extra. Never `deepal[extra]`: on PyPI that name is not ours."""
    if CHECKOUT.is_file():  # A checkout's installed metadata may be stale, or absent.
        project = tomllib.loads(CHECKOUT.read_text(encoding="utf-8"))["project"]
        return project["optional-dependencies"][extra]
    pairs = (line.partition(";")[::2] for line in metadata.requires("deepal") or [])
    return [package.strip() for package, marker in pairs if re.search(f"['\"]{extra}['\"]", marker)]


def _quoted(word: str) -> str:
    """Double quotes are the one kind that sh, cmd and PowerShell all take."""
    return word if re.fullmatch(r"[\w./\\:-]+", word) else f'"{word}"'
