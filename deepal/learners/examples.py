"""Labelled items, and the minibatches drawn from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import tee

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from deepal.data import Source
from deepal.data.source import digest, require_finite
from deepal.data.transfer import load, send
from deepal.records import Ids
from deepal.runtime.devices import free_bytes

HOST_BYTES = 1 << 30

# Items, labels, and any importance, which has a mean of 1 over all the examples.
Batch = tuple[Tensor, Tensor, Tensor | None]


@dataclass(frozen=True)
class Examples:
    """ids: [n]. labels: the task's targets. importance: [n], if the labels count unequally."""

    ids: Ids
    labels: Ids
    importance: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def targets(self) -> np.ndarray:
        """As torch's losses take them."""
        return self.labels.astype(np.float32) if self.labels.ndim > 1 else self.labels

    def take(self, mask: np.ndarray) -> "Examples":
        importance = None if self.importance is None else self.importance[mask]
        return Examples(self.ids[mask], self.labels[mask], importance)

    def digest(self) -> str:
        return digest(self.ids.tobytes(), self.labels.tobytes())

    def batches(
        self, source: Source, size: int, device: torch.device, rng: Generator
    ) -> Iterator[Batch]:
        """Without end. Items that fit are fetched once and stay on the device."""
        room = free_bytes(device) // 4 if device.type == "cuda" else HOST_BYTES
        keep = not source.varies and len(self) * source.item_bytes < room
        kept = load(source, self.ids, device) if keep else None
        if kept is not None:
            require_finite(kept, self.ids, source)
        labels = send(self.targets, device)
        importance = None
        if self.importance is not None:
            importance = send((self.importance / self.importance.mean()).astype(np.float32), device)
        order, fetched = shuffled(len(self), size, rng), None
        if source.varies:  # Its workers draw ahead, so the order gets a generator of its own.
            order, ahead = tee(shuffled(len(self), size, rng.spawn(1)[0]))
            fetched = source.stream(self.ids[rows] for rows in ahead)
        for rows in order:
            index = send(rows, device)
            if kept is not None:
                items = kept[index]
            else:
                items = (next(fetched)[1] if fetched else source.fetch(self.ids[rows])).to(device)
            yield items, labels[index], None if importance is None else importance[index]

    def in_order(
        self, source: Source, size: int, device: torch.device
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each item and its label once."""
        for rows in (slice(start, start + size) for start in range(0, len(self), size)):
            yield source.fetch(self.ids[rows]).to(device), send(self.targets[rows], device)


def is_digest_of_labels(found: str | None) -> bool:
    """Whether `found`, which begins with an `Examples.digest`, covers at least one label."""
    nothing = np.empty(0, np.int64)
    return found is not None and not found.startswith(Examples(nothing, nothing).digest())


def shuffled(count: int, size: int, rng: Generator) -> Iterator[Ids]:
    """Batches of positions. One epoch runs on into the next, so no batch is short."""
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, rng.permutation(count)])
        yield waiting[:size]
        waiting = waiting[size:]
