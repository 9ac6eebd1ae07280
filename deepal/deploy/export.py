"""A run's model as a `torch.export` program, which needs torch and nothing of deepal."""

import inspect
import json
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor, nn
from torch.export import Dim

from deepal.data import decoder
from deepal.data.images import least_side
from deepal.deploy.trained import Trained, load_trained
from deepal.errors import UserError
from deepal.inference.task import task_for
from deepal.records import Purpose
from deepal.runtime import atomic
from deepal.store import RunFolder
from deepal.store.tables import write_csv

FILES = ("model.pt2", "labels.csv", "predict.py")


class _Served(nn.Module):
    """Items to class probabilities. Images of any size are cut and scaled as in training."""

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.model, self.framing = trained.model, trained.framing
        self.shape, self.task = trained.example.shape, task_for(trained.multilabel)

    def forward(self, items: Tensor) -> Tensor:
        if len(self.shape) == 4:
            items = self.framing.of_tensor(items, (self.shape[3], self.shape[2]))
        return self.task.probabilities(self.model(items))


def export(root: Path, out: Path) -> None:
    """Write model.pt2, model.json, labels.csv and, for images, predict.py."""
    run, trained = RunFolder(root), load_trained(root)
    if out.is_file() or (
        not (out / "model.json").exists() and any((out / n).exists() for n in FILES)
    ):
        raise UserError(
            f"{out} holds files that an export would overwrite. Set --out to a new folder."
        )
    example, images = trained.example, trained.example.ndim == 4
    served = _Served(trained)
    for weight in served.parameters():  # Saving expects plain strides, not channels-last.
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    # Sizes that are all different, or the tracer would take two of them to be one.
    sample = example.new_zeros(3, example.shape[1], *((37, 53) if images else ()))
    free = {0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO} if images else {0: Dim.AUTO}
    program = torch.export.export(served, (sample,), dynamic_shapes=(free,))
    description = json.dumps(
        {
            "classes": trained.classes,
            "input": {"shape": list(example.shape[1:]), "dtype": str(example.dtype).split(".")[1]},
            "output": "probabilities",
            "multilabel": trained.multilabel,
            "decoder": asdict(trained.decoder),
            "least_side": least_side(example.shape[2:] or (0,), trained.framing),
        },
        indent=2,
    )
    out.mkdir(parents=True, exist_ok=True)
    atomic.write_text(out / "model.json", description + "\n")
    with atomic.replacing(out / "model.pt2") as scratch:
        torch.export.save(program, scratch, extra_files={"model.json": description})
    rows = (
        (id, run.key(id), label, purpose)
        for purpose in get_args(Purpose)
        for id, label in run.labels_for(purpose).items()
    )
    write_csv(out / "labels.csv", ("id", "key", "label", "purpose"), sorted(rows))
    if images and example.dtype == torch.uint8:
        atomic.write_text(out / "predict.py", _script())


def _script() -> str:
    """With the decoder's source in place of its import, so that the two cannot differ."""
    script = Path(__file__).with_name("exported_predict.py").read_text(encoding="utf-8")
    _, _, body = inspect.getsource(decoder).partition('"""\n\n')
    return script.replace("from deepal.data.decoder import Decoder\n", body)
