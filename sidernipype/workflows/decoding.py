"""One analysis: mask, encode, then cross-validate and fit side by side, and end in images."""

from dataclasses import asdict
from typing import Any

from sidernipype import interfaces
from sidernipype.analysis.analysis import Analysis, method_params, requested_methods
from sidernipype.analysis.plan import memory_of
from sidernipype.config.options import Options, Resources, checked
from sidernipype.config.resources import Budget, memory_needed
from sidernipype.datasets.listed import LISTS
from sidernipype.evaluation.permutations import redraws_folds
from sidernipype.learning.registry import METHODS
from sidernipype.workflows.nodes import Node, Workflow, identity, job, merged, quick

_FITS = {
    "sider": interfaces.FitSIDeR,
    "msl": interfaces.FitMSL,
    "msl-ensemble": interfaces.FitMSLEnsemble,
}
#: A block of permutations is about this many fits, or this many columns of a batched one.
_FITS_PER_JOB, _COLUMNS_PER_JOB, _MOST_JOBS = 10_000, 2_000, 100


def init_sider_wf(name: str = "sider_wf", **options: Any) -> Workflow:
    """Decode listed maps with SIDeR. Keywords are analysis options, such as `permutations=0`.

    inputnode: in_files, labels, subjects; optionally datasets, experiments, sessions, runs,
        covariates_file, target (the other experiments are sources) and mask_file.
    outputnode: weight_maps (a list), scores, predictions, report.
    """
    return _init_listed_wf(name, {"method": ["sider"]} | options)


def init_msl_wf(name: str = "msl_wf", **options: Any) -> Workflow:
    """As `init_sider_wf`, with an ensemble of MSL classifiers and a single one."""
    return _init_listed_wf(name, {"method": ["msl-ensemble", "msl"]} | options)


def _init_listed_wf(name: str, values: dict[str, Any]) -> Workflow:
    options = checked(Options, values)
    method_params(options)
    workflow = Workflow(name)
    inputs = [*LISTS, "covariates_file", "target"]
    inputnode = identity("inputnode", [*inputs, "mask_file"])
    outputnode = identity("outputnode", ["weight_maps", "scores", "predictions", "report"])
    collect = quick(interfaces.CollectMaps(options=asdict(options)), "collect")
    report = quick(interfaces.WriteReport(), "report")
    mask, weights = add_analysis(workflow, collect, options, Budget.of(Resources(nprocs=1)))
    if options.mask:
        inputnode.inputs.mask_file = str(options.mask)
    workflow.connect([
        (inputnode, collect, [(field, field) for field in inputs]),
        (inputnode, mask, [("mask_file", "mask_file")]),
        (weights, report, [("outcome", "outcomes")]),
        (weights, outputnode, [("weight_maps", "weight_maps")]),
        (report, outputnode, [(field, field) for field in ("scores", "predictions", "report")]),
    ])  # fmt: skip
    return workflow


def add_analysis(
    workflow: Workflow,
    collect: Node,
    options: Options,
    budget: Budget,
    planned: Analysis | None = None,
) -> tuple[Node, Node]:
    """Add the nodes that follow `collect`, and return the masking and the image-writing one.

    With the analysis planned beforehand, jobs get their true sizes.
    """
    n_maps, memory = (len(planned.maps), memory_of(planned)) if planned else (0, memory_needed(0))
    title = f"{planned.selection.name}: " if planned else ""
    masking = interfaces.MaskMaps(published=options.preset == "published")
    mask = job(masking, "mask", f"{title}masking", budget.threads, memory)
    encode = quick(interfaces.EncodeCovariates(options=asdict(options)), "encode")
    weights = job(interfaces.WeightsToNifti(), "weights", f"{title}images", budget.threads, memory)
    nodes = [
        job(step, name.replace("-", "_"), title + doing, budget.threads_for(n_maps), memory)
        for step, name, doing in _steps(options, budget, planned)
    ]
    workflow.connect([
        (collect, mask, [("selection_file", "selection_file")]),
        (mask, encode, [("selection_file", "selection_file")]),
        *((mask, node, [("matrix", "matrix")]) for node in [*nodes, weights]),
        *((encode, node, [("analysis_file", "analysis_file")]) for node in [*nodes, weights]),
    ])  # fmt: skip
    results = merged(workflow, "results", [(node, "results_file") for node in nodes])
    workflow.connect(results, "out", weights, "results_files")
    return mask, weights


def _steps(
    options: Options, budget: Budget, planned: Analysis | None
) -> list[tuple[Any, str, str]]:
    methods, steps = (
        planned.requested if planned else requested_methods(options),
        list[tuple[Any, str, str]](),
    )
    for method in [*methods, "references"]:
        fit = _FITS.get(method, interfaces.FitMethods)
        steps += [
            (
                interfaces.CrossValidate(methods=[method]),
                f"validate_{method}",
                f"cross-validating {method}",
            ),
            (fit(methods=[method]), f"fit_{method}", f"fitting {method}"),
        ]
    for method in methods:
        n_parts = _permutation_jobs(planned, method) if planned else 1
        for part in range(n_parts):
            permute = interfaces.Permute(methods=[method], part=part, n_parts=n_parts)
            steps.append((permute, f"permute_{method}_{part}", f"permuting {method}"))
        if options.atlas:
            steps.append(
                (
                    interfaces.DecodeRegions(methods=[method]),
                    f"regions_{method}",
                    f"regions of {method}",
                )
            )
    for part in range(n_parts := 4 * budget.cpus * bool(options.searchlight)):
        steps.append(
            (
                interfaces.Searchlight(part=part, n_parts=n_parts),
                f"searchlight_{part}",
                "searchlight",
            )
        )
    if options.figures:
        steps.append((interfaces.TraceCurves(), "curves", "curves for the figures"))
    return steps


def _permutation_jobs(analysis: Analysis, method: str) -> int:
    n, searched = analysis.n_permutations(method), analysis.recipes[method].search != "none"
    size = _COLUMNS_PER_JOB
    redraws = redraws_folds(analysis.design_for(method), analysis.recipes[method])
    if searched or not METHODS[method].batched or redraws:
        fits = analysis.scheme.n_folds * analysis.scheme.repeats
        size = max(
            1,
            _FITS_PER_JOB // (fits * (100 if searched else 1 if METHODS[method].batched else 10)),
        )
    return min(-(-n // size), _MOST_JOBS)
