"""Threads whose number changes the speed, and never the result."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from threadpoolctl import threadpool_limits


def in_order[Item, Value](
    function: Callable[[Item], Value], items: Iterable[Item], n_threads: int
) -> Iterator[Value]:
    """`map` in threads, with few results waiting at a time. BLAS gets one thread, as more change its rounding."""
    waiting: deque[Future[Value]] = deque()
    with threadpool_limits(1), ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > n_threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
