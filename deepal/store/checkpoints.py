"""Weights on disk, with notes on what they were trained for."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from deepal.data.source import digest
from deepal.models.weights import digest_of
from deepal.runtime import atomic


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


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    """safetensors checks its header, but would not notice a wrong byte in a weight."""
    names = sorted(tensors)
    return digest(*names, digest_of(tensors[name] for name in names))
