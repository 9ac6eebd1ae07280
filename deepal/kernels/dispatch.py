"""Picks the back end for a device, and falls back to the reference where that cannot run."""

import warnings
from collections.abc import Callable, Sequence
from importlib import import_module

import numpy as np
import torch
from torch import Tensor

from deepal.kernels import reference
from deepal.kernels.checks import check_logits, check_names, view_as_tensor
from deepal.kernels.reference import SCORES
from deepal.runtime.devices import is_out_of_memory

Scores = dict[str, Tensor]

# The device types that have a back end, which is the package of that name, and what it requires.
REQUIREMENTS = {
    "cpu": "Numba",
    "cuda": "Triton, a C compiler, Python's headers and compute capability 8.0",
}
BLOCK = 1 << 22  # logits at a time, wherever a copy of them is made

_fallen_back: set[str] = set()


def score(
    logits: Tensor | np.ndarray, names: str | Sequence[str] = SCORES, *, multilabel: bool = False
) -> Scores:
    """Score each item in one pass over its logits. Higher means more worth labelling.

    logits: [T, N, C] from a committee of T members, or [N, C] from one model.
    names: any of least_confidence, margin, entropy, vote_entropy and kl_consensus.
    Returns {name: float32 [N]}, on the logits' device. A logit of −inf is a probability of 0.
    An item scores NaN if one of its rows has NaN, +inf or only −inf.
    multilabel: each logit says yes or no to its own class, by a sigmoid. Only NaN then gives NaN.

    >>> score(torch.tensor([[0.0, 0.0], [0.0, -torch.inf]]), "entropy")
    {'entropy': tensor([0.6931, 0.0000])}
    """
    names = check_names(names)
    check_logits(logits)
    if logits.ndim == 2:
        logits = logits[None]
    if isinstance(logits, Tensor):
        return score_tensor(logits.detach().resolve_neg(), names, multilabel)
    if (view := view_as_tensor(logits)) is not None:
        return score_tensor(view, names, multilabel)

    def score_copy(items: slice) -> Scores:
        copy = np.array(logits[:, items], dtype=logits.dtype.name, order="C")
        return score_tensor(torch.from_numpy(copy), names, multilabel)

    return in_blocks(score_copy, logits.shape[1], _items_per_block(logits))


def score_tensor(logits: Tensor, names: Sequence[str], multilabel: bool = False) -> Scores:
    """`score` without its checks. logits: [T, N, C]."""
    function = "score_per_class" if multilabel else "score"  # Every back end has these two.

    def fused() -> Scores:
        backend = import_module(f"deepal.kernels.{logits.device.type}")
        return getattr(backend, function)(logits, names)

    def plain(items: slice) -> Scores:
        return getattr(reference, function)(logits[:, items], names)

    if logits.numel() and (scores := try_fast(fused, logits.device)):
        return scores
    return in_blocks(plain, logits.shape[1], _items_per_block(logits))


def try_fast(fast: Callable[[], Scores], device: torch.device) -> Scores | None:
    """Call `fast`, or return None if the device's kernels cannot run. A failure is remembered."""
    if device.type in _fallen_back:
        return None
    if device.type not in REQUIREMENTS:
        cause = "it has no fused kernel there"
    else:
        try:
            return fast()
        except Exception as error:  # a missing compiler or driver shows up under many types
            if is_out_of_memory(error):
                raise  # the caller can try a smaller chunk
            reason = str(error).strip().partition("\n")[0]
            needs = REQUIREMENTS[device.type]
            cause = f"its kernel needs {needs} ({type(error).__name__}: {reason})"
    _fallen_back.add(device.type)
    message = f"deepal scores on {device.type} with plain torch, which is slower: {cause}."
    warnings.warn(message, RuntimeWarning, stacklevel=4)
    return None


def in_blocks(score_block: Callable[[slice], Scores], items: int, size: int) -> Scores:
    """Join the scores of `items` items, taken `size` at a time."""
    if items <= size:
        return score_block(slice(None))
    scores: Scores = {}
    for start in range(0, items, size):
        block = slice(start, start + size)
        for name, values in score_block(block).items():
            if name not in scores:
                scores[name] = values.new_empty(items)
            scores[name][block] = values
    return scores


def _items_per_block(logits: Tensor | np.ndarray) -> int:
    members, _, classes = logits.shape
    return max(BLOCK // (members * classes), 1)
