"""Checks of the arguments that a user passes to the kernels."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from deepal.errors import UserError, suggest
from deepal.kernels.reference import SCORES

FLOATS = ("float16", "bfloat16", "float32", "float64")


def check_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """The names in order, without repeats."""
    try:
        unique = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
    except TypeError:
        raise UserError(f"names is {names!r}. Pass a score's name, or a list of names.") from None
    if not unique:
        raise UserError(f"No score is named. Choose from: {', '.join(SCORES)}.")
    for name in unique:
        if name not in SCORES:
            raise UserError(f'"{name}" is not a score. {suggest(str(name), SCORES)}')
    return unique


def check_floats(what: str, values: object) -> None:
    if not isinstance(values, Tensor | np.ndarray):
        raise UserError(
            f"{what} must be a tensor or a NumPy array, not a {type(values).__name__}. "
            "Join a list of tensors with torch.stack, or wrap numbers in torch.tensor."
        )
    dtype = values.dtype.name if isinstance(values, np.ndarray) else str(values.dtype)
    if (dtype := dtype.removeprefix("torch.")) not in FLOATS:
        raise UserError(f"{what} are {dtype}. Convert them to one of: {', '.join(FLOATS)}.")
    if isinstance(values, Tensor) and (values.layout != torch.strided or values.is_nested):
        raise UserError(f"{what} are sparse or nested. Pass a dense tensor.")


def check_logits(logits: Tensor | np.ndarray) -> None:
    check_floats("The logits", logits)
    found = f"The logits have shape {list(logits.shape)}"
    if logits.ndim not in (2, 3):
        raise UserError(
            f"{found}. Pass [items, classes], or [members, items, classes] for a committee."
        )
    if logits.shape[-1] < 2:
        raise UserError(
            f"{found}, but the last axis must hold two classes or more. "
            "For a single sigmoid logit z, pass the pair [0, z]."
        )
    if logits.ndim == 3 and len(logits) == 0:
        raise UserError(f"{found}, so the committee is empty. Pass one member or more.")


def check_head(weight: Tensor, bias: Tensor | None, masks: Tensor | None) -> None:
    if weight.ndim != 2 or len(weight) < 2:
        raise UserError(
            f"The head's weight has shape {list(weight.shape)}. "
            "Pass [classes, features], with two classes or more."
        )
    classes, width = weight.shape
    if bias is not None and bias.shape != (classes,):
        raise UserError(f"The head's bias has shape {list(bias.shape)}. Pass [{classes}], or None.")
    if masks is not None and (masks.shape[1:] != (width,) or len(masks) == 0):
        raise UserError(
            f"The dropout masks have shape {list(masks.shape)}. "
            f"Pass [members, {width}], with one member or more."
        )


def check_features(features: Tensor, weight: Tensor) -> None:
    check_floats("The features", features)
    if features.shape[1:] != weight.shape[1:]:
        raise UserError(
            f"The features have shape {list(features.shape)}. "
            f"This head takes [items, {weight.shape[1]}]."
        )
    if features.device != weight.device:
        raise UserError(
            f"The features are on {features.device} and the head is on {weight.device}. "
            f'Move them with .to("{weight.device}").'
        )


def view_as_tensor(array: np.ndarray) -> Tensor | None:
    """None if torch cannot describe the array: it is reversed, byte-swapped or packed."""
    with warnings.catch_warnings():
        # Memory-mapped logits are often read-only, and no back end writes to its input.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        try:
            return torch.from_numpy(array)
        except ValueError:
            return None
