"""A `Source` holds items and no labels. `Data` adds the classes and any true labels."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol, Self
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor

from deepal.data.decoder import Decoder
from deepal.data.framing import Framing, Size
from deepal.data.groups import Groups
from deepal.errors import UserError
from deepal.records import Identity, Ids

FINGERPRINT_BYTES = 32 << 20


class NoClasses(UserError):
    """The data does not name its classes, and nor does the user."""


class StoredFile(Protocol):
    """An image's bytes, wherever they are. A `Path` is one. As text, it is a name for messages."""

    @property
    def suffix(self) -> str: ...
    def open(self, mode: Literal["rb"]) -> BinaryIO: ...
    def exists(self) -> bool: ...


class Source(ABC):
    """Items numbered from 0. A subclass needs `__len__` and `fetch`."""

    varies = False
    """Whether an item may come out differently each time, as under random transforms."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, ids: Ids) -> Tensor:
        """The items `ids`: images as [B, C, H, W], uint8 or float, or feature vectors as [B, D]."""

    def stream(self, chunks: Iterable[Ids]) -> Iterator[tuple[Ids, Tensor]]:
        """Fetch one chunk after another. A source that can work ahead does so here."""
        return ((ids, self.fetch(ids)) for ids in chunks)

    def stored(self, ids: Ids) -> list[tuple[np.ndarray, Ids]]:
        """Where feature vectors lie in memory, so that a pass need not copy them: float16 or
        float32 arrays, and the rows in each that make up `ids`. Empty if they must be fetched.
        """
        return []

    def expect(self, ids: Ids) -> None:  # noqa: B027 (most items are at hand)
        """These will be fetched soon."""

    def key(self, id: int) -> str:
        """The name that a person knows the item `id` by."""
        return str(id)

    def fingerprint(self) -> str:
        """Tells one set of items from another wherever it lies, from a bounded sample."""
        rows = self.sample(max(16, FINGERPRINT_BYTES // self.item_bytes)).cpu().contiguous()
        return digest(f"{len(self)} {self.shape}", rows.view(torch.uint8).numpy().tobytes())

    def stamp(self) -> str | None:
        """Changes whenever any item does, which lets a cache trust it. None if unknown."""
        return None

    def path(self, id: int) -> Path | None:
        """The item's image file, if it has one on this disk."""
        return file if isinstance(file := self.file(id), Path) else None

    def file(self, id: int) -> StoredFile | None:
        """The item's encoded image, wherever that lies."""
        return None

    def unreadable(self, ids: Ids) -> list[int]:
        """Those of `ids` that are damaged. `fetch` gives a blank for each."""
        return []

    def failed(self, ids: Ids) -> np.ndarray:
        """A mask of those that `fetch` has already found damaged. It reads nothing."""
        return np.zeros(len(ids), bool)

    def outdated(self, ids: Ids) -> np.ndarray:
        """A mask of those whose file was replaced, while `fetch` still gives the old one."""
        return np.zeros(len(ids), bool)

    @property
    def decoder(self) -> Decoder:
        """The decoder for `file`."""
        return Decoder()

    def contents(self, ids: Ids) -> list[str] | None:
        """A digest of each item's bytes, where items are files. Equal ones are the same image."""
        return None

    def identities(self, ids: Ids) -> list[Identity]:
        """What recognises each item later, so that its label stays with it. May be empty."""
        return []

    def take(self, positions: Ids, keys: Sequence[str] | None = None) -> "Source":
        """The items at `positions`, numbered from 0. One at −1 is missing, and must not be used.

        keys: one for each position, since this source has none for a missing item.
        """
        return Reordered(self, positions, keys)

    def with_inner_layers(self) -> "Source":
        """Ready features, with those of the inner layers after them where there are such."""
        return self

    def fit(self, side: int) -> Self:
        """The same items, at no more than `side` pixels where that saves decoding."""
        return self

    def at(self, size: Size, framing: Framing | None = None) -> Self:
        """Image files, decoded to another size or framing. Other items stay as they are."""
        return self

    def sample(self, count: int) -> Tensor:
        return self.fetch(self.sample_ids(count))

    def sample_ids(self, count: int) -> Ids:
        return spread(len(self), count)

    @cached_property
    def _first(self) -> Tensor:
        return self.sample(1)[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._first.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self._first.dtype

    @property
    def decoding(self) -> str:
        """The settings that decide which values an item's stored bytes give."""
        return f"{self.shape} {self.dtype}"

    @property
    def item_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class View(Source):
    """Another way to hold or compute the items of `base`, under the same ids and keys."""

    def __init__(self, base: Source) -> None:
        self.base = base

    def __len__(self) -> int:
        return len(self.base)

    def key(self, id: int) -> str:
        return self.base.key(id)

    def expect(self, ids: Ids) -> None:
        self.base.expect(ids)

    def contents(self, ids: Ids) -> list[str] | None:
        return self.base.contents(ids)

    def file(self, id: int) -> StoredFile | None:
        return self.base.file(id)

    def unreadable(self, ids: Ids) -> list[int]:
        return self.base.unreadable(ids)

    def failed(self, ids: Ids) -> np.ndarray:
        return self.base.failed(ids)

    def sample_ids(self, count: int) -> Ids:
        return self.base.sample_ids(count)

    def outdated(self, ids: Ids) -> np.ndarray:
        return self.base.outdated(ids)

    @property
    def decoder(self) -> Decoder:
        return self.base.decoder


class Reordered(Source):
    """What `Source.take` gives. A missing item is fetched as the last of `base`."""

    def __init__(self, base: Source, positions: Ids, keys: Sequence[str] | None = None) -> None:
        self.base, self.positions, self.keys = base, positions, keys

    def __len__(self) -> int:
        return len(self.positions)

    def fetch(self, ids: Ids) -> Tensor:
        return self.base.fetch(self.positions[ids] % len(self.base))

    def stored(self, ids: Ids) -> list[tuple[np.ndarray, Ids]]:
        return self.base.stored(self.positions[ids] % len(self.base))

    def key(self, id: int) -> str:
        return self.keys[id] if self.keys else self.base.key(int(self.positions[id]))

    def file(self, id: int) -> StoredFile | None:
        return self.base.file(self.positions[id]) if self.positions[id] >= 0 else None

    def contents(self, ids: Ids) -> list[str] | None:
        return self.base.contents(self.positions[ids])

    def identities(self, ids: Ids) -> list[Identity]:
        return self.base.identities(self.positions[ids])

    def with_inner_layers(self) -> Source:
        return Reordered(self.base.with_inner_layers(), self.positions, self.keys)

    @property
    def decoder(self) -> Decoder:
        return self.base.decoder


@dataclass(frozen=True)
class Data:
    """A pool, and what is known of it. Labels are indices into `classes`.

    train: the pool. test: items that only measure the model.
    truth: [N], read by the simulated labeler only. test_truth: read by the evaluator only.
    mirrors: whether an image flipped left to right keeps its class.
    initial_labels: the class names of items that came labelled, where the others did not.
    has_label_cells: whether the labels are cells of a table, which may be emptied to take one back.
    encoder: for ready features, the `model` settings that made them, where those are known.
    layers: for ready features with inner layers, the name and the width of each.
    groups, test_groups: which items of the pool, and of the test set, belong together.
    training: the pool's items again, as a data set gives them for training.
    first_label: the number that stood for the first class, where a file's labels were numbers.
    remarks: what the user should be told of how it was read.
    renamed: what a run has made of the names that its classes had, with None for a removal.
    With `data.multilabel`, a truth is [N, C], of 0 and 1.
    """

    train: Source
    classes: Sequence[str]
    truth: Ids | None = None
    test: Source | None = None
    test_truth: Ids | None = None
    mirrors: bool = False
    initial_labels: Mapping[int, str] = field(default_factory=dict)
    encoder: Mapping[str, Any] | None = None
    remarks: Sequence[str] = ()
    renamed: Mapping[str, str | None] = field(default_factory=dict)
    has_label_cells: bool = False
    layers: Mapping[str, int] | None = None
    groups: Groups | None = None
    test_groups: Groups | None = None
    training: Source | None = None
    first_label: int | None = None

    def __post_init__(self) -> None:
        if not len(self.train):
            raise UserError("The pool is empty. Give data with at least one item.")
        if not self.classes:
            raise NoClasses(
                "The data has no labels, so it does not name its classes.\n"
                "Name them, as in 'data.classes=[cat,dog]', or put labelled images in "
                "train/<class>/."
            )
        if len(self.classes) < 2:
            raise UserError(
                f'The data has one class only, "{self.classes[0]}". '
                "A classifier needs two or more: add items of another class, or set data.classes."
            )
        name, count = Counter(self.classes).most_common(1)[0]
        if count > 1:
            raise UserError(f'data.classes names "{name}" twice. Give each class its own name.')

    def through(self, view: Callable[[Source], Source]) -> Self:
        """The same data, with `view` of the pool and of the test set in their place."""
        return replace(self, train=view(self.train), test=self.test and view(self.test))

    def take(self, positions: Ids, keys: Sequence[str] | None = None) -> Self:
        """With the pool and its labels renumbered, as by `Source.take`."""
        given = self.initial_labels
        labelled = np.flatnonzero(np.isin(positions, [*given])).tolist()
        return replace(
            self,
            train=self.train.take(positions, keys),
            truth=None if self.truth is None else self.truth[positions],
            groups=self.groups and self.groups.take(positions),
            training=self.training and self.training.take(positions),
            initial_labels={id: given[int(positions[id])] for id in labelled},
        )

    def fingerprint(self) -> dict[str, str | None]:
        grouped = {
            "grouping of the pool": self.groups,
            "grouping of the test set": self.test_groups,
        }
        return {part: _sampled_digest(x.codes) for part, x in grouped.items() if x} | {
            "pool": self.train.fingerprint(),
            "labelling of the pool": _sampled_digest(self.truth),
            "test set": self.test.fingerprint() if self.test else None,
            "labelling of the test set": _sampled_digest(self.test_truth),
        }


def class_names(given: Iterable[object]) -> list[str]:
    """The names in `data.classes`, as text."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UserError(f"data.classes is {given!r}. Give a list, as in: 'data.classes=[cat,dog]'")
    return [normalize("NFC", str(name)) for name in given]


def require_finite(items: Tensor, ids: Ids, source: Source) -> None:
    """items: the rows `ids` of `source`."""
    if items.is_floating_point() and not (finite := items.flatten(1).isfinite().all(1)).all():
        key = source.key(int(ids[~finite.cpu().numpy()][0]))
        raise UserError(f"Item {key} holds NaN or infinity. Mend or remove it.")


def spread(total: int, count: int) -> Ids:
    """Up to `count` ids, evenly spaced, since folders and arrays are often sorted by class.

    >>> spread(10, 4).tolist()
    [0, 3, 6, 9]
    """
    return np.linspace(0, total - 1, min(total, count)).round().astype(np.int64)


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else part.encode(errors="backslashreplace"))
        hasher.update(b"\0")
    return hasher.hexdigest()[:24]


def as_number(hexadecimal: str) -> int:
    """The first 60 bits of a digest."""
    return int(hexadecimal[:15], 16)


def _sampled_digest(labels: Ids | None) -> str | None:
    if labels is None:
        return None
    return digest(labels[spread(len(labels), 100_000)].astype("<i8").tobytes())
