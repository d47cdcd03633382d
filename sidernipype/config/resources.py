"""What this job may use, and what an analysis will need."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from joblib import cpu_count

from sidernipype.config.options import Resources
from sidernipype.utils.errors import DataError, UsageError

MOST_MAPS, MOST_CONDITIONS, MOST_FEATURES = 20_000, 200, 200_000
GB = 1 << 30
#: What the interpreter and the libraries take, in each process.
IDLE = 400_000_000
#: From the first number of maps on, a fit gains from threads. Up to the second, it gains less than running
#: this many steps side by side does.
_THREADED_FROM, _SIDE_BY_SIDE_UP_TO, _LONG_STEPS = 1000, 4000, 4


class Size(NamedTuple):
    """Of an analysis, as far as it is known before its maps are read."""

    n_maps: int
    #: About the bytes of its matrix.
    n_bytes: int = 0
    n_conditions: int = 2


@dataclass(frozen=True)
class Budget:
    cpus: int
    threads: int
    memory: int

    @classmethod
    def of(cls, resources: Resources) -> Budget:
        cpus = resources.nprocs or min([cpu_count(), *_granted("SLURM_CPUS_PER_TASK")])
        threads = resources.omp_nthreads or 8
        # A cluster's nodes are not bound by the machine that submits to them.
        threads = threads if resources.slurm and resources.omp_nthreads else min(threads, cpus)
        available = 1 << 50 if resources.slurm else _free_memory()
        return cls(cpus, threads, _bytes(resources.mem) if resources.mem else available)

    def threads_for(self, n_maps: int) -> int:
        if n_maps > _SIDE_BY_SIDE_UP_TO:
            return self.threads
        return min(self.threads, -(-self.cpus // _LONG_STEPS)) if n_maps >= _THREADED_FROM else 1

    def check(self, name: str, n_maps: int, needed: int) -> None:
        if n_maps > MOST_MAPS:
            raise DataError(
                f"'{name}' has {n_maps:,} maps, and the limit is {MOST_MAPS:,}. Combine trials or runs."
            )
        if needed > self.memory:
            raise UsageError(
                f"'{name}' needs about {needed / GB:.2f} GB for its {n_maps:,} maps, and there are "
                f"{self.memory / GB:.2f} GB. Raise --mem, free some memory, or use fewer maps, conditions or "
                "permutations."
            )


def memory_needed(size: Size, n_permutations: int = 0, holds_voxels: bool = False) -> int:
    """The bytes of the largest step of an analysis. Regions and spheres come one batch at a time."""
    n, columns = size.n_maps, size.n_conditions if size.n_conditions > 2 else 1
    matrices = 64 * n**2
    draws = 50 * (n + columns) * n_permutations
    batch = min(250 * n * columns * n_permutations, max(500_000_000, 30 * n**2))
    # For each column of the decisions: the tables, the folds' weights, and the images.
    results = columns * (3000 * n + 5_000_000 + 30 * size.n_bytes // max(n, 1))
    return IDLE + matrices + max(draws + batch, results) + 3 * size.n_bytes * holds_voxels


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
