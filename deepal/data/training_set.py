"""A data set as it trains: with its random transforms, and with the labels that were bought."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Subset, default_collate

from deepal.data.datasets import LABEL_KEYS, DatasetSource, PillowDecoder, input_key, is_tuple_item
from deepal.records import Ids


class TrainingSet(DatasetSource):
    """collate, batch_size: those of the user's own loader, where the data came with one."""

    collate: Callable[[list[Any]], Any] = staticmethod(default_collate)
    batch_size: int | None = None

    def take(self, positions: Ids, keys: Sequence[str] | None = None) -> Self:
        other = copy(self)
        other.dataset = Subset(self.dataset, positions.tolist())
        return other

    def labelled(self, batches: Iterable[tuple[Ids, np.ndarray]]) -> Iterator[Any]:
        """Each batch of ids and their labels, in the form of the data set's items."""
        return self._load(partial(_collated, self.collate, self.pictures), batches)


def with_input(item: Any, change: Callable[[Any], Any]) -> Any:
    """An item or a batch of the same form, whose input has gone through `change`."""
    if isinstance(item, Mapping):
        return {**item, (key := input_key(item)): change(item[key])}
    return _like(item, [change(item[0]), *item[1:]]) if is_tuple_item(item) else change(item)


def _collated(
    collate: Callable[[list[Any]], Any],
    pictures: PillowDecoder | None,
    items: list[Any],
    labels: np.ndarray,
) -> Any:
    def decoded(x: Any) -> Any:
        return pictures(x) if pictures and isinstance(x, Image.Image) else x

    pairs = zip(items, labels, strict=True)
    return collate([_with_label(with_input(item, decoded), label) for item, label in pairs])


def _with_label(item: Any, label: np.ndarray) -> Any:
    if isinstance(item, Mapping):
        keys = [key for key in LABEL_KEYS if key in item] or ["label"]
        return {**item, **{key: _stored_as(item.get(key), label) for key in keys}}
    if not is_tuple_item(item) or len(item) == 1:
        return item[0] if is_tuple_item(item) else item, _stored_as(None, label)
    return _like(item, [item[0], _stored_as(item[1], label), *item[2:]])


def _stored_as(stored: Any, label: np.ndarray) -> Any:
    """A tensor keeps its type and its shape, as the module's loss expects them."""
    if isinstance(stored, Tensor) and stored.numel() == label.size and not label.ndim:
        return torch.full_like(stored, label.item())
    return torch.tensor(label) if label.ndim else label.item()


def _like(item: Any, parts: list[Any]) -> Any:
    return item._make(parts) if hasattr(item, "_make") else type(item)(parts)
