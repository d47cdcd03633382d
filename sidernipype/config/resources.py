"""What this job may use, and what an analysis will need."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from joblib import cpu_count

from sidernipype.config.options import Resources
from sidernipype.utils.errors import DataError, UsageError

MOST_MAPS = 20_000
GB = 1 << 30
#: From this many maps on, a fit gains from threads.
_THREADED_FROM = 1000


@dataclass(frozen=True)
class Budget:
    cpus: int
    threads: int
    memory: int

    @classmethod
    def of(cls, resources: Resources) -> "Budget":
        cpus = resources.nprocs or min([cpu_count(), *_granted("SLURM_CPUS_PER_TASK")])
        threads = resources.omp_nthreads or 8
        # A cluster's nodes are not bound by the machine that submits to them.
        threads = threads if resources.slurm and resources.omp_nthreads else min(threads, cpus)
        available = 1 << 50 if resources.slurm else _free_memory()
        return cls(cpus, threads, _bytes(resources.mem) if resources.mem else available)

    def threads_for(self, n_maps: int) -> int:
        return self.threads if n_maps >= _THREADED_FROM else 1

    def check(self, name: str, n_maps: int, needed: int) -> None:
        if n_maps > MOST_MAPS:
            raise DataError(
                f"'{name}' has {n_maps:,} maps, and the limit is {MOST_MAPS:,}. Combine trials or runs."
            )
        if needed > self.memory:
            raise UsageError(
                f"'{name}' needs about {needed / GB:.2f} GB for its {n_maps:,} maps, and there are "
                f"{self.memory / GB:.2f} GB. Raise --mem, free some memory, or use fewer maps."
            )


def memory_needed(n_maps: int, voxel_bytes: int = 0) -> int:
    """Of one step: the interpreter, eight n × n matrices, the permutations, and any voxels it holds."""
    return 300_000_000 + 64 * n_maps**2 + 100_000 * n_maps + 3 * voxel_bytes


def _bytes(size: str) -> int:
    if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])I?B?)?", size.strip().upper())):
        raise UsageError(f"--mem {size}: write megabytes, or a number with a unit, as in 8G.")
    return int(float(parts[1]) * 1024 ** (1 + "KMGT".index(parts[2] or "M")))


def _granted(name: str) -> list[int]:
    """The limit in one of SLURM's variables, if there is one."""
    return [int(text)] if (text := os.environ.get(name, "")).isdigit() and int(text) else []


def _free_memory() -> int:
    cpus = [*_granted("SLURM_CPUS_ON_NODE"), *_granted("SLURM_CPUS_PER_TASK"), 1][0]
    granted = _granted("SLURM_MEM_PER_NODE") + [
        each * cpus for each in _granted("SLURM_MEM_PER_CPU")
    ]
    limits = [megabytes << 20 for megabytes in granted] + list(_cgroup_limits())
    return min([psutil.virtual_memory().available, *limits])


def _cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's cgroup and of all that it is nested in."""
    listed = root / "proc/self/cgroup"
    for line in listed.read_text().splitlines() if listed.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        start, end = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        for group in (own := Path(name.lstrip("/")), *own.parents):
            path = root / "sys/fs/cgroup" / start / group / end
            if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
                yield int(text)
