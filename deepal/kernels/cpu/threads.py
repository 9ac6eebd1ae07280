"""Runs a kernel over a range of items on as many threads as torch uses.

Numba's own `parallel=True` kills forked loader workers and overwrites torch's thread count.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache

import torch

MIN_PIECE = 1 << 18  # logits; about 0.1 ms, which is what waking a thread costs
PIECES_A_THREAD = 8  # so that a thread on a busy core leaves its share to the others


@lru_cache(maxsize=1)
def _executor(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="deepal-score")


if hasattr(os, "register_at_fork"):  # a forked child inherits the executor, but not its threads
    os.register_at_fork(after_in_child=_executor.cache_clear)


def spread(work: Callable[[int, int], None], items: int, logits_an_item: int, step: int) -> None:
    """Call `work(start, stop)` on pieces that cover the items, each a multiple of `step` long."""
    threads = torch.get_num_threads()
    size = max(MIN_PIECE // logits_an_item, items // (threads * PIECES_A_THREAD), 1)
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
