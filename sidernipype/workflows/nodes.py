"""Nodes that say what they need, so that any plugin can schedule them."""

import os
from collections.abc import Callable
from typing import Any

from sidernipype.config.resources import GB, IDLE
from sidernipype.interfaces.base import Step, isdefined, offline

with offline():
    from nipype import IdentityInterface, Merge, Node, Workflow
    from nipype.pipeline.engine.utils import load_resultfile

__all__ = ["JobNode", "Node", "Workflow", "identity", "merged", "quick"]


class JobNode(Node):
    """A step that is worth a process or a cluster job. `doing` is shown as its progress.

    memory: in bytes, or a function of the step's `size`. In a workflow whose maps come from other
    nodes, that is known only once they have run, and plugins ask just before they submit a node.
    """

    def __init__(
        self,
        step: Step,
        name: str,
        doing: str,
        threads: int = 1,
        memory: int | Callable = IDLE,
    ) -> None:
        step.inputs.n_threads = threads
        super().__init__(step, name, n_procs=max(threads, 1))
        self.doing, self.memory = doing, memory

    def _bytes(self) -> int | None:
        if not callable(self.memory):
            return self.memory
        size = self.inputs.size
        if not isdefined(size) and os.path.exists(path := self.input_source.get("size", [""])[0]):
            size = getattr(load_resultfile(path).outputs, "size", size)
        return self.memory(size) if isdefined(size) else None

    @property
    def mem_gb(self) -> float:
        return (self._bytes() or IDLE) / GB

    @property
    def plugin_args(self) -> dict[str, Any]:
        """Nipype's SLURM plugin ignores n_procs and mem_gb. No flag here may contain "-o" or "-e"."""
        # A flag would override the request that a user has made through the environment.
        needed = (
            None if any(name.startswith("SBATCH_MEM_PER") for name in os.environ) else self._bytes()
        )
        memory = f" --mem={(needed >> 20) + 200}M" if needed else ""
        return {"sbatch_args": f"--cpus-per-task={self.n_procs}{memory}"} | self._own_args

    @plugin_args.setter
    def plugin_args(self, arguments: dict[str, Any]) -> None:
        self._own_args = arguments


def quick(step: Any, name: str) -> Node:
    return Node(step, name, run_without_submitting=True, mem_gb=0.1)


def identity(name: str, fields: list[str]) -> Node:
    with offline():
        return Node(IdentityInterface(fields, mandatory_inputs=False), name)


def merged(workflow: Workflow, name: str, sources: list[tuple[Any, str]]) -> Node:
    """A node whose `out` lists these outputs."""
    with offline():
        node = quick(Merge(len(sources)), name)
    for number, (source, output) in enumerate(sources, 1):
        workflow.connect(source, output, node, f"in{number}")
    return node
