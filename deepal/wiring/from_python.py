"""What Python callers pass, turned into our own types and described for config.yaml."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from deepal.config import presets
from deepal.data import ArraySource, Data, Source, from_arrays, storage
from deepal.data.arrays import NAMES
from deepal.data.datasets import DatasetSource
from deepal.data.encoded import ImageSource
from deepal.data.from_torch import is_data_module, of_data_module, of_datasets
from deepal.data.scanners.kinds import files_in, indexed_kind
from deepal.data.source import digest
from deepal.data.training_set import TrainingSet
from deepal.errors import UserError
from deepal.models.weights import digest_of
from deepal.strategies import Strategy


def as_data(data: Any, test: Any, classes: Iterable[object] | None, augmented: Any = None) -> Data:
    is_whole = isinstance(data, Data | Mapping) or is_data_module(data)
    if augmented is not None and (is_whole or _arrays(data)):
        raise UserError("augmented= goes with a Dataset. For other data, set data.augment.")
    if is_whole and test is not None:
        raise UserError("test= goes with arrays or a Dataset. Here, put the test set in `data`.")
    if isinstance(data, Data):
        return data
    if is_data_module(data):
        return of_data_module(data, classes)
    if isinstance(data, Mapping):
        if "x_train" not in data:
            raise UserError(f"The data has no x_train. Name the arrays {', '.join(NAMES)}.")
        return from_arrays(data, classes)
    if arrays := _arrays(data):
        named = zip(NAMES, arrays, strict=False), zip(NAMES[2:], _arrays(test), strict=False)
        if test is not None and not _arrays(test):
            raise UserError("The pool is given as arrays, so give test= as (x, y) too.")
        return from_arrays(dict(named[0]) | dict(named[1]), classes)
    return of_datasets(_paired(data), _paired(test), classes, augmented)


def _paired(data: Any) -> Any:
    """(images, labels) as a data set of pairs."""
    if not (isinstance(data, tuple) and len(data) == 2 and isinstance(data[0], list)):
        return data
    if not isinstance(data[0][0] if data[0] else None, Image.Image):
        return data
    if len(data[0]) != len(data[1]):
        raise UserError(
            f"There are {len(data[0])} images and {len(data[1])} labels. Give one each."
        )
    return [*zip(*data, strict=True)]


def fitting_module(source: DatasetSource, module: nn.Module) -> DatasetSource:
    """A module that was made for four channels gets them, and no picture that is made of them."""
    first = next((x for x in module.modules() if isinstance(x, nn.Conv2d | nn.Linear)), None)
    if source.pictures is None or first is None:
        return source
    stored = source.decoded_by(None)
    with suppress(UserError):
        takes = first.in_channels if isinstance(first, nn.Conv2d) else first.in_features
        sizes = [
            x.shape[0] if isinstance(first, nn.Conv2d) else prod(x.shape) for x in (stored, source)
        ]
        if sizes[0] == takes != sizes[1]:
            return stored
    return source


def is_of_pictures(source: Source) -> bool:
    """Whether deepal decodes the items, so that their owner has not chosen their values."""
    is_pillow = isinstance(source, DatasetSource) and source.pictures
    return isinstance(source, ImageSource) or bool(is_pillow)


def as_source(dataset: Any, workers: int, module: nn.Module) -> Source:
    if isinstance(dataset, Source):
        return dataset
    if _is_array(dataset):
        return ArraySource(np.asarray(dataset) if hasattr(dataset, "iloc") else dataset)
    source = DatasetSource(dataset, workers)
    source.require_plain(
        "The data set", "Pass it without them, with only fixed ones like resizing."
    )
    return fitting_module(source, module)


def as_strategy(strategy: str | Strategy | None, **options: Any) -> Strategy:
    """Options that are None keep the preset's value."""
    options = {key: value for key, value in options.items() if value is not None}
    if not isinstance(strategy, Strategy):
        name = presets.default_name("strategy") if strategy is None else strategy
        return presets.create("strategy", presets.preset("strategy", name) | options)
    if options:
        raise UserError(f"Set {', '.join(options)} on the Strategy object itself.")
    return strategy


def describe(thing: object) -> tuple[str, dict[str, Any]]:
    """Enough of an object to notice that a resume was given another."""
    if isinstance(thing, nn.Module):
        if any(map(nn.parameter.is_lazy, thing.parameters())):
            raise UserError(
                "The model has lazy layers. Call it once on a batch, and pass it again."
            )
        fixed = digest_of(weight for weight in thing.parameters() if not weight.requires_grad)
        layers = [f"{type(layer).__name__}({layer.extra_repr()})" for layer in thing.modules()]
        shapes = [f"{name} {tuple(value.shape)}" for name, value in thing.state_dict().items()]
        found: dict[str, Any] = {"layers": digest(*layers, *shapes), "frozen_weights": fixed}
        saved = getattr(thing, "hparams", None)  # As a LightningModule keeps its arguments.
        plain = _plain_values(saved) if isinstance(saved, Mapping) else {}
        return type(thing).__name__, found | ({"hparams": plain} if plain else {})
    declared = getattr(thing, "__dataclass_fields__", ())
    values = {name: getattr(thing, name) for name in declared}
    return type(thing).__name__, _plain_values(values)


def describe_training(data: Data) -> dict[str, str]:
    """The same for a data set that trains in place of the pool's own."""
    own, pool = data.training, data.train
    if not (isinstance(own, TrainingSet) and isinstance(pool, DatasetSource)):
        return {}
    if own.dataset is pool.dataset and own.batch_size is None:
        return {}
    return {"training": digest(own.take(own.sample_ids(16)).fingerprint(), str(own.batch_size))[:8]}


def _plain_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in values.items() if type(v) in (bool, int, float, str)}


def data_preset(data: Any) -> tuple[str, dict[str, Any]] | None:
    """The `data=` choice and its settings, where `data` is a name or a path."""
    if not isinstance(data, str | os.PathLike):
        return None
    if data in presets.names("data"):
        return str(data), presets.preset("data", str(data))
    place = storage.absolute(data)
    if place.endswith(".npz") or files_in(place, ["x_train.npy"]):
        name = "arrays"
    else:
        is_folder = storage.is_url(place) or Path(place).is_dir()
        name = indexed_kind(place) or ("folder" if is_folder else "arrays")
    return name, presets.preset("data", name) | {"path": os.fspath(data)}


def _arrays(data: Any) -> tuple[Any, ...]:
    """x, (x, y) or (x, y, x_test, y_test), as a tuple. Empty for anything else."""
    if _is_array(data):
        return (data,)
    packed = isinstance(data, tuple) and 0 < len(data) <= 4
    return data if packed and _is_array(data[0]) else ()


def _is_array(data: Any) -> bool:
    """A data frame counts."""
    return isinstance(data, np.ndarray | Tensor) or hasattr(data, "iloc")
