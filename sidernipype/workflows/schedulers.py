"""Nipype plugins for this machine, on its public `PluginBase`.

Nipype's MultiProc waits for ever when a worker is killed for lack of memory. It also collects
garbage at each poll, which takes longer than most of our steps.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from sidernipype.config.resources import GB, IDLE
from sidernipype.interfaces.base import PROGRESS_FILE, offline
from sidernipype.utils.progress import INTERVAL, listening

with offline():
    from nipype.pipeline.plugins.base import PluginBase


class Scheduler(PluginBase):
    """Runs each node once those before it are done, and stops at the first failure.

    This class runs them one by one in this process. Its subclasses hand the long ones on.
    """

    def has_room(self, node: Any) -> bool:
        return True

    def start(self, node: Any) -> bool:
        """Hand a node on. False means that it is to run in this process."""
        return False

    def finished(self) -> list[Any]:
        """Wait until some of the started nodes are done, and return them."""
        raise NotImplementedError

    def stop(self) -> None:
        """End whatever is still running."""

    def tell(self, node: Any, done: float) -> None:
        """Pass on the share of a node's work that is done."""
        if callback := self.plugin_args.get("progress_callback"):
            callback(node, done)

    def look_at(self, nodes: Iterable[Any]) -> None:
        """Pass on what nodes in other processes have noted of their progress."""
        for node in nodes:
            with contextlib.suppress(OSError, ValueError):
                self.tell(node, float(Path(node.output_dir(), PROGRESS_FILE).read_text()))

    def run(self, graph: Any, config: Any, updatehash: bool = False) -> None:
        order = TopologicalSorter({node: list(graph.predecessors(node)) for node in graph})
        ready: list[Any] = []
        order.prepare()
        try:
            while order.is_active():
                ready += order.get_ready()
                node = next(
                    (one for one in ready if one.run_without_submitting or self.has_room(one)), None
                )
                if node is None:
                    for done in self.finished():
                        self.tell(done, 1.0)
                        order.done(done)
                    continue
                ready.remove(node)
                self.plugin_args["status_callback"](node, "start")
                is_current = not node.interface.always_run and all(node.is_cached())
                if node.run_without_submitting or is_current or not self.start(node):
                    with listening(partial(self.tell, node)):
                        node.run()
                    self.tell(node, 1.0)
                    order.done(node)
        finally:
            self.stop()


class LocalScheduler(Scheduler):
    """Worker processes, within `n_procs` and `memory_gb`."""

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args)
        # A worker takes memory even while it waits.
        n_workers = min(plugin_args["n_procs"], max(int(plugin_args["memory_gb"] * GB / IDLE), 1))
        context = multiprocessing.get_context(plugin_args["mp_context"])
        self._pool = ProcessPoolExecutor(n_workers, context, _become_worker)
        self._running: dict[Future, Any] = {}
        self._workers: set[Any] = set()

    def has_room(self, node: Any) -> bool:
        nodes, limits = [node, *self._running.values()], self.plugin_args
        fits = sum(one.n_procs for one in nodes) <= limits["n_procs"]
        return not self._running or (
            fits and sum(one.mem_gb for one in nodes) <= limits["memory_gb"]
        )

    def start(self, node: Any) -> bool:
        others = set(multiprocessing.active_children())
        self._running[self._pool.submit(_run_node, node)] = node
        self._workers |= set(multiprocessing.active_children()) - others
        return True

    def finished(self) -> list[Any]:
        while not (done := wait(self._running, INTERVAL, FIRST_COMPLETED).done):
            self.look_at(self._running.values())
        for future in done:
            future.result()
        return [self._running.pop(future) for future in done]

    def stop(self) -> None:
        for worker in self._workers:
            worker.kill()
        self._pool.shutdown(cancel_futures=True)


def _run_node(node: Any) -> None:
    with quiet_nipype():
        node.run()


def _become_worker() -> None:
    """Leave Ctrl-C to the parent, and end as soon as the parent does, however it ends."""

    def follow(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow, args=[multiprocessing.parent_process()], daemon=True).start()


@contextlib.contextmanager
def quiet_nipype() -> Iterator[None]:
    loggers = [logging.getLogger(f"nipype.{name}") for name in ("workflow", "interface", "utils")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL + 1)
        with offline():
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
