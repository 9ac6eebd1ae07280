"""Weights on disk, with notes on what they were trained for."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from deepal.data.source import digest
from deepal.models.confidence import Confidence
from deepal.models.weights import digest_of
from deepal.runtime import atomic

TUNED = "fine-tuned/"
# Notes that hold a `Confidence`, so that the tensors stay those of the model's own state dict.
CONFIDENCE, TUNED_CONFIDENCE = "confidence", TUNED + "confidence"


def save_weights(path: Path, state: Mapping[str, Tensor], **notes: str) -> None:
    tensors = _copies(state)
    with atomic.replacing(path) as scratch:
        scratch.write_bytes(save(tensors, metadata=notes | {"checksum": _checksum(tensors, notes)}))


def load_weights(path: Path | None) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the notes. Both are empty for a file that is missing or damaged."""
    try:
        with safe_open(path or "", framework="pt") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
            notes = file.metadata() or {}
    except (OSError, SafetensorError):
        return {}, {}
    return (tensors, notes) if notes.get("checksum") == _checksum(tensors, notes) else ({}, {})


def split_tuned(weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Those of the last round, and any of the whole model that was fine-tuned after it."""
    own = {name: value for name, value in weights.items() if not name.startswith(TUNED)}
    return own, {name.removeprefix(TUNED): v for name, v in weights.items() if name not in own}


def as_note(confidence: Confidence) -> str:
    return b64encode(save(_copies(confidence.tensors()))).decode()


def confidence_in(notes: Mapping[str, str], name: str) -> Confidence:
    """Weights that were saved without one give their plain probabilities."""
    return Confidence.of_tensors(load(b64decode(notes[name])) if name in notes else {})


def _copies(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory or are channels-last."""
    return {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}


def _checksum(tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> str:
    """safetensors checks its header, but would not notice a wrong byte in a weight."""
    names, packed = (
        sorted(tensors),
        (notes[x] for x in (CONFIDENCE, TUNED_CONFIDENCE) if x in notes),
    )
    return digest(*names, digest_of(tensors[name] for name in names), *packed)
