"""Hands tensors to a kernel, and runs it over a range of items on as many threads as torch uses.

Numba's own `parallel=True` kills forked loader workers and overwrites torch's thread count.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepal.kernels.cpu.simd import BFLOAT16, FLOAT16, FLOAT32

MIN_PIECE = 1 << 18  # logits; about 0.1 ms, which is what waking a thread costs
PIECES_PER_THREAD = 8  # so that a thread on a busy core leaves its share to the others
DTYPES = {
    torch.float16: np.dtype(FLOAT16.name),
    torch.bfloat16: np.dtype(BFLOAT16.name),
    torch.float32: FLOAT32,
    torch.float64: np.dtype(np.float64),
}


class View(NamedTuple):
    """A tensor as a kernel takes it. The caller must keep the tensor alive."""

    address: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Outputs(NamedTuple):
    """The address of each score's float32 [N], or 0 where it is not wanted."""

    least_confidence: int = 0
    margin: int = 0
    entropy: int = 0
    vote_entropy: int = 0
    kl_consensus: int = 0


class Job(NamedTuple):
    """The items that one call of a kernel scores, and the address of its own scratch memory."""

    start: int
    stop: int
    scratch: int
    out: Outputs


def view(x: Tensor) -> View:
    return View(x.data_ptr(), DTYPES[x.dtype], tuple(x.shape), x.stride())


def new_scratch(size: int) -> Tensor:
    """Allocate `size` bytes. torch aligns them to 64, as vectors need and NumPy does not."""
    return torch.empty(size, dtype=torch.uint8, device="cpu")


def run_jobs(
    kernel: Callable, names: Sequence[str], items: int, scratch_bytes: int, cost: int, step: int
) -> dict[str, Tensor]:
    """Fill {name: float32 [items]} by calls of `kernel(job)`. cost, step: as for `spread`."""
    scores = {name: torch.empty(items, dtype=torch.float32, device="cpu") for name in names}
    out = Outputs(**{name: tensor.data_ptr() for name, tensor in scores.items()})

    def work(start: int, stop: int) -> None:
        scratch = new_scratch(scratch_bytes)
        kernel(Job(start, stop, scratch.data_ptr(), out))

    spread(work, items, cost, step)
    return scores


@lru_cache(maxsize=1)
def _executor(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="deepal-score")


if hasattr(os, "register_at_fork"):  # a forked child inherits the executor, but not its threads
    os.register_at_fork(after_in_child=_executor.cache_clear)


def spread(work: Callable[[int, int], None], items: int, cost: int, step: int) -> None:
    """Call `work(start, stop)` on pieces that cover the items, each a multiple of `step` long.

    cost: the work for one item, counted in logits.
    """
    threads = torch.get_num_threads()
    size = max(MIN_PIECE // cost, items // (threads * PIECES_PER_THREAD), 1)
    size += -size % step
    starts = range(0, items, size)
    queue = iter(starts)

    def drain() -> None:
        for start in queue:
            work(start, min(start + size, items))

    helpers = [_executor(threads - 1).submit(drain) for _ in range(min(threads, len(starts)) - 1)]
    try:
        drain()
    finally:  # on Ctrl-C too: the helpers hold raw addresses, so they must end before the tensors
        wait(helpers)
    for helper in helpers:
        helper.result()
