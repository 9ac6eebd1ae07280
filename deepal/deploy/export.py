"""A run's model as a `torch.export` program or in ONNX, either of which needs nothing of deepal."""

import inspect
import json
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.export import Dim

from deepal.data import decoder, framing
from deepal.data.images import least_side
from deepal.data.source import digest
from deepal.data.tensor_framing import framed
from deepal.deploy.onnx import require_exporter, save_onnx
from deepal.deploy.pt2 import save_pt2
from deepal.deploy.trained import Trained
from deepal.models.prepare import prepares_itself
from deepal.records import Purpose
from deepal.runtime import atomic
from deepal.store import RunFolder
from deepal.store.figures import checksum_of
from deepal.store.tables import require_replaceable, write_csv

FORMATS = ("pt2", "onnx")
OUTPUTS = ("probabilities", "label")
MODELS = ("model.pt2", "model.onnx", "model.onnx.data")
FILES = (*MODELS, "labels.csv", "predict.py")


class _Served(nn.Module):
    """Items to class probabilities, and to the number of each label.

    Images of any size are cut and scaled as in training.
    """

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.model, self.framing, self.example = trained.model, trained.framing, trained.example
        self.network = trained.network(self.model, trained.example)
        self.confidence, self.is_ours = self.network.confidence, prepares_itself(self.model)
        self.resizes = self.example.ndim == 4 and (self.is_ours or self.example.shape[1] in (1, 3))

    def forward(self, items: Tensor) -> Any:
        if self.resizes:
            items = framed(items, self.framing, (self.example.shape[3], self.example.shape[2]))
            if self.example.dtype == torch.uint8:  # As Pillow would have left them.
                items = items.round().clamp(0.0, 255.0)
                items = items if self.is_ours else items.byte()
        logits, probabilities = self.network.logits_and_probabilities(items, traced=True)
        return probabilities if self.network.multilabel else (probabilities, logits.argmax(1))


class _OneOutput(_Served):
    """A `torch.export` program returns the probabilities alone. Once its buffer `marks_label` is
    set to one, that is added to the probability of each item's label.
    """

    marks_label: Tensor

    def __init__(self, trained: Trained) -> None:
        super().__init__(trained)
        self.register_buffer("marks_label", torch.zeros(()))

    def forward(self, items: Tensor) -> Tensor:
        if self.network.multilabel:
            return super().forward(items)
        probabilities, labels = super().forward(items)
        marks = torch.zeros_like(probabilities).scatter(1, labels[:, None], 1.0)
        return probabilities + self.marks_label * marks


def export(run: RunFolder, trained: Trained, out: Path, format: str) -> Path:
    """Write the model, model.json, labels.csv and, for images, predict.py."""
    is_ours = (out / "model.json").exists()
    require_replaceable(out, FILES, lambda _: is_ours)
    if format == "onnx":
        require_exporter()
    served = (_Served if format == "onnx" else _OneOutput)(trained).eval()
    example = trained.example
    for weight in served.parameters():  # Saving expects plain strides, not channels-last.
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    resizes = served.resizes
    # Sizes that are all different, or the tracer would take two of them to be one.
    sample = example.new_zeros(3, *((example.shape[1], 37, 53) if resizes else example.shape[1:]))
    free = dict.fromkeys((0, 2, 3) if resizes else (0,), Dim.AUTO)
    about = _description(run, trained, format)
    out.mkdir(parents=True, exist_ok=True)
    file, weights = out / f"model.{format}", f'"{_weights_of(run)}"'
    is_stale = is_ours and weights not in (out / "model.json").read_text("utf-8", "replace")
    # Saved under its final name, by which a large ONNX model refers to its file of weights.
    with atomic.replacing(file) as scratch, TemporaryDirectory(prefix=".", dir=out) as staging:
        staged = Path(staging, file.name)
        if format == "onnx":
            save_onnx(served, sample, free, staged, OUTPUTS[: 2 - trained.multilabel])
        else:
            save_pt2(served, sample, free, staged, about)
        staged.replace(scratch)
        atomic.write_text(out / "model.json", about + "\n")
        for earlier in (name for name in MODELS if is_stale or name.startswith(file.name)):
            (out / earlier).unlink(missing_ok=True)
        for companion in Path(staging).iterdir():
            with atomic.replacing(out / companion.name) as its_scratch:
                companion.replace(its_scratch)
    rows = (
        (id, run.key(id), label, purpose)
        for purpose in get_args(Purpose)
        for id, label in run.labels_for(purpose).items()
    )
    write_csv(out / "labels.csv", ("id", "key", "label", "purpose"), sorted(rows))
    if example.ndim == 4 and example.dtype == torch.uint8 and example.shape[1] in (1, 3):
        atomic.write_text(out / "predict.py", _script())
    return file


def _description(run: RunFolder, trained: Trained, format: str) -> str:
    example = trained.example
    about = {
        "classes": trained.classes,
        "input": {"shape": list(example.shape[1:]), "dtype": str(example.dtype).split(".")[1]},
        "output": "probabilities",
        "multilabel": trained.multilabel,
        "format": format,
        "weights": _weights_of(run),
        "decoder": asdict(trained.decoder),
        "framing": asdict(trained.framing),
        "least_side": least_side(example.shape[2:] or (0,), trained.framing),
    }
    return json.dumps(about, indent=2)


def _weights_of(run: RunFolder) -> str:
    return digest(str(checksum_of(run.weights_file())), *run.classes)


def _script() -> str:
    """With the source of what it imports of ours, so that the two cannot differ."""
    script = Path(__file__).with_name("exported_predict.py").read_text(encoding="utf-8")
    for module, name in ((decoder, "Decoder"), (framing, "Framing")):
        _, _, body = inspect.getsource(module).partition('"""\n\n')
        script = script.replace(f"from {module.__name__} import {name}\n", f"{body}\n\n")
    return script
