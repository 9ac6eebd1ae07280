"""Optional packages. One that is missing is an error with its install command, never a fallback."""

from importlib import import_module
from types import ModuleType

from deepal.errors import UserError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the package {error.name or module}, which is not installed.\n"
            f'In a clone of deepal, run: pip install ".[{extra}]"'
        ) from error
