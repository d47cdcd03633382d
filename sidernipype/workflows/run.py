"""Run a study, from the command or from a notebook."""

import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sidernipype.analysis.plan import Plan, describe
from sidernipype.config.options import Resources, build
from sidernipype.config.resources import GB
from sidernipype.outputs.folder import PRIVATE, exclusive, prepare
from sidernipype.outputs.study_results import StudyResults
from sidernipype.utils.errors import OutputError, UsageError
from sidernipype.workflows.plugins import choose_plugin, execute, submits_jobs
from sidernipype.workflows.progress import Progress, Underway, log_step
from sidernipype.workflows.study import build_workflow, prepare_run

logger = logging.getLogger(__name__)
_TEMPORARY = "sidernipype-work-"


def run_study(input: str | Path, output_dir: str | Path, **options: Any) -> StudyResults:
    """Do what `sidernipype INPUT OUTPUT_DIR group` does. Keywords are the command's options.

    A mistake in the input or the options raises `sidernipype.UserError`.
    """
    if not isinstance(results := run_level(input, output_dir, "group", options), StudyResults):
        raise UsageError(
            "dry_run is for the command. In Python, `init_study_wf` checks without running."
        )
    return results


def run_level(
    input: str | Path,
    output_dir: str | Path,
    level: str,
    options: dict[str, Any],
    show: Callable[[Underway], None] = log_step,
) -> StudyResults | str:
    """The results of a group run, or else a few lines on what was done or would be."""
    resources = build(Resources, options)
    plan, folder, budget = prepare_run(input, output_dir, level, options)
    plugin, arguments = choose_plugin(resources, budget)
    if resources.dry_run:
        return describe(plan)
    try:
        with contextlib.ExitStack() as stack:
            if level == "group":
                stack.enter_context(exclusive(folder / PRIVATE))
            prepare(folder)
            work = stack.enter_context(
                _work_folder(resources.work_dir, folder, level, submits_jobs(plugin))
            )
            _check_disk(plan, work)
            workflow = build_workflow(plan, folder, budget, level)
            workflow.base_dir = str(work)
            graph = execute(workflow, plugin, arguments, Progress(workflow, show))
            if level != "group":
                return f"{len(set(plan.maps.files))} maps are ready; {folder} has those that had to be made."
            outputs = {n.name: n.result.outputs for n in graph if n.name in ("report", "publish")}
            results = StudyResults(folder, list(map(Path, outputs["publish"].weight_maps)))
    except OSError as error:
        if error.errno is None:
            raise
        raise OutputError(
            f"{error.filename or folder} cannot be written: {error.strerror}. Use another folder."
        ) from None
    for caution in outputs["report"].cautions:
        logger.warning(caution)
    return results


@contextlib.contextmanager
def _work_folder(given: Path | None, output: Path, level: str, shared: bool) -> Iterator[Path]:
    """A group run keeps its work under -w. Any other work is temporary, unless the run crashes.

    Participant runs may share a work folder, so each has its own within it. Cluster jobs need
    one that every node can see, which the output folder is.
    """
    if given and level == "group":
        with exclusive(given / "sidernipype"):
            yield given / "sidernipype"
        return
    note = output / PRIVATE / "work"
    if (
        level == "group"
        and note.exists()
        and (left := Path(os.fsdecode(note.read_bytes()))).name.startswith(_TEMPORARY)
    ):
        shutil.rmtree(left, ignore_errors=True)  # A run that was killed left it behind.
    if parent := given or (output / PRIVATE if shared else None):
        parent.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix=_TEMPORARY, dir=parent))
    try:
        if level == "group":
            note.write_bytes(bytes(work))
        yield work
    finally:
        if (work / "crashes").exists():
            logger.error("The failed step's traceback is in %s.", work / "crashes")
        else:
            shutil.rmtree(work, ignore_errors=True)
            if level == "group":
                note.unlink(missing_ok=True)


def _check_disk(plan: Plan, work: Path) -> None:
    """Refuse a run that would fill the disk. Earlier work counts as free, as it is reused or replaced."""
    kept = sum(path.stat().st_size for path in work.rglob("*") if path.is_file())
    if (needed := plan.disk_needed()) > (free := shutil.disk_usage(work).free) + kept:
        raise OutputError(
            f"The work needs about {needed / GB:.3g} GB of disk, and {work.parent} has {free / GB:.3g} GB "
            "free. Free some space, or give another folder with -w."
        )
