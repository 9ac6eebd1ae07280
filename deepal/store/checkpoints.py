"""Weights on disk, with notes on what they were trained for."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from deepal.data.source import digest
from deepal.models.weights import digest_of
from deepal.runtime import atomic

TUNED = "fine-tuned/"


def save_weights(path: Path, state: Mapping[str, Tensor], **notes: str) -> None:
    # Copies, since safetensors refuses tensors that share memory or are channels-last.
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}
    with atomic.replacing(path) as scratch:
        scratch.write_bytes(save(tensors, metadata=notes | {"checksum": _checksum(tensors)}))


def load_weights(path: Path | None) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the notes. Both are empty for a file that is missing or damaged."""
    try:
        with safe_open(path or "", framework="pt") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
            notes = file.metadata() or {}
    except (OSError, SafetensorError):
        return {}, {}
    return (tensors, notes) if notes.get("checksum") == _checksum(tensors) else ({}, {})


def split_tuned(weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Those of the last round, and any of the whole model that was fine-tuned after it."""
    own = {name: value for name, value in weights.items() if not name.startswith(TUNED)}
    return own, {name.removeprefix(TUNED): v for name, v in weights.items() if name not in own}


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    """safetensors checks its header, but would not notice a wrong byte in a weight."""
    names = sorted(tensors)
    return digest(*names, digest_of(tensors[name] for name in names))
