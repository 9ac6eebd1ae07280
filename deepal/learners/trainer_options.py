"""`train.trainer`: the user's further arguments for Lightning's Trainer."""

from collections.abc import Mapping
from copy import deepcopy
from inspect import signature
from typing import Any

from deepal.config import presets
from deepal.errors import UserError, suggest

OBJECT = "object from Python"  # config.yaml has this key, and a class's name, in place of one.
_OURS = dict.fromkeys(("accelerator", "devices", "num_nodes", "strategy", "plugins"), "device(s)")
_OURS |= {"max_steps": "train.steps", "max_epochs": "train.epochs", "precision": "train.precision"}


def recorded(value: Any) -> Any:
    """The arguments as config.yaml can hold them."""
    if isinstance(value, Mapping):
        return {name: recorded(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [*map(recorded, value)]
    is_plain = value is None or isinstance(value, bool | int | float | str)
    return value if is_plain else {OBJECT: type(value).__name__}


def built(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With a new object for each `_target_`. Callbacks are copied, as they have state."""

    def made(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [made(name, part) for part in value]
        if isinstance(value, dict) and OBJECT in value:
            raise UserError(
                f"train.trainer.{name} had a {value[OBJECT]} from a Python program, which training "
                "needs. Repeat the call there."
            )
        is_call = isinstance(value, dict) and "_target_" in value
        return presets.create(f"train.trainer.{name}", value) if is_call else value

    found = {name: made(name, value) for name, value in arguments.items()}
    given = found.get("callbacks") or []
    return found | {"callbacks": deepcopy(given if isinstance(given, list) else [given])}


def require_known(arguments: Mapping[str, Any]) -> None:
    from lightning.pytorch import Trainer  # Slow to load.

    known = signature(Trainer).parameters
    for name in arguments:
        if name in _OURS:
            raise UserError(f"deepal sets train.trainer.{name} itself. Use {_OURS[name]}.")
        if name not in known:
            raise UserError(
                f'Lightning\'s Trainer has no argument "{name}". {suggest(name, known)}'
            )
