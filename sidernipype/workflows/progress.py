"""From what plugins say of nodes to steps, their share done, and the time left."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sidernipype.workflows.nodes import JobNode

logger = logging.getLogger(__name__)
#: Without a terminal, a step that takes longer than this many seconds says how far it is. It does so again
#: after twice as long, and so on, up to the second number.
_FIRST_LINE, _LONGEST_SILENCE = 3.0, 60.0


@dataclass
class Underway:
    """One step of a run. The nodes that share its work count as one."""

    number: int
    n_steps: int
    doing: str
    started: float = field(default_factory=time.monotonic)
    done: float = 0.0
    #: At how many seconds the next plain line is due.
    due: float = 0.0

    @property
    def title(self) -> str:
        return f"[{self.number}/{self.n_steps}] {self.doing}"

    @property
    def time_left(self) -> str:
        if not 0 < self.done < 1:
            return ""
        seconds = (time.monotonic() - self.started) * (1 - self.done) / self.done
        return (
            f"about {seconds:.0f} s left" if seconds < 100 else f"about {seconds / 60:.0f} min left"
        )

    def line(self) -> str:
        """What to print now where there is no terminal; mostly nothing."""
        elapsed, is_first = time.monotonic() - self.started, not self.due
        if not is_first and (elapsed < self.due or not self.time_left):
            return ""
        self.due = elapsed + min(max(elapsed, _FIRST_LINE), _LONGEST_SILENCE)
        return self.title if is_first else f"{self.title}: {self.done:.0%}, {self.time_left}"


def log_step(step: Underway) -> None:
    if line := step.line():
        logger.info("%s", line)


class Progress:
    """Calls `show` whenever a step starts or gets further."""

    def __init__(self, workflow: Any, show: Callable[[Underway], None]) -> None:
        nodes = map(workflow.get_node, workflow.list_node_names())
        self._sizes = Counter(node.doing for node in nodes if isinstance(node, JobNode))
        self._steps: dict[str, Underway] = {}
        self._shares: dict[str, dict[str, float]] = defaultdict(dict)
        self._show = show

    def on_status(self, node: Any, status: str) -> None:
        self.on_progress(node, float(status == "end"))

    def on_progress(self, node: Any, done: float) -> None:
        if not isinstance(node, JobNode):
            return
        if node.doing not in self._steps:
            self._steps[node.doing] = Underway(len(self._steps) + 1, len(self._sizes), node.doing)
        step, shares = self._steps[node.doing], self._shares[node.doing]
        shares[node.fullname] = max(done, shares.get(node.fullname, 0))
        step.done = sum(shares.values()) / self._sizes[node.doing]
        self._show(step)
