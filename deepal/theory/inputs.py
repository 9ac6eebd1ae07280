"""Turning what a caller passes into sound arrays and numbers, or refusing it."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from deepal.config import checks
from deepal.errors import UserError

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Oracle = Callable[[int], Any]
"""Gives the label of a point. A noisy one may answer differently each time."""


def as_array(name: str, value: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(value)
        if array.dtype == object:  # A data frame of mixed columns gives this.
            array = np.array(array.tolist())
    except ValueError:
        raise UserError(f"The rows of {name} differ in length. Make them equally long.") from None
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise UserError(
            f"{name} holds NaN, infinity or something that is no number. "
            "Pass an array, or lists, of finite numbers or booleans."
        )
    return array


def as_class(matrix: ArrayLike) -> Bools:
    """[H, P]."""
    array = as_array("matrix", matrix)
    if array.ndim != 2 or not array.size:
        raise UserError(
            f"matrix has the shape {array.shape}. "
            "Give it a row for each hypothesis and a column for each point, at least one of each."
        )
    if array.dtype != bool and (odd := array[(array != 0) & (array != 1)]).size:
        raise UserError(f"matrix holds {odd[0]}. Pass only 0 and 1, as `matrix > 0` gives.")
    return array.astype(bool, copy=False)


def as_distribution(weights: ArrayLike | None, points: int) -> Floats:
    """[P], with a sum of 1. Uniform without weights."""
    array = np.ones(points) if weights is None else as_array("weights", weights).astype(float)
    if array.shape != (points,) or array.min() < 0 or not array.any():
        raise UserError(
            f"weights is not a distribution over the {points} points. "
            "Pass one number for each point: none negative, and not all zero."
        )
    return array / array.sum()


def as_index(name: str, value: Any, count: int) -> int:
    """Takes 1.0, True and a scalar of NumPy or torch for 1, as labels come in all those forms."""
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if not (isinstance(plain, int | float) and 0 <= plain < count and plain == int(plain)):
        raise UserError(f"{name} is {plain!r}. It must be a whole number from 0 to {count - 1}.")
    return int(plain)


def as_rng(seed: int) -> Generator:
    checks.whole("seed", seed, least=0)
    return np.random.default_rng(seed)


def fraction(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise UserError(f"{name} is {value!r}. Set it to a number above 0 and below 1.")


def ask(oracle: Oracle, point: int) -> int:
    if not callable(oracle):
        raise UserError("oracle is not a function. For an array y, pass `lambda point: y[point]`.")
    return as_index(f"The oracle's label for point {point}", oracle(int(point)), 2)
