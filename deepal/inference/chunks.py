"""A pass over many items, in chunks whose size adapts to memory."""

import logging
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from deepal.data import Source
from deepal.data.transfer import stream_to
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime import progress
from deepal.runtime.devices import free_bytes, is_out_of_memory

log = logging.getLogger(__name__)
T = TypeVar("T")

# The largest activation. On a CPU, smaller chunks pay for reading the weights more often, and
# larger ones for memory that the allocator hands back to the system each time.
CPU_BYTES = 16 << 20
GPU_BYTES = 512 << 20


class IdList(Protocol):
    """An array of ids, or something that makes each slice of one on demand."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Ids: ...


class OnDevice(Protocol):
    @property
    def device(self) -> torch.device: ...


class IdSlice:
    """A slice of an `IdList`, whose ids are not built until they are asked for."""

    def __init__(self, ids: IdList, rows: slice) -> None:
        self.ids, self.rows = ids, range(len(ids))[rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Ids:
        return self.ids[self.rows[rows].start : self.rows[rows].stop]


class Chunker:
    """Cuts passes into chunks of `size` items, or of a size that suits the device.

    After an out-of-memory error the size halves, for this pass and all later ones.
    """

    def __init__(self, network: OnDevice, size: int | None = None) -> None:
        self.device, self.size = network.device, size
        self.largest_size = 1 << 22

    def map(
        self,
        function: Callable[[Tensor], T],
        source: Source,
        ids: IdList,
        item_bytes: int,
        title: str | None = None,
    ) -> Iterator[tuple[Ids, T]]:
        """Yield each chunk's ids, and `function` of its items on the device."""
        done = 0
        with progress.bar(title, len(ids)) as advance:
            while done < len(ids):
                size = min(
                    self.size or self._default_size(item_bytes), self.largest_size, len(ids) - done
                )
                chunks = (ids[start : start + size] for start in range(done, len(ids), size))
                try:
                    for chunk, items in stream_to(self.device, source.stream(chunks)):
                        with torch.no_grad():
                            result = function(items)
                        yield chunk, result
                        done += len(chunk)
                        advance(len(chunk))
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    self._halve(size, error)

    def _default_size(self, item_bytes: int) -> int:
        if self.device.type == "cuda":
            # Free memory varies, and another size of chunk may round differently.
            exact = torch.are_deterministic_algorithms_enabled()
            room = GPU_BYTES if exact else min(GPU_BYTES, free_bytes(self.device) // 16)
            return max(1, room // item_bytes)
        return min(max(CPU_BYTES // item_bytes, 8), 1 << 14)

    def _halve(self, size: int, error: BaseException) -> None:
        if size == 1:
            raise UserError(
                f"Even one item at a time runs out of memory on {self.device}. "
                "Free some memory, or use a smaller model or data.size."
            ) from error
        self.largest_size = size // 2
        log.warning(
            "Out of memory with %d items at a time. Going on with %d.", size, self.largest_size
        )
