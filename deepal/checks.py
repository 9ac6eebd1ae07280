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
    name: str, value: object, least: float = 0, below: float = math.inf, *, optional: bool = False
) -> None:
    if optional and value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < below:
        limit = f" and below {below}" if below < math.inf else ""
        raise UserError(f"{name} is {value!r}. Set it to a number of at least {least}{limit}.")


def flag(name: str, value: object, *, optional: bool = False) -> None:
    if not (isinstance(value, bool) or (optional and value is None)):
        raise UserError(f"{name} is {value!r}. Set it to true or false.")


def choice(name: str, value: object, choices: Collection[str]) -> None:
    if str(value) not in choices:
        raise UserError(f'{name} cannot be "{value}". {suggest(str(value), choices)}')
