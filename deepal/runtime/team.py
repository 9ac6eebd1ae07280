"""Several processes on one run. Rank 0 leads: it alone runs the loop and writes.

The others wait for orders. An order is a function that every rank then calls on its own learner,
such as one round of DDP training, or a pass over its share of the pool.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from deepal.errors import UserError

log = logging.getLogger(__name__)
T = TypeVar("T")

GLOO, NCCL = "gloo", "cpu:gloo,cuda:nccl"
GRACE_S = 20


class JobEnded(Exception):
    """Rank 0 has ended the job."""


class Team:
    """The processes that meet at `store`. They form torch.distributed's default group.

    in_step: every rank is ready to receive rank 0's next message.
    """

    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self.store, self.rank, self.size = store, rank, size
        self.learner: Any = None
        self.in_step = True
        self.groups = 0
        self._init_group(GLOO)  # Only a job says whether it is for GPUs.

    def use(self, backend: str) -> None:
        """On all ranks: DDP takes the default group, so another back end means a new one."""
        if backend == self.backend:
            return
        # No rank may destroy the group while another still reads from it.
        self.store.set(f"done/{self.groups}/{self.rank}", "")
        self.store.wait([f"done/{self.groups}/{rank}" for rank in range(self.size)])
        dist.destroy_process_group()
        self._init_group(backend)

    def _init_group(self, backend: str) -> None:
        self.backend, self.groups = backend, self.groups + 1
        store = dist.PrefixStore(f"group/{self.groups}", self.store)
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size)
        # Workers may wait for as long as people label. Gloo still sees a dead peer at once.
        self.channel: Any = dist.new_group(backend=GLOO, timeout=timedelta(days=365))

    def tell(self, message: object = None) -> Any:
        """On all ranks: broadcast rank 0's message."""
        box = [message]
        with self._communicating():
            dist.broadcast_object_list(box, src=0, group=self.channel)
        return box[0]

    def exchange(self, own: T) -> list[T]:
        """On all ranks: gather each rank's value."""
        found: list[Any] = [None] * self.size
        with self._communicating():
            dist.all_gather_object(found, own, group=self.channel)
        return found

    def meet(self) -> None:
        """On all ranks, while a job is set up: wait until every one has come here."""
        if not self.tell(True):
            raise JobEnded
        self.exchange(None)

    @contextmanager
    def working_on(self, job: object) -> Iterator[None]:
        """From rank 0: the others build their own data and model from `job`, and await orders."""
        if not self.in_step:
            raise UserError("An earlier job lost its processes. Run the same command again.")
        self.tell(job)
        try:
            yield
        finally:
            self.dismiss()

    def everyone(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """From rank 0: `function(learner, *arguments)` on all ranks, with rank 0's weights."""
        with self._communicating():
            self.tell((function, arguments))
            return self.obey(function, arguments)

    @contextmanager
    def _communicating(self) -> Iterator[None]:
        """Mark the team as out of step while an exchange is under way, and for good if it fails."""
        before, self.in_step = self.in_step, False
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
                raise ConnectionError(
                    "A process of this run died, or cannot be reached."
                ) from error
            raise
        self.in_step = before

    def obey(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Any]:
        _share_weights(self.learner.model)
        result = function(self.learner, *arguments)
        results: list[Any] = [None] * self.size
        dist.gather_object(result, results if self.rank == 0 else None, dst=0, group=self.channel)
        return results

    def dismiss(self) -> None:
        """From rank 0: no more orders, or no more jobs."""
        if isinstance(sys.exception(), KeyboardInterrupt):
            self.in_step = False  # A worker that is embedding would not listen until it is done.
        if self.rank == 0 and self.in_step:
            with suppress(ConnectionError):  # A worker is already gone.
                self.tell(None)

    def leave(self) -> None:
        """On all ranks. NCCL's orderly end waits for every rank, so one out of step aborts."""

        def close() -> None:
            self.dismiss()
            if dist.group.WORLD is not None:
                if not self.in_step and self.backend == NCCL:
                    dist.group.WORLD.abort()
                dist.destroy_process_group()

        if isinstance(sys.exception(), KeyboardInterrupt):
            self.in_step = False
        # A peer may die unnoticed, and even an abort has been seen to hang.
        closing = threading.Thread(target=close, daemon=True)
        closing.start()
        closing.join(GRACE_S)
        if closing.is_alive():
            self.in_step = False
            log.warning("The other processes did not answer, so this one ends without them.")

    def share(self, count: int) -> slice:
        """This rank's part of `count` things. No part is padded, and none overlaps."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


@torch.no_grad()
def _share_weights(model: nn.Module) -> None:
    for tensor in model.state_dict().values():
        plain = tensor.contiguous()
        dist.broadcast(plain, src=0)
        tensor.copy_(plain)
