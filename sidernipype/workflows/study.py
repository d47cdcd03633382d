"""A whole study: each subject's maps, one reading of them, every analysis, and the report."""

import json
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from sidernipype import interfaces
from sidernipype.analysis.first_level_options import provenance
from sidernipype.analysis.library import check_destination
from sidernipype.analysis.plan import Plan, make_plan
from sidernipype.analysis.sizes import library_memory, memory_of, size_of
from sidernipype.config.options import Resources, build, names_of
from sidernipype.config.resources import GB, Budget
from sidernipype.config.study import load_study
from sidernipype.datasets.jobs import Job
from sidernipype.datasets.listed import LISTS
from sidernipype.interfaces.results import IMAGE_OUTPUTS
from sidernipype.outputs.folder import check_output
from sidernipype.utils.errors import UsageError
from sidernipype.utils.files import as_path, digest
from sidernipype.workflows.decoding import TABLE_OUTPUTS, add_analysis, add_library, selecting
from sidernipype.workflows.nodes import JobNode, Workflow, identity, merged, quick

_OUTPUTS = [*IMAGE_OUTPUTS, *TABLE_OUTPUTS]


def init_study_wf(
    input: str | Path, output_dir: str | Path, name: str = "study_wf", **options: Any
) -> Workflow:
    """What `sidernipype INPUT OUTPUT_DIR group` runs. Keywords are the command's options.

    The maps are found, and the options checked, when the workflow is built.
    outputnode: as of `init_sider_wf`, with all files in `output_dir`.
    """
    return build_workflow(*prepare_run(input, output_dir, "group", options), name)


def init_first_level_wf(
    input: str | Path, output_dir: str | Path, name: str = "first_level_wf", **options: Any
) -> Workflow:
    """What `sidernipype INPUT OUTPUT_DIR participant` runs. Keywords are the command's options.

    outputnode: in_files, labels, subjects, datasets, experiments, sessions, runs and covariates_file,
        which connect to the inputnode of `init_sider_wf` or `init_msl_wf`.
    """
    plan, folder, budget = prepare_run(input, output_dir, "participant", options)
    if plan.study.inputs.features:
        raise UsageError("Features need no first level. Give their table to init_sider_wf.")
    workflow = build_workflow(plan, folder, budget, name)
    return _list_maps(workflow, plan, workflow.get_node("made"))


def prepare_run(
    input: str | Path, output_dir: str | Path, level: str, options: dict[str, Any]
) -> tuple[Plan, Path, Budget]:
    """Plan a run, and refuse it now if it cannot finish. Writes nothing."""
    resources, folder = build(Resources, options), as_path(output_dir, "output_dir")
    budget = Budget.of(resources)
    study = load_study(input, **{k: v for k, v in options.items() if k not in names_of(Resources)})
    check_output(folder, [study.path])
    plan = make_plan(study, folder, level, thorough=resources.dry_run)
    check_output(folder, plan.inputs())
    for analysis, library in zip(plan.analyses, plan.libraries):
        budget.check("library", len(library), needed := library_memory(library))
        size = size_of(analysis.maps, analysis.classes)
        budget.check(
            analysis.selection.name, size.n_maps, memory_of(size, analysis.options, needed)
        )
    kept = {
        (own.options.save_library, digest([own.options.library, own.options.reduce]))
        for own in plan.analyses
    }
    for path, n_libraries in Counter(path for path, _ in kept if path).items():
        check_destination(path)
        if n_libraries > 1:
            raise UsageError(
                f"--save-library {path}: the analyses have differing libraries. Name a file for each."
            )
    return plan, folder, budget


def build_workflow(plan: Plan, output_dir: Path, budget: Budget, name: str) -> Workflow:
    workflow = Workflow(name)
    makers = []
    for number, jobs in enumerate(plan.jobs):
        memory = min(budget.memory, GB + max(_run_bytes(job) for job in jobs))
        make = interfaces.MakeMaps(jobs=list(map(asdict, jobs)), output_dir=output_dir)
        makers.append(
            (
                JobNode(make, f"subject_{number}", "making the subjects' maps", memory=memory),
                "out_files",
            )
        )
    made = merged(workflow, "made", makers) if makers else None
    if not plan.analyses:
        return workflow
    files = sorted({tuple(file) for file in plan.maps.files})
    read = JobNode(
        interfaces.ReadMaps(files=files), "read", f"reading {len(files)} maps", budget.threads
    )
    if made:
        workflow.connect(made, "out", read, "after")
    outcomes, learners = [], dict[str, Any]()
    for number, analysis in enumerate(plan.analyses):
        own, options = Workflow(f"analysis_{number}"), analysis.options
        planned = json.dumps(
            {"selection": analysis.selection.to_json(), "options": selecting(options)}, default=str
        )
        mask, _ = add_analysis(
            own,
            quick(interfaces.PlannedMaps(planned=planned), "collect"),
            options,
            budget,
            analysis,
        )
        workflow.connect([(read, own, [("store", "collect.after"), ("store", "mask.store")])])
        mask.memory = partial(
            memory_of, options=options, library=library_memory(plan.libraries[number])
        )
        mask.inputs.spaces = plan.study.inputs.space
        if len(maps := plan.libraries[number]):
            # Analyses that have the same library share its nodes.
            key = digest([options.library, options.reduce, options.family, options.save_library])
            if key not in learners:
                find, name = (
                    interfaces.FindLibrary(planned=json.dumps(maps.to_json())),
                    f"library_{len(learners)}",
                )
                learners[key] = add_library(
                    workflow, name, find, options, budget, library_memory(maps)
                )
                if made:
                    workflow.connect(made, "out", workflow.get_node(f"{name}_maps"), "after")
            workflow.connect(learners[key], "library_file", own, "mask.library_file")
        outcomes.append((own, "weights.outcome"))
    settings = {
        "input": plan.study.path,
        **asdict(plan.study.inputs),
        **provenance(plan.first_level),
    }
    settings["experiments"] = {name: asdict(e) for name, e in plan.study.experiments.items()}
    report = quick(
        interfaces.WriteReport(found=json.dumps(plan.found.to_json()), settings=settings), "report"
    )
    publish = quick(interfaces.Publish(output_dir=output_dir), "publish")
    workflow.connect([
        (merged(workflow, "outcomes", outcomes), report, [("out", "outcomes")]),
        (merged(workflow, "drawn", [(own, "figures.out") for own, _ in outcomes]), report, [("out", "figures")]),
        (report, publish, [("results", "results")]),
        (publish, identity("outputnode", _OUTPUTS), [(field, field) for field in _OUTPUTS]),
    ])  # fmt: skip
    return workflow


def _run_bytes(job: Job) -> int:
    """A GLM holds its run in single precision, which may take several times the compressed file's bytes."""
    return 8 * Path(job.files["bold"]).stat().st_size if "bold" in job.files else 0


def _list_maps(workflow: Workflow, plan: Plan, made: Any) -> Workflow:
    # Each experiment gives its z-maps, else its t-maps, else its effects.
    maps = plan.maps[
        plan.maps.statistic == plan.maps.statistic.groupby(plan.maps.experiment).transform("max")
    ]
    listed = quick(interfaces.ListMaps(planned=json.dumps(maps.to_json())), "listed")
    outputs = [*LISTS, "covariates_file"]
    if made:
        workflow.connect(made, "out", listed, "after")
    workflow.connect(
        [(listed, identity("outputnode", outputs), [(name, name) for name in outputs])]
    )
    return workflow
