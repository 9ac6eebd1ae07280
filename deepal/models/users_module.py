"""Copying a user's module, and remembering the weights that it first came with."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from torch import Tensor, nn

from deepal.models.weights import digest_of

M = TypeVar("M", bound=nn.Module)

_REGISTERED = ("_parameters", "_buffers", "_modules")
# For each module that was trained: its first weights, and a digest of those that it left with.
_trained: WeakKeyDictionary[nn.Module, tuple[dict[str, Tensor], str]] = WeakKeyDictionary()


def copy_of(model: M) -> M:
    """With weights of its own. What cannot be copied, such as a lock or a past loss, is shared."""
    parts = (*model.modules(), *model.parameters(), *model.buffers())
    own, shared = {id(part): part for part in parts}, dict[int, Any]()
    for layer in model.modules():
        for value in (value for name, value in vars(layer).items() if name not in _REGISTERED):
            try:
                deepcopy(value, dict(own))
            except Exception:  # Objects refuse in many ways.
                shared[id(value)] = value
    return deepcopy(model, shared)


@contextmanager
def from_first_weights(model: nn.Module) -> Iterator[None]:
    """Undo an earlier run's training, unless the owner has changed the weights since."""
    first, left = _trained.get(model, ({}, ""))
    if left == digest_of(model.state_dict().values()):
        model.load_state_dict(first)
    else:
        first = {name: x.detach().to("cpu", copy=True) for name, x in model.state_dict().items()}
    try:
        yield
    finally:
        _trained[model] = first, digest_of(model.state_dict().values())
