"""A teacher to label with: the model of an earlier run, or a module from Python."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal.data import ArraySource, Data, Source, images
from deepal.data.framing import CENTRE
from deepal.data.source import View
from deepal.data.tensor_framing import framed
from deepal.deploy.trained import Trained, load_trained
from deepal.errors import UserError
from deepal.labelers.automatic import Teacher
from deepal.models.layer_mix import takes_inner_layers
from deepal.models.network import laid_out_for
from deepal.records import Ids
from deepal.store import RunFolder


def load_teacher(path: str | None, data: Data, device: torch.device) -> Teacher:
    if path is None:
        raise UserError("labeler=teacher needs labeler.path: the run folder of a trained model.")
    root = Path(str(path)).expanduser()
    trained, run = load_trained(root), RunFolder(root)
    if run.class_list.changes and trained.classes != run.classes:
        raise UserError(
            f"The classes of {root} have changed since it trained. Repeat its command first."
        )
    if unknown := sorted(set(trained.classes) - {*data.classes, *data.renamed}):
        raise UserError(
            f'The teacher has the class "{unknown[0]}", which this data lacks. '
            "Name all of its classes in data.classes."
        )
    wanted, given = trained.example.shape[1:], _with_layers_for(trained.model, data.train).shape
    resize = len(wanted) == len(given) == 3 and wanted[0] == given[0]
    dtypes_agree = (trained.example.dtype == torch.uint8) == (data.train.dtype == torch.uint8)
    if not (resize or wanted == given) or not dtypes_agree:
        raise UserError(
            f"The teacher takes {trained.example.dtype} items of shape {tuple(wanted)}, but this "
            f"data has {data.train.dtype} of shape {given}. Use a teacher that was trained on such."
        )

    def resized(items: Tensor) -> Tensor:
        if items.shape[1:] == wanted:
            return items
        if trained.framing != CENTRE:
            return framed(items, trained.framing, (wanted[2], wanted[1]))
        return functional.interpolate(items.float(), wanted[1:], mode="bilinear", antialias=True)

    def view(source: Source) -> Source:
        return _Reframed(_Mapped(_with_layers_for(trained.model, source), resized), trained)

    names, original = trained.classes, {*data.classes} - {*data.renamed.values()} | {*data.renamed}
    if original.issuperset(names):  # It knows the classes as the data names them.
        names = [data.renamed.get(name) or name for name in names]
    return Teacher(trained.model.to(device), view, names, trained.multilabel, trained.gives_bytes)


def as_teacher(model: nn.Module, data: Data, multilabel: bool, gives_bytes: bool) -> Teacher:
    """Wrap a module as a teacher. It gets items in the layout that training would give it."""
    wanted = laid_out_for(model, data.train)

    def laid_out(items: Tensor) -> Tensor:
        if isinstance(wanted, ArraySource) and wanted.shape != data.train.shape:
            return items.squeeze(1) if len(wanted.shape) == 2 else items.permute(0, 2, 3, 1)
        return items

    def view(source: Source) -> Source:
        return _Mapped(_with_layers_for(model, source), laid_out)

    return Teacher(model, view, list(data.classes), multilabel, gives_bytes)


def _with_layers_for(model: Any, source: Source) -> Source:
    if not takes_inner_layers(model):
        return source
    if (whole := source.with_inner_layers()).shape != (sum(model.trunk.widths),):
        raise UserError(
            "The teacher takes the inner layers too, which only the rows of `deepal embed` have, "
            "and no synthetic ones. Train it with model.layers=last."
        )
    return whole


@dataclass
class _Mapped(View):
    base: Source
    change: Callable[[Tensor], Tensor]

    def fetch(self, ids: Ids) -> Tensor:
        return self.change(self.base.fetch(ids))


@dataclass
class _Reframed(View):
    """Decodes the files again, if the teacher crops or scales them differently from the pool."""

    base: Source
    teacher: Trained

    def fetch(self, ids: Ids) -> Tensor:
        if len(self.base.shape) == 1:  # Features, which may know their images.
            return self.base.fetch(ids)
        files, framing = [self.base.file(id) for id in ids.tolist()], self.teacher.framing
        if not all(files) or (framing == CENTRE and self.teacher.decoder == self.base.decoder):
            return self.base.fetch(ids)
        _, _, height, width = self.teacher.example.shape
        pixels = np.zeros((len(ids), height, width, 3), np.uint8)
        self.base.expect(ids)
        for row, file in enumerate(filter(None, files)):
            with suppress(images.Damaged):  # The pool reports damaged files.
                pixels[row] = images.decode(file, (width, height), framing, self.teacher.decoder)
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)
