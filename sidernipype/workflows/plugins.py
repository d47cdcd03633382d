"""Running a workflow with nipype's plugins, and turning its failures into plain messages."""

import contextlib
import errno
import gc
import logging
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sidernipype.config.options import Resources
from sidernipype.config.resources import GB, Budget
from sidernipype.interfaces.base import offline
from sidernipype.utils import errors
from sidernipype.utils.errors import OutputError, UsageError
from sidernipype.utils.files import read_text, write_bytes

with offline():
    from nipype.pipeline import plugins

_FULL = "|".join(map(str, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


class _Crashes:
    """Nipype's own crash report fails when a step left no result, and so hides the cause."""

    _config: dict[str, Any]

    def _report_crash(self, node: Any, result: Any = None) -> None:
        with contextlib.suppress(OSError):
            folder = Path(self._config["execution"]["crashdump_dir"])
            write_bytes(folder / f"{node.fullname}.txt", "".join(result["traceback"]).encode())


class _MultiProc(_Crashes, plugins.MultiProcPlugin):
    """Also notices a worker that was killed, where nipype would wait for ever."""

    def _async_callback(self, future: Any) -> None:
        if not future.cancelled() and future.exception() is None:
            super()._async_callback(future)

    def _get_result(self, taskid: int) -> Any:
        if (future := self._task_obj[taskid]).done():
            future.result()
        return super()._get_result(taskid)

    def stop(self) -> None:
        for worker in list((self.pool._processes or {}).values()):
            worker.kill()
        self.pool.shutdown(cancel_futures=True)


class _Slurm(_Crashes, plugins.SLURMPlugin):
    """Submits without a shell, so that paths stay text, and takes its jobs back when stopped."""

    def _submit_batchtask(self, scriptfile: str, node: Any) -> int:
        flags = [
            *shlex.split(self._sbatch_args or ""),
            *node.plugin_args.get("sbatch_args", "").split(),
        ]
        command = [
            "sbatch",
            "--parsable",
            f"--job-name={node.name}",
            "--output=slurm-%j.out",
            *flags,
        ]
        done = subprocess.run(
            [*command, scriptfile], cwd=Path(scriptfile).parent, capture_output=True, text=True
        )
        if done.returncode:
            raise UsageError(f"SLURM refused a job: {done.stderr.strip()}")
        self._pending[job := int(done.stdout.split(";")[0])] = node.output_dir()
        return job

    def stop(self) -> None:
        if self._pending:
            subprocess.run(["scancel", *map(str, self._pending)], capture_output=True)


def choose_plugin(
    resources: Resources, budget: Budget
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The plugin's class and arguments."""
    name = "SLURM" if resources.slurm else "MultiProc" if budget.cpus > 1 else "Linear"
    arguments: dict[str, Any] = {
        "n_procs": budget.cpus,
        "memory_gb": budget.memory / GB,
        "raise_insufficient": False,
    }
    if resources.use_plugin:
        import yaml

        try:
            settings = yaml.safe_load(read_text(resources.use_plugin))
            name, arguments = settings["plugin"], arguments | (settings.get("plugin_args") or {})
        except (yaml.YAMLError, KeyError, TypeError):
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
    return {"MultiProc": _MultiProc, "SLURM": _Slurm}.get(name) or getattr(
        plugins, f"{name}Plugin"
    ), arguments


def submits_jobs(plugin: Any) -> bool:
    return issubclass(plugin, plugins.base.SGELikeBatchManagerBase)


def execute(
    workflow: Any, kind: Any, arguments: dict[str, Any], progress: Callable[[Any, str], None]
) -> Any:
    """Run the workflow in its `base_dir`, and return the graph of finished nodes."""
    crashes = Path(workflow.base_dir, "crashes")
    if submits_jobs(kind) and re.search(r"['\\\n\[\]*?]", workflow.base_dir):
        raise UsageError(
            f"Nipype's job scripts cannot hold the path {workflow.base_dir}. Give a plainer one with -w."
        )
    workflow.config["execution"] |= {
        "poll_sleep_duration": 0.5 if submits_jobs(kind) else 0.01,
        "stop_on_first_crash": True,
        "crashdump_dir": str(crashes),
        "crashfile_format": "txt",
        "create_report": False,
        "remove_unnecessary_outputs": False,
    }
    plugin = kind(plugin_args=arguments | {"status_callback": progress})
    try:
        with _quiet(), offline():
            return workflow.run(plugin)
    except Exception as error:
        if plain := _plain(error):
            if type(plain) is not errors.UserError:  # the message says it all
                shutil.rmtree(crashes, ignore_errors=True)
            raise plain from None
        raise
    finally:
        getattr(plugin, "stop", lambda: None)()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence nipype, and spare it from collecting our garbage a hundred times a second."""
    loggers = [logging.getLogger(f"nipype.{name}") for name in ("workflow", "interface", "utils")]
    levels, directory = [logger.level for logger in loggers], os.getcwd()
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        os.chdir(directory)
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)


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
    if "BrokenProcessPool" in str(error):
        return errors.UserError(
            "A worker was killed, most likely for lack of memory. Lower --nprocs."
        )
    if found := re.search(r"Job id \((\d+)\) finished or terminated", str(error)):
        return errors.UserError(
            f"Job {found[1]} ended without a result. See its log in the work folder."
        )
    return None
