"""What the command shows while it runs: a bar in a terminal, and a line for each step elsewhere."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn


@contextlib.contextmanager
def shown_progress() -> Iterator[Callable[[int, int, str], None]]:
    """Yields a function to call with a step's number, the number of steps, and what it does."""
    logger, handler = logging.getLogger("sidernipype"), logging.StreamHandler()
    columns = MofNCompleteColumn(), BarColumn(), TextColumn("{task.description}", markup=False)
    # It refreshes without a thread of its own, because workers are forked while it is shown.
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("")

    def show(number: int, total: int, doing: str) -> None:
        if not sys.stderr.isatty():
            print(f"[{number}/{total}] {doing}", file=sys.stderr)
            return
        bar.start()
        bar.update(task, completed=number, total=total, description=doing, refresh=True)

    def clear_bar(record: Any = None) -> bool:
        """Make room for a message."""
        if bar.live.is_started:
            bar.stop()
        return True

    handler.addFilter(clear_bar)
    logger.addHandler(handler)
    try:
        yield show
    finally:
        clear_bar()
        logger.removeHandler(handler)
