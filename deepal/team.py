"""Several processes on one run. Rank 0 leads: it alone runs the loop and writes.

The others wait for orders. An order is a function that every rank then calls on its own learner,
such as one round of DDP training, or a pass over its share of the pool.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

T = TypeVar("T")


class Team:
    """The processes of torch.distributed's default group."""

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        # Workers may wait for as long as people label. Gloo still sees a dead peer at once.
        self.channel: Any = dist.new_group(backend="gloo", timeout=timedelta(days=365))
        self.learner: Any = None
        self.in_step = True

    def tell(self, message: object = None) -> Any:
        """Rank 0's message, on every rank."""
        box = [message]
        dist.broadcast_object_list(box, src=0, group=self.channel)
        return box[0]

    def everyone(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """From rank 0: `function(learner, *arguments)` on all ranks, with rank 0's weights."""
        self.in_step = False  # Until all have answered, no further message would be heard.
        try:
            self.tell((function, arguments))
            results = self.obey(function, arguments)
        except RuntimeError as error:
            if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
                raise ConnectionError(
                    "A process of this run died, or cannot be reached."
                ) from error
            raise
        self.in_step = True
        return results

    def obey(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Any]:
        _share_weights(self.learner.model)
        result = function(self.learner, *arguments)
        results: list[Any] = [None] * self.size
        dist.gather_object(result, results if self.rank == 0 else None, dst=0, group=self.channel)
        return results

    def dismiss(self) -> None:
        """From rank 0: no more orders, or no more jobs."""
        if self.rank == 0 and self.in_step:
            with suppress(RuntimeError):  # A worker is already gone.
                self.tell(None)

    def share(self, count: int) -> slice:
        """This rank's part of `count` things. No part is padded, and none overlaps."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


@torch.no_grad()
def _share_weights(model: nn.Module) -> None:
    for tensor in model.state_dict().values():
        plain = tensor.contiguous()
        dist.broadcast(plain, src=0)
        tensor.copy_(plain)
