"""Everything that can be found out, and found wrong, before any long work."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.first_level_options import (
    check_applied,
    options_that_made,
    with_earlier_options,
)
from sidernipype.analysis.lineup import method_params
from sidernipype.analysis.models import model_features, with_model_labels
from sidernipype.analysis.sizes import map_bytes, size_of
from sidernipype.config.options import Inputs
from sidernipype.config.study import Study
from sidernipype.datasets.catalogue import Catalogue
from sidernipype.datasets.checks import check_listed_once
from sidernipype.datasets.jobs import Job
from sidernipype.datasets.layouts import Layouts
from sidernipype.datasets.making import jobs_by_subject
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.selection import check_problems
from sidernipype.images.first_level import check_patterns
from sidernipype.images.participant import check_job, pending
from sidernipype.images.reading import inspect
from sidernipype.utils.errors import UsageError, UserError, raise_together
from sidernipype.utils.files import require


@dataclass(frozen=True)
class Plan:
    study: Study
    found: MapTable  # every map
    maps: MapTable  # the selected ones
    jobs: list[list[Job]]  # by subject, those with something left to do
    analyses: list[Analysis]
    #: For each analysis, the maps that its library is to be learned from.
    libraries: list[MapTable]
    #: By experiment, the first-level options that make its maps.
    first_level: dict[str, list[dict[str, Any]]]

    def inputs(self) -> list[Any]:
        """Every file and folder that the run reads and did not make."""
        inputs, options = self.study.inputs, [analysis.options for analysis in self.analyses]
        given = [
            self.study.path,
            *inputs.derivatives,
            *inputs.dataset.values(),
            inputs.bids_filter_file,
        ]
        given += [e.path for e in self.study.experiments.values()]
        given += [
            path
            for o in options
            for path in (o.mask, o.reduce, *o.atlas, *o.library, *o.weights, *o.mesh)
        ]
        return [*filter(None, given), *set(self.maps.path[self.maps.job.isna()])]

    def disk_needed(self) -> int:
        """Roughly: each map once as read, and once in each analysis's matrix."""
        matrices = sum(size_of(a.maps).n_bytes + 8 * len(a.maps) ** 2 for a in self.analyses)
        return matrices + sum(map(map_bytes, set(self.maps.path))) * bool(self.analyses)


def make_plan(study: Study, output_dir: Path, level: str = "group", thorough: bool = False) -> Plan:
    """`thorough` also checks each finished map's header. A real run finds such faults when it reads the maps."""
    for _, options in study.analyses:
        method_params(options)
    if features := model_features([options for _, options in study.analyses]):
        study = replace(
            study, inputs=replace(study.inputs, features=study.inputs.features or features)
        )
    study = replace(
        study, analyses=[(name, with_model_labels(own)) for name, own in study.analyses]
    )
    given = study.inputs
    if level == "group":
        study = with_earlier_options(study, output_dir)
    catalogue = Catalogue(
        study, output_dir, Layouts(study.layout, study.inputs.bids_database_dir, save=not thorough)
    )
    try:
        return _plan(catalogue, given, level, thorough)
    except UsageError as error:  # In a dry run, also show what the user could ask for.
        raise (
            UsageError(f"{error}\n\n{_inventory(catalogue.maps)}") if thorough else error
        ) from None


def _plan(catalogue: Catalogue, given: Inputs, level: str, thorough: bool) -> Plan:
    selections = catalogue.analyses() if level == "group" else []
    maps = (
        MapTable.concat([s.used for s, _ in selections])
        if selections
        else catalogue.participant_maps().usable
    )
    by_paths = {tuple(options.library): options for _, options in catalogue.study.analyses}
    learned = {paths: catalogue.library(options) for paths, options in by_paths.items()}
    libraries = [learned[tuple(options.library)] for _, options in selections]
    needed = (
        MapTable.concat([maps, *(own[own.features == ""] for own in learned.values())])
        if selections
        else maps
    )
    problems: list[UserError] = [*check_problems(needed)]
    good = needed[needed.problem == ""]
    jobs = [[job for job in map(pending, own) if job.outputs] for own in jobs_by_subject(good)]
    problems += [problem for own in jobs for job in own for problem in check_job(job)]
    problems += _broken([options.mask for _, options in selections if options.mask], inspect)
    finished = good[good.job.isna() & (good.features == "")]
    rows = defaultdict(list)
    for file in finished.files:
        for path in filter(None, file[:2]):
            rows[path].append(file.row)
    if problems or thorough or any(jobs) or _broken(list(rows), require):
        problems += _broken(list(rows), lambda path: inspect(path, rows[path]))
    raise_together(problems)
    check_applied(given, made := options_that_made(needed), needed)
    if any(jobs):
        confounds = (job.files.get("confounds") for job in needed.job if job)
        check_patterns(
            catalogue.study.inputs.confounds, list(filter(None, dict.fromkeys(confounds)))
        )
    for selection, _ in selections:
        check_listed_once(selection.used)
    analyses = [Analysis(selection, options).checked() for selection, options in selections]
    return Plan(
        catalogue.study, catalogue.maps, maps, list(filter(None, jobs)), analyses, libraries, made
    )


def _broken(paths: list, check: Any) -> list[UserError]:
    problems = []
    for path in paths:
        try:
            check(path)
        except UserError as problem:
            problems.append(problem)
    return problems


def _inventory(maps: MapTable) -> str:
    found = maps.frame.assign(
        space=maps.space.replace("", "not stated"), condition=maps.condition.replace("", "(none)")
    )
    groups = found.groupby(["dataset", "experiment", "condition", "space", "statistic"])
    counts = groups.agg(subjects=("subject", "nunique"), maps=("path", "size")).reset_index()
    return f"Found:\n{counts.to_string(index=False)}"


def describe(plan: Plan) -> str:
    """What `--dry-run` prints."""
    lines = [_inventory(plan.found), ""]
    if n_maps := sum(len(job.outputs) for own in plan.jobs for job in own):
        lines.append(f"Would make {n_maps} maps of {len(plan.jobs)} subjects.")
    elif not plan.analyses:
        lines.append("All maps exist already.")
    for analysis in plan.analyses:
        selection, lineup, scheme = analysis.selection, analysis.lineup, analysis.lineup.scheme
        lines += [
            f"Would run {selection.name}: {' / '.join(selection.conditions) or analysis.options.label_column}"
            f" in {analysis.design.n_people} subjects, {len(analysis.maps)} maps",
            f"  {'trained on' if analysis.options.train_on else 'sources'}: {', '.join(selection.sources) or 'none'}",
            f"  library: {', '.join(map(str, analysis.options.library)) or 'none'}",
            f"  covariates: {', '.join(analysis.covariates) or 'none'}",
            f"  families: {analysis.design.n_families}",
            f"  methods: {', '.join(analysis.lineup.methods or map(str, analysis.options.weights))}",
            f"  {scheme.n_folds} folds × {scheme.repeats} repeats, "
            f"{max(map(lineup.n_permutations, lineup.requested), default=lineup.n_draws)} permutations",
            *_left_out(selection.maps),
        ]
    return "\n".join(lines if plan.analyses else lines + _left_out(plan.found))


def _left_out(maps: MapTable) -> list[str]:
    reasons = maps.reason[maps.reason != ""].value_counts()
    return [f"  left out: {count} maps: {reason}" for reason, count in reasons.items()]
