"""Checks of single settings, which refuse a bad value by its name."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from deepal.errors import UserError, suggest


def whole(name: str, value: object, least: int = 1, *, optional: bool = False) -> None:
    if optional and value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name} is {value!r}. Set it to a whole number of {least} or more.")


def number(
    name: str,
    value: object,
    *,
    most: float = math.inf,
    below: float = math.inf,
    optional: bool = False,
) -> None:
    """Zero or more, and at `most` or `below` a limit."""
    if optional and value is None:
        return
    sound = isinstance(value, Real) and not isinstance(value, bool)
    if not (sound and 0 <= value <= most and value < below):  # type: ignore[operator]
        limit = (
            f"to {most}" if most < math.inf else f"to below {below}" if below < math.inf else "up"
        )
        raise UserError(f"{name} is {value!r}. Set it to a number from 0 {limit}.")


def flag(name: str, value: object, *, optional: bool = False) -> None:
    if not (isinstance(value, bool) or (optional and value is None)):
        raise UserError(f"{name} is {value!r}. Set it to true or false.")


def choice(name: str, value: object, choices: Collection[str]) -> None:
    if str(value) not in choices:
        raise UserError(f'{name} cannot be "{value}". {suggest(str(value), choices)}')
