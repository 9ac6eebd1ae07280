"""Getting items to the device: kept there if they fit, and streamed behind the compute if not."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from deepal.data.source import Source, View
from deepal.records import Ids
from deepal.runtime.devices import free_bytes

COPY_BYTES = 64 << 20


class DeviceResident(View):
    """Items that stay on the device, in their own dtype, from the first time they are fetched.

    So a command reads and uploads only the items that it uses, and each of them once.
    """

    def __init__(self, base: Source, device: torch.device) -> None:
        super().__init__(base)
        self.device, self.uploaded = device, np.zeros(len(base), bool)

    @cached_property
    def rows(self) -> Tensor:
        return torch.empty(len(self), *self.shape, dtype=self.dtype, device=self.device)

    def fetch(self, ids: Ids) -> Tensor:
        ids = np.asarray(ids)
        if len(new := np.unique(ids[~self.uploaded[ids]])):
            self.rows[send(new, self.device)] = load(self.base, new, self.device)
            self.uploaded[new] = True
        return self.rows[send(ids, self.device)]

    def sample(self, count: int) -> Tensor:
        """A look at a few items sets no memory aside for them all."""
        return self.base.sample(count).to(self.device)


def keep_on(device: torch.device, source: Source) -> Source:
    """`source`, kept on a GPU where it takes under a quarter of the free memory."""
    if (
        device.type == "cuda"
        and not source.varies
        and len(source) * source.item_bytes < free_bytes(device) // 4
    ):
        return DeviceResident(source, device)
    return source


def load(source: Source, ids: Ids, device: torch.device) -> Tensor:
    """The items `ids` on the device, with no second copy of them all on the way."""
    rows = torch.empty(len(ids), *source.shape, dtype=source.dtype, device=device)
    step = max(1, COPY_BYTES // source.item_bytes)
    for start in range(0, len(ids), step):
        rows[start : start + step] = source.fetch(ids[start : start + step])
    return rows


def send(values: np.ndarray, device: torch.device) -> Tensor:
    """A small array on the device, without waiting for the work that is queued there."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def stream_to(
    device: torch.device, chunks: Iterable[tuple[Ids, Tensor]]
) -> Iterator[tuple[Ids, Tensor]]:
    """Yield each chunk on the device. It is valid until the next one is asked for."""
    if device.type != "cuda":
        yield from ((ids, items.to(device)) for ids, items in chunks)
        return
    copier = torch.cuda.Stream(device)
    for (ids, items), buffer in zip(chunks, cycle([_Buffer(copier), _Buffer(copier)])):
        if items.is_cuda:
            yield ids, items.to(device)
        else:
            yield ids, buffer.upload(items)
            buffer.release()


class _Buffer:
    """Half of a double buffer: it fills and uploads while the GPU computes on the other half.

    The host never waits for the chunk in hand. It waits only for this half's last upload,
    two chunks back, and so only when it has run that far ahead of the GPU.
    """

    def __init__(self, copier: torch.cuda.Stream) -> None:
        self.copier, self.compute = copier, torch.cuda.current_stream(copier.device)
        self.uploaded, self.used = torch.cuda.Event(), torch.cuda.Event()
        self.pinned = self.on_device = torch.empty(0)

    def upload(self, items: Tensor) -> Tensor:
        count = len(items)
        if len(self.pinned) < count:
            self.pinned = torch.empty_like(items, pin_memory=True)
            self.on_device = torch.empty_like(self.pinned, device=self.copier.device)
            self.on_device.record_stream(self.copier)
            self.release()  # Queued work may still be reading this memory under its old name.
        self.uploaded.synchronize()
        self.pinned[:count] = items
        with torch.cuda.stream(self.copier):
            self.copier.wait_event(self.used)
            self.on_device[:count].copy_(self.pinned[:count], non_blocking=True)
            self.uploaded.record(self.copier)
        self.compute.wait_event(self.uploaded)
        return self.on_device[:count]

    def release(self) -> None:
        self.used.record(self.compute)
