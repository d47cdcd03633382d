"""What the command does to its own process, and a library must not."""

import atexit
import contextlib
import gc
import logging
import os
import signal
import threading
from collections.abc import Iterator

_QUIET = {"NIPYPE_NO_ET": "1", "NO_ET": "1"}
#: Libraries start with one thread; each step then asks for its share.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@contextlib.contextmanager
def own_process() -> Iterator[None]:
    """Show progress, treat a scheduler's SIGTERM as Ctrl-C, and let no worker outlive us."""
    os.environ.update(_QUIET | _ONE_THREAD)
    logger, handler = logging.getLogger("sidernipype"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    parent = os.getpid()
    os.register_at_fork(after_in_child=lambda: _follow(parent))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
        logger.removeHandler(handler)
        atexit.register(gc.freeze)  # a last collection would only delay the exit


def _follow(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and exit as soon as the parent is gone."""

    def watch() -> None:
        while os.getppid() == parent:
            threading.Event().wait(0.05)
        os._exit(1)

    if os.getppid() == parent:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=watch, daemon=True).start()
