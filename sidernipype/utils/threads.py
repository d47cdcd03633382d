"""Threads that change the speed and never a bit of the result."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Value = TypeVar("Value")


def in_order(
    function: Callable[[Item], Value], items: Iterable[Item], n_threads: int
) -> Iterator[Value]:
    """`map`, with few results waiting at a time. BLAS's own threads would change the rounding."""
    waiting: deque[Future[Value]] = deque()
    with threadpool_limits(1), ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > n_threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
