"""Items of a torch `Dataset`, which may be tensors, arrays, images, tuples or dicts."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from deepal.data.arrays import channels_first
from deepal.data.source import Source
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime.seeds import seeded

INPUT_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "features", "data")
LABEL_KEYS = ("label", "labels", "y", "target", "targets")


class DatasetSource(Source):
    """The inputs of a data set, as it gives them, loaded by `workers` processes."""

    varies = True

    def __init__(self, dataset: Any, workers: int = 0) -> None:
        indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, IterableDataset | Mapping | str) or not indexable:
            raise UserError(
                f"A {type(dataset).__name__} cannot be read by item number. Pass a tensor, an "
                "array or a Dataset with __len__ and __getitem__ (of a DataLoader, its .dataset)."
            )
        self.dataset, self.workers = dataset, workers

    def __len__(self) -> int:
        return len(self.dataset)

    def fetch(self, ids: Ids) -> Tensor:
        return _stack([self.dataset[id] for id in ids.tolist()])

    def stream(self, chunks: Iterable[Ids]) -> Iterator[tuple[Ids, Tensor]]:
        if not self.workers:
            return super().stream(chunks)
        chunks, ahead = tee(chunks)
        loader = DataLoader(
            self.dataset,
            batch_sampler=(ids.tolist() for ids in ahead),
            num_workers=self.workers,
            collate_fn=_stack,
        )
        return zip(chunks, loader, strict=True)

    def fingerprint(self) -> str:
        with seeded(0, torch.device("cpu")):
            return super().fingerprint()

    def labels(self) -> list[Any] | None:
        """Every item's label, or None where items carry none."""
        if _label_of(self.dataset[0]) is None:
            return None
        return [_label_of(self.dataset[id]) for id in range(len(self))]


def _stack(items: list[Any]) -> Tensor:
    inputs = [_input_of(item) for item in items]
    if len(shapes := {tuple(x.shape) for x in inputs}) > 1:
        raise UserError(
            f"The data set's items differ in shape: {sorted(shapes)[:3]}. "
            "Give it a transform that resizes them to one shape."
        )
    return torch.stack(inputs)


def _input_of(item: Any) -> Tensor:
    if isinstance(item, Mapping):
        arrays = (k for k, v in item.items() if getattr(v, "ndim", 0) and k not in LABEL_KEYS)
        keys = [key for key in INPUT_KEYS if key in item][:1] or list(arrays)
        if len(keys) != 1:
            raise UserError(
                f"An item has the keys {list(item)}, but the model gets one tensor. "
                'Put that under "image" or "x". For several inputs, stack them and wrap the model.'
            )
        return _input_of(item[keys[0]])
    if _is_record(item):
        return _input_of(item[0])
    if isinstance(item, Image.Image):
        return channels_first(torch.from_numpy(np.array(item))[None])[0]
    if isinstance(item, Tensor):
        return item.detach()
    try:
        return torch.from_numpy(np.array(item))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"An item's input is a {type(item).__name__}. Make the data set return tensors."
        ) from error


def _label_of(item: Any) -> Any:
    label = None
    if isinstance(item, Mapping):
        label = next((item[key] for key in LABEL_KEYS if key in item), None)
    elif _is_record(item) and len(item) > 1:
        label = item[1]
    return label.tolist() if isinstance(label, Tensor) else label


def _is_record(item: Any) -> bool:
    """(input, label, …), as opposed to a plain list of numbers."""
    return isinstance(item, tuple | list) and not isinstance(item[0], int | float)
