"""Nodes that say what they need, so that any plugin can schedule them."""

from typing import Any

from sidernipype.config.resources import GB, memory_needed
from sidernipype.interfaces.base import Step, offline

with offline():
    from nipype import IdentityInterface, Merge, Node, Workflow

__all__ = ["Node", "Workflow", "identity", "job", "merged", "quick"]


def job(
    step: Step, name: str, doing: str, threads: int = 1, memory: int = memory_needed(0)
) -> Node:
    """A step that is worth a process or a cluster job. `doing` is shown as progress."""
    step.inputs.n_threads = threads
    node = Node(step, name, n_procs=threads, mem_gb=memory / GB)
    # Nipype's SLURM plugin ignores n_procs and mem_gb. No flag here may contain "-o" or "-e".
    node.plugin_args = {
        "sbatch_args": f"--cpus-per-task={threads} --mem={memory // (1 << 20) + 200}M"
    }
    node.doing = doing
    return node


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
