"""A nipype plugin for SLURM.

Nipype's own passes paths through a shell, and leaves its jobs running when it is stopped.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from sidernipype.interfaces.base import offline
from sidernipype.utils.errors import UsageError
from sidernipype.utils.files import read_text
from sidernipype.workflows.schedulers import Scheduler

with offline():
    from nipype.utils.filemanip import savepkl

_RUN_NODE = "import sys; from nipype.utils.filemanip import loadpkl; loadpkl(sys.argv[1]).run()"
#: How often SLURM's queue is read. A job that is missing from it twice, with no result, has failed.
_QUEUE_SECONDS = 5


class SlurmScheduler(Scheduler):
    """A job for each node. It takes nipype's `sbatch_args`, `template` and `max_jobs`."""

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args)
        self._running: dict[str, tuple[Any, Path]] = {}
        self._unseen: set[str] = set()

    def has_room(self, node: Any) -> bool:
        return len(self._running) < self.plugin_args.get("max_jobs", float("inf"))

    def start(self, node: Any) -> bool:
        shutil.rmtree(folder := Path(node.base_dir, "jobs", node.fullname), ignore_errors=True)
        folder.mkdir(parents=True)
        savepkl(str(folder / "node.pklz"), node)
        template = self.plugin_args.get("template", "#!/bin/bash")
        template = read_text(template) if os.path.isfile(template) else template
        run = shlex.join([sys.executable, "-c", _RUN_NODE, str(folder / "node.pklz")])
        script = f"{template}\nNIPYPE_NO_ET=1 {run} && touch {shlex.quote(str(folder / 'done'))}\n"
        theirs = shlex.split(self.plugin_args.get("sbatch_args", ""))
        ours = node.plugin_args["sbatch_args"].split()
        # The user's own request for memory wins, and sbatch refuses two kinds of it at once.
        ours = [
            flag
            for flag in ours
            if not (flag.startswith("--mem") and re.search("--mem(?!-bind)", f"{theirs}{template}"))
        ]
        command = [
            "sbatch",
            "--parsable",
            f"--job-name={node.name}",
            "--output=log",
            *ours,
            *theirs,
        ]
        done = subprocess.run(command, input=script, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise UsageError(f"SLURM refused a job: {done.stderr.strip()}")
        self._running[done.stdout.strip().split(";")[0]] = node, folder
        return True

    def finished(self) -> list[Any]:
        while True:
            for tenth in range(10 * _QUEUE_SECONDS):
                if not tenth % 10:
                    self.look_at(node for node, _ in self._running.values())
                if done := [
                    job for job, (_, folder) in self._running.items() if (folder / "done").exists()
                ]:
                    return [self._running.pop(job)[0] for job in done]
                time.sleep(0.1)
            queue = subprocess.run(
                ["squeue", "-h", "-o", "%i", "-u", str(os.getuid())], capture_output=True, text=True
            )
            unseen = set() if queue.returncode else set(self._running) - set(queue.stdout.split())
            for job in unseen & self._unseen:
                log = self._running[job][1] / "log"
                text = log.read_text(errors="replace") if log.exists() else ""
                raise RuntimeError(f"Job {job} ended without a result.\n{text}")
            self._unseen = unseen

    def stop(self) -> None:
        if self._running:
            subprocess.run(["scancel", *self._running], capture_output=True)
