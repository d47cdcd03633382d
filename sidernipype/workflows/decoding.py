"""One analysis: mask, encode, then cross-validate and fit side by side, and end in images."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from sidernipype import interfaces
from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.lineup import method_params, requested_methods
from sidernipype.analysis.models import model_features, with_model_labels
from sidernipype.analysis.sizes import memory_of
from sidernipype.config.options import SELECTING, Inputs, Options, Resources, build, checked
from sidernipype.config.resources import GB, IDLE, Budget
from sidernipype.datasets.library import is_saved
from sidernipype.datasets.listed import LISTS
from sidernipype.datasets.wanted import Wanted
from sidernipype.interfaces.questions import ASKED, Ask
from sidernipype.interfaces.results import IMAGE_OUTPUTS
from sidernipype.workflows.nodes import JobNode, Node, Workflow, identity, merged, quick

_FITS = {
    fit.method: fit for fit in (interfaces.FitSIDeR, interfaces.FitMSL, interfaces.FitMSLEnsemble)
}
#: The bytes that drawing figures takes.
_DRAWING = 150_000_000
TABLE_OUTPUTS = ["scores", "predictions", "report", "results"]


def init_sider_wf(name: str = "sider_wf", **options: Any) -> Workflow:
    """Decode listed maps with SIDeR. Keywords are analysis options, such as `permutations=0`.

    inputnode: in_files, labels, subjects; optionally datasets, experiments, sessions, runs,
        covariates_file, target (the other experiments are sources) and mask_file.
        With the keyword `features`, in_files are tables, and the other lists are optional.
    outputnode: the lists weight_maps, models and patterns; scores, predictions and report;
        and results, a folder with everything.
    """
    return _init_listed_wf(name, {"method": ["sider"]} | options)


def init_msl_wf(name: str = "msl_wf", **options: Any) -> Workflow:
    """As `init_sider_wf`, with an ensemble of MSL classifiers and a single one."""
    return _init_listed_wf(name, {"method": ["msl-ensemble", "msl"]} | options)


def _init_listed_wf(name: str, values: dict[str, Any]) -> Workflow:
    features = build(Inputs, {"features": values.pop("features", None)}).features
    options = with_model_labels(checked(Options, values))
    features = features or model_features([options])
    method_params(options)
    workflow, inputs = Workflow(name), [*LISTS, "covariates_file", "target"]
    inputnode = identity("inputnode", [*inputs, "mask_file"])
    outputnode = identity("outputnode", [*IMAGE_OUTPUTS, *TABLE_OUTPUTS])
    report = quick(interfaces.WriteReport(), "report")
    # The plugin is not known yet, so the steps that gain from threads choose their number as they run.
    budget = replace(Budget.of(Resources(nprocs=1)), threads=0)
    if options.cross:
        step = interfaces.DecodeEachPair(options=asdict(options) | {"features": features})
        collect = mask = weights = JobNode(step, "pairs", "cross-decoding")
        inputs.remove("target")
    else:
        collecting = selecting(options)
        if features and not options.reduce:  # A column that an option names is no feature.
            named = {name: getattr(options, name) for name in ("covariates", "family")}
            collecting = named | {"features": features, "folds": options.fold_column} | collecting
        collect = quick(interfaces.CollectMaps(options=collecting), "collect")
        mask, weights = add_analysis(workflow, collect, options, budget)
        workflow.connect(workflow.get_node("figures"), "out", report, "figures")
    if not all(map(is_saved, options.library)):
        excluded = list(Wanted.of([options]).columns)
        find = interfaces.FindLibrary(library=options.library, features=features, excluded=excluded)
        learn = add_library(workflow, "library", find, options, budget)
        workflow.connect(learn, "library_file", mask, "library_file")
    workflow.connect([
        (inputnode, collect, [(field, field) for field in inputs]),
        (inputnode, mask, [("mask_file", "mask_file")]),
        (weights, report, [("outcomes" if options.cross else "outcome", "outcomes")]),
        (weights, outputnode, [(field, field) for field in IMAGE_OUTPUTS]),
        (report, outputnode, [(field, field) for field in TABLE_OUTPUTS]),
    ])  # fmt: skip
    return workflow


def selecting(options: Options) -> dict[str, Any]:
    """Each node gets only the options that it needs, so that a change to others does not rerun it."""
    names = SELECTING + ("folds",) * options.within_subject
    return {name: getattr(options, name) for name in names}


def add_library(
    workflow: Workflow, name: str, find: Any, options: Options, budget: Budget, memory: int = 2 * GB
) -> Node:
    """Add the nodes that find, learn and save a library, and return the one that learns."""
    step = interfaces.LearnLibrary(**{"family": options.family} if options.family else {})
    for own in (find, step) if options.reduce else ():
        own.inputs.reduce = options.reduce
    learn = JobNode(step, name, "learning the library", budget.threads, memory)
    workflow.connect(quick(find, f"{name}_maps"), "maps_file", learn, "maps_file")
    if options.save_library:
        keep = quick(interfaces.KeepLibrary(destination=options.save_library), f"{name}_kept")
        workflow.connect(learn, "saved_file", keep, "saved_file")
    return learn


def add_analysis(
    workflow: Workflow,
    collect: Node,
    options: Options,
    budget: Budget,
    planned: Analysis | None = None,
) -> tuple[JobNode, JobNode]:
    """Add the nodes that follow `collect`, and return the masking and the image-writing one.

    The node `figures` lists the folders of the figures.
    """
    title = f"{planned.selection.name}: " if planned else ""
    memory = partial(memory_of, options=options)
    threads = budget.threads_for(len(planned.maps) if planned else 0)
    masking = interfaces.MaskMaps(
        options=options.masking | {"family": options.family} if options.library else options.masking
    )
    mask = JobNode(masking, "mask", f"{title}masking", budget.threads, memory)
    encode = quick(interfaces.EncodeCovariates(options=asdict(options)), "encode")
    weights = JobNode(
        interfaces.WeightsToNifti(), "weights", f"{title}images", budget.threads, memory
    )
    nodes = [
        JobNode(step, name, title + doing, threads, memory)
        for step, name, doing in _steps(options, planned)
    ]
    workflow.connect([
        (collect, mask, [("selection_file", "selection_file")]),
        (mask, encode, [("selection_file", "selection_file")]),
        *((collect, node, [("size", "size")]) for node in [mask, *nodes, weights]),
        *((mask, node, [("matrix", "matrix")]) for node in [*nodes, weights]),
        *((encode, node, [("analysis_file", "analysis_file")]) for node in [*nodes, weights]),
        *((encode, node, [("covariate_matrix", "covariate_matrix")]) for node in nodes),
    ])  # fmt: skip
    results = merged(workflow, "results", [(node, "results_file") for node in nodes])
    workflow.connect(results, "out", weights, "results_files")
    drawing = [
        JobNode(
            interfaces.DrawFigures(sets=name),
            f"draw_{name}",
            f"{title}figures",
            memory=IDLE + _DRAWING,
        )
        for name in ("brain", "charts", "papers")[: 2 + options.figures]
    ]
    workflow.connect([(weights, node, [("outcome", "outcome")]) for node in drawing])
    merged(workflow, "figures", [(node, "figures") for node in drawing])
    return mask, weights


def _steps(options: Options, planned: Analysis | None) -> Iterator[tuple[Ask, str, str]]:
    """For each task of each question: its interface, the name of its node, and its progress line."""
    methods = planned.lineup.requested if planned else requested_methods(options)
    for interface in ASKED:
        question = interface.question
        for task in question.tasks(options, methods, planned) if question.applies(options) else ():
            if interface is interfaces.FitMethods and task.method in _FITS:
                step = _FITS[task.method]()
            else:
                step = interface(methods=task.method) if task.method else interface()
            words = [question.name, task.method.replace("-", "_")]
            if "part" in step.inputs.trait_names():
                step.inputs.trait_set(part=task.part, n_parts=task.n_parts)
                words.append(str(task.part or ""))
            yield step, "_".join(filter(None, words)), question.doing.format(task.method)
