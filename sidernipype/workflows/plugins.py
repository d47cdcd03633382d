"""Choosing a plugin, running a workflow with it, and turning its failures into plain messages."""

import errno
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from traceback import format_exc
from typing import Any

from sidernipype.config.options import Resources
from sidernipype.config.resources import GB, IDLE, Budget
from sidernipype.interfaces.base import offline
from sidernipype.utils import errors
from sidernipype.utils.errors import OutputError, UsageError
from sidernipype.utils.files import read_text, write_bytes
from sidernipype.workflows.progress import Progress
from sidernipype.workflows.schedulers import LocalScheduler, Scheduler, quiet_nipype
from sidernipype.workflows.slurm import SlurmScheduler

with offline():
    from nipype.pipeline import plugins

_OURS = {"Linear": Scheduler, "MultiProc": LocalScheduler, "SLURM": SlurmScheduler}
_FULL = "|".join(map(str, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


def choose_plugin(
    resources: Resources, budget: Budget
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The plugin's class and arguments."""
    has_workers = budget.cpus > 1 and budget.memory > 3 * IDLE
    name = "SLURM" if resources.slurm else "MultiProc" if has_workers else "Linear"
    arguments: dict[str, Any] = {
        "n_procs": budget.cpus,
        "memory_gb": (budget.memory - IDLE) / GB,  # This process needs its share too.
        "raise_insufficient": False,
        # A worker that is not forked imports the libraries anew, and runs the user's script again.
        "mp_context": "fork" if sys.platform == "linux" else None,
    }
    if resources.use_plugin:
        import yaml

        try:
            settings = yaml.safe_load(read_text(resources.use_plugin))
            name, arguments = settings["plugin"], arguments | (settings.get("plugin_args") or {})
        except yaml.YAMLError, KeyError, TypeError:
            raise UsageError(
                f"--use-plugin {resources.use_plugin} must be YAML with plugin and plugin_args."
            ) from None
    if str(name).endswith("Graph") or not hasattr(plugins, f"{name}Plugin"):
        raise UsageError(
            f"--use-plugin: {name} is not a nipype plugin that waits for its jobs. Use SLURM, SGE or MultiProc."
        )
    if name == "SLURM" and not shutil.which("sbatch"):
        raise UsageError(
            "--slurm needs sbatch, which is not on the PATH. Inside a container it never is: submit the "
            "container itself, as a job array of `participant` runs and one `group` run."
        )
    return _OURS.get(name) or getattr(plugins, f"{name}Plugin"), arguments


def submits_jobs(plugin: Any) -> bool:
    return issubclass(plugin, SlurmScheduler | plugins.base.SGELikeBatchManagerBase)


def execute(workflow: Any, kind: Any, arguments: dict[str, Any], progress: Progress) -> Any:
    """Run the workflow in its `base_dir`, and return the graph of finished nodes."""
    crashes, directory = Path(workflow.base_dir, "crashes"), os.getcwd()
    if (
        submits_jobs(kind)
        and kind is not SlurmScheduler
        and re.search(r"['\\\n\[\]*?]", workflow.base_dir)
    ):
        raise UsageError(
            f"Nipype's job scripts cannot hold the path {workflow.base_dir}. Give a plainer one with -w."
        )
    workflow.config["execution"] |= {
        "poll_sleep_duration": 0.5,
        "stop_on_first_crash": True,
        "crashdump_dir": str(crashes),
        "crashfile_format": "txt",
        "create_report": False,
        "remove_unnecessary_outputs": False,
    }
    callbacks = {"status_callback": progress.on_status, "progress_callback": progress.on_progress}
    try:
        with quiet_nipype():
            return workflow.run(kind(plugin_args=arguments | callbacks))
    except Exception as error:
        shutil.rmtree(crashes, ignore_errors=True)
        if (plain := _plain(error)) is None or type(
            plain
        ) is errors.UserError:  # The message does not say it all.
            write_bytes(crashes / "traceback.txt", format_exc().encode())
        if plain is None:
            raise
        raise plain from None
    finally:
        os.chdir(directory)


def _plain(error: Exception) -> BaseException | None:
    """Nipype hands back a node's error as the text of its traceback. Find ours in it."""
    if isinstance(error, errors.UserError):
        return error
    if found := re.search(r"(?ms)^(\t?)sidernipype\.utils\.errors\.(\w+): (.*)", str(error)):
        return getattr(errors, found[2])(found[3].replace(f"\n{found[1]}", "\n").strip())
    if found := re.search(
        rf"\[Errno (?:{_FULL})\].*|OSError: \d+ requested and \d+ written", str(error)
    ):
        return OutputError(
            f"The disk is full ({found[0]}). Free some space, or give another folder with -w."
        )
    if str(error).rstrip().endswith("KeyboardInterrupt"):
        return KeyboardInterrupt()
    if "BrokenProcessPool" in repr(error):
        return errors.UserError(
            "A worker was killed, most likely for lack of memory. Lower --nprocs."
        )
    if found := re.search(r"Job (?:id \()?(\d+)\)? (?:ended without|finished or)", str(error)):
        return errors.UserError(
            f"Job {found[1]} ended without a result. See its log in the work folder."
        )
    return None
