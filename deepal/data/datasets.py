"""Items of a torch `Dataset`, which may be tensors, arrays, images, tuples or dicts."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import tee
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset

from deepal.data.decoder import Decoder
from deepal.data.pictures import Pictures
from deepal.data.source import Source, class_names, spread
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime.seeds import seeded

INPUT_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "features", "data")
SURVEYED = 64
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
        return _stack([self.dataset[id] for id in ids.tolist()], self.pictures)

    def stream(self, chunks: Iterable[Ids]) -> Iterator[tuple[Ids, Tensor]]:
        if not self.workers:
            return super().stream(chunks)
        chunks, ahead = tee(chunks)
        loader = DataLoader(
            self.dataset,
            batch_sampler=(ids.tolist() for ids in ahead),
            num_workers=self.workers,
            collate_fn=partial(_stack, pictures=self.pictures),
        )
        return zip(chunks, loader, strict=True)

    @cached_property
    def pictures(self) -> Pictures | None:
        """How its Pillow images are decoded, if it gives such."""
        with seeded(0, torch.device("cpu")):
            if not isinstance(_input_of(self.dataset[0]), Image.Image):
                return None
            sample = spread(len(self), SURVEYED).tolist()
            return Pictures.like([_input_of(self.dataset[id]) for id in sample])

    @property
    def decoder(self) -> Decoder:
        return (self.pictures and self.pictures.decoder) or Decoder()

    def decoded_by(self, decoder: Decoder | None) -> Self:
        other = copy(self)
        if self.pictures:
            other.pictures = replace(self.pictures, decoder=decoder)
            vars(other).pop("_first", None)
        return other

    def fingerprint(self) -> str:
        with seeded(0, torch.device("cpu")):
            return super().fingerprint()

    def labels(self) -> list[Any] | None:
        """Every item's label, or None where items carry none."""
        if _label_of(self.dataset[0]) is None:
            return None
        return [_label_of(self.dataset[id]) for id in range(len(self))]


def class_list(dataset: Any) -> list[str] | None:
    """The names that a data set's class numbers stand for, where it knows them."""
    if (own := getattr(dataset, "classes", None)) is not None:
        return class_names(own)
    features = getattr(dataset, "features", None)  # As Hugging Face's data sets have.
    columns = (features.get(key) for key in LABEL_KEYS) if isinstance(features, Mapping) else ()
    if names := next(filter(None, (getattr(column, "names", None) for column in columns)), None):
        return class_names(names)
    return class_list(dataset.dataset) if isinstance(dataset, Subset) else None


def class_lists(dataset: Any) -> list[list[str] | None]:
    """One for each of the data sets that it joins."""
    return [*map(class_list, _parts(dataset))]


def _parts(dataset: Any) -> list[Any]:
    if isinstance(dataset, ConcatDataset):
        return [each for part in dataset.datasets for each in _parts(part)]
    return _parts(dataset.dataset) if isinstance(dataset, Subset) else [dataset]


def named_labels(source: DatasetSource) -> list[Any] | None:
    """Names where the data set has them, and else its labels as they are."""
    if isinstance(dataset := source.dataset, Subset) and _parts(dataset)[1:]:
        whole = named_labels(DatasetSource(dataset.dataset))
        return whole and [whole[index] for index in dataset.indices]
    if isinstance(dataset, ConcatDataset):
        parts = [named_labels(DatasetSource(part)) for part in dataset.datasets]
        return None if None in parts else [label for part in parts for label in part or ()]
    labels, names = source.labels(), class_list(dataset)
    if labels and names and all(label in range(len(names)) for label in labels):
        return [names[int(label)] for label in labels]
    return labels


def _stack(items: list[Any], pictures: Pictures | None) -> Tensor:
    found = map(_input_of, items)
    inputs = [pictures(x) if pictures and isinstance(x, Image.Image) else x for x in found]
    if len(shapes := {tuple(x.shape) for x in inputs}) > 1:
        raise UserError(
            f"The data set's items differ in shape: {sorted(shapes)[:3]}. "
            "Give it a transform that resizes them to one shape."
        )
    return torch.stack(inputs)


def _input_of(item: Any) -> Any:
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
        return item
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
