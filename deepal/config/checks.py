"""Checks of single settings and arguments, which refuse a bad value by its name."""

from collections.abc import Collection
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from deepal.errors import UserError, suggest


def whole(name: str, value: object, least: int = 1, *, optional: bool = False) -> None:
    _require(name, value, _type(int, optional, ge=least), f"a whole number of {least} or more")


def number(
    name: str,
    value: object,
    *,
    most: float | None = None,
    below: float | None = None,
    optional: bool = False,
) -> None:
    """Require a number of 0 or more. most: an inclusive limit. below: an exclusive one."""
    kind = _type(float, optional, ge=0, le=most, lt=below, allow_inf_nan=False)
    limit = f"to {most}" if most else f"to below {below}" if below else "up"
    _require(name, value, kind, f"a number from 0 {limit}")


def flag(name: str, value: object, *, optional: bool = False) -> None:
    _require(name, value, _type(bool, optional), "true or false")


def choice(name: str, value: object, choices: Collection[str]) -> None:
    if str(value) not in choices:
        raise UserError(f'{name} cannot be "{value}". {suggest(str(value), choices)}')


@cache
def _type(kind: Any, optional: bool, **limits: Any) -> TypeAdapter[Any]:
    limited = Annotated[kind, Field(strict=True, **limits)]
    return TypeAdapter(limited | None if optional else limited)


def _require(name: str, value: Any, kind: TypeAdapter[Any], cure: str) -> None:
    is_numpy_scalar = getattr(value, "shape", None) == ()
    try:
        kind.validate_python(value.item() if is_numpy_scalar else value)
    except ValidationError:
        raise UserError(f"{name} is {value!r}. Set it to {cure}.") from None
