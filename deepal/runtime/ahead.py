"""Prefetching: computing the next results on other threads, while the present one is in use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def map_ahead(function: Callable[[A], B], inputs: Iterable[A], depth: int = 1) -> Iterator[B]:
    """As `map`, with the next `depth` results under way. Unlike `Executor.map`, it holds no more.

    >>> list(map_ahead(abs, [-1, 2, -3], depth=2))
    [1, 2, 3]
    """
    with ThreadPoolExecutor(depth) as threads:
        submitted = (threads.submit(function, each) for each in inputs)
        pending = deque(islice(submitted, depth))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(submitted, 1))
            yield result
