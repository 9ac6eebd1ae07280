"""A data set as it trains: with its random transforms, and with the labels that were bought."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate

from deepal.data.datasets import (
    LABEL_KEYS,
    DatasetSource,
    PillowDecoder,
    input_key,
    is_tuple_item,
    label_of,
)
from deepal.errors import UserError
from deepal.records import Ids


class TrainingSet(DatasetSource):
    """batch_size: that of the user's own loader, where the data came with one."""

    batch_size: int | None = None

    def labelled(self, batches: Iterable[tuple[Ids, np.ndarray]]) -> Iterator[Any]:
        """Each batch of ids and their labels, in the form of the data set's items."""
        return self._load(partial(_collated, self.collate, self.pictures), batches)

    def require_usable(self, has_own_step: bool) -> None:
        """Refuse items that would train on other labels than the bought ones."""
        item = self.dataset[0]
        if has_own_step and isinstance(item, Mapping) and not item.keys() & {*LABEL_KEYS}:
            for key in (x for x in item if re.search("label|class|categ|target|cls", str(x))):
                raise UserError(f'"{key}" may be a stored label. Call it "label", or leave it out.')
        if self.collate and not has_own_step:
            items = [_with_label(item, np.array(number)) for number in (0, 1, 1, 1)]
            if label_of(self.collate(items)) not in ([0, 1, 1, 1], [[0], [1], [1], [1]]):
                raise UserError(
                    "The training loader's collate_fn changes the labels, as MixUp does. That "
                    "needs a module with its own training_step."
                )


def with_input(item: Any, change: Callable[[Any], Any]) -> Any:
    """An item or a batch of the same form, whose input has gone through `change`."""
    if isinstance(item, Mapping):
        return {**item, (key := input_key(item)): change(item[key])}
    return _like(item, [change(item[0]), *item[1:]]) if is_tuple_item(item) else change(item)


def _collated(
    collate: Callable[[list[Any]], Any] | None,
    pictures: PillowDecoder | None,
    items: list[Any],
    labels: np.ndarray,
) -> Any:
    def decoded(x: Any) -> Any:
        return pictures(x) if pictures and isinstance(x, Image.Image) else x

    pairs = zip(items, labels, strict=True)
    labelled = [_with_label(with_input(item, decoded), label) for item, label in pairs]
    return (collate or default_collate)(labelled)


def _with_label(item: Any, label: np.ndarray) -> Any:
    if isinstance(item, Mapping):
        keys = [key for key in LABEL_KEYS if key in item] or ["label"]
        return {**item, **{key: _stored_as(item.get(key), label) for key in keys}}
    if not is_tuple_item(item) or len(item) == 1:
        return item[0] if is_tuple_item(item) else item, _stored_as(None, label)
    return _like(item, [item[0], _stored_as(item[1], label), *item[2:]])


def _stored_as(stored: Any, label: np.ndarray) -> Any:
    """An array keeps its type and its shape, as the module's loss expects them."""
    if isinstance(stored, Tensor) and stored.numel() == label.size and not label.ndim:
        return torch.full_like(stored, label.item())
    if isinstance(stored, np.ndarray) and stored.size == 1 and not label.ndim:
        return np.full_like(stored, label)
    return torch.tensor(label) if label.ndim else label.item()


def _like(item: Any, parts: list[Any]) -> Any:
    return item._make(parts) if hasattr(item, "_make") else type(item)(parts)
