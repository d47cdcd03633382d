"""How far a step is. Loops say so here, and whoever runs the step listens."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from typing import cast

#: A listener hears at most once in this many seconds.
INTERVAL = 0.5


@dataclass
class _State:
    listener: Callable[[float], object]
    heard: float
    #: The stretch of the whole, from 0 to 1, that the next loop has to itself.
    start: float = 0.0
    width: float = 1.0


_state: ContextVar[_State | None] = ContextVar("progress", default=None)


@contextlib.contextmanager
def listening(listener: Callable[[float], object]) -> Iterator[None]:
    """Call this with the share of the work that is done, unless somebody is listening already."""
    token = _state.set(_state.get() or _State(listener, time.monotonic()))
    try:
        yield
    finally:
        _state.reset(token)


@contextlib.contextmanager
def stage(start: float, stop: float) -> Iterator[None]:
    """The loops inside make up this stretch of the work around them."""
    if (state := _state.get()) is None:
        yield
        return
    outer = state.start, state.width
    state.start, state.width = outer[0] + start * outer[1], (stop - start) * outer[1]
    if time.monotonic() > state.heard + INTERVAL:
        state.heard = time.monotonic()
        state.listener(state.start)
    try:
        yield
    finally:
        state.start, state.width = outer


def tracked[Item](items: Iterable[Item], n: int | None = None) -> Iterator[Item]:
    """The items, each as an equal stage. n: how many there are, if they have no length."""
    n = max(len(cast(Sized, items)) if n is None else n, 1)
    for number, item in enumerate(items):
        with stage(number / n, (number + 1) / n):
            yield item
