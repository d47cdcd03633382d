"""What the command shows while it runs: a bar for each step in a terminal, and plain lines elsewhere."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from sidernipype.workflows.progress import Underway


@contextlib.contextmanager
def shown_progress() -> Iterator[Callable[[Underway], None]]:
    """Yields a function to call with a step, whenever it starts or gets further."""
    logger, handler = logging.getLogger("sidernipype"), logging.StreamHandler()
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[left]}"),
    )
    # It refreshes without a thread of its own, because workers are forked while it is shown.
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    tasks: dict[int, TaskID] = {}

    def show(step: Underway) -> None:
        if not sys.stderr.isatty():
            if line := step.line():
                print(line, file=sys.stderr)
            return
        bar.start()
        if step.number not in tasks:
            tasks[step.number] = bar.add_task(step.title, total=1, left="")
        bar.update(
            tasks[step.number],
            completed=step.done,
            left=step.time_left,
            visible=step.done < 1,
            refresh=True,
        )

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
