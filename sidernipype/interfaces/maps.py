"""Interfaces that make, list and collect maps."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sidernipype.analysis.plan import make_plan
from sidernipype.analysis.sizes import size_of
from sidernipype.config.options import (
    FIRST_LEVEL,
    SELECTING,
    Inputs,
    Options,
    build,
    checked,
    names_of,
)
from sidernipype.config.study import load_study
from sidernipype.datasets.features import feature_query
from sidernipype.datasets.jobs import Job
from sidernipype.datasets.listed import LISTS, maps_from_lists
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.participants import known_of_people
from sidernipype.datasets.selection import Selection, select_listed
from sidernipype.datasets.tables import to_tsv
from sidernipype.datasets.wanted import Wanted
from sidernipype.images.participant import run_job
from sidernipype.images.reading import plain_files
from sidernipype.interfaces.base import (
    Directory,
    File,
    Spec,
    Step,
    TraitedSpec,
    state_of,
    traits,
)
from sidernipype.interfaces.fields import (
    AbsoluteFile,
    AbsolutePath,
    Flat,
    Name,
    option_traits,
    set_values,
    with_traits,
)
from sidernipype.interfaces.handover import Handover
from sidernipype.outputs.folder import prepare
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.files import write_bytes
from sidernipype.utils.progress import tracked


class _MakeInputs(Spec):
    jobs = traits.List(
        traits.Dict, mandatory=True, nohash=True, desc="one subject's jobs, as planned"
    )
    output_dir = Directory(
        mandatory=True, nohash=True, desc="the output folder that the maps go to"
    )


class _MakeOutputs(TraitedSpec):
    out_files = traits.List(File, desc="the maps")


class MakeMaps(Step):
    """Make a subject's maps from FEAT or SPM results or preprocessed runs, unless they are up to date."""

    input_spec, output_spec, _always_run = _MakeInputs, _MakeOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        prepare(Path(self.inputs.output_dir))
        for job in tracked(self.inputs.jobs):
            run_job(Job(**job))
        return {"out_files": [out["path"] for job in self.inputs.jobs for out in job["outputs"]]}


class _PlannedInputs(Spec):
    planned = traits.Str(
        mandatory=True, nohash=True, desc="what the workflow's builder found, as JSON"
    )
    after = Flat(traits.Str, nohash=True, desc="files or folders that must be made first")


class _ListOutputs(TraitedSpec):
    in_files = traits.List(File, desc="a file for each map, or for each of its hemispheres")
    labels = traits.List(traits.Str, desc="each file's condition")
    subjects = traits.List(traits.Str, desc="each file's subject")
    datasets = traits.List(traits.Str, desc="each file's dataset")
    experiments = traits.List(traits.Str, desc="each file's experiment")
    sessions = traits.List(traits.Str, desc="each file's session")
    runs = traits.List(traits.Str, desc="each file's run")
    covariates_file = File(exists=True, desc="what is known of each subject")


class ListMaps(Step):
    """Hand on a table of maps as lists, once the maps exist."""

    input_spec, output_spec, _always_run = _PlannedInputs, _ListOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        maps = MapTable.of(**json.loads(self.inputs.planned))
        rows = maps.frame.assign(path=plain_files(maps.files, folder)).explode("path")
        outputs: dict[str, Any] = {name: list(rows[column]) for name, column in LISTS.items()}
        return outputs | {
            "covariates_file": write_bytes(
                folder / "participants.tsv", to_tsv(known_of_people(maps))
            )
        }


class _CollectOutputs(TraitedSpec):
    selection_file = File(exists=True, desc="JSON: the maps with their labels, and the options")
    out_files = traits.List(File, desc="the maps in use")
    size = traits.Tuple(
        *[traits.Int] * 3,
        desc="the number of maps, about their bytes, and the number of conditions",
    )


class PlannedMaps(Step):
    """As CollectMaps, for maps that were selected when the workflow was built."""

    input_spec: type = _PlannedInputs
    output_spec, _always_run = _CollectOutputs, True

    def select(self, folder: Path) -> Handover:
        content = json.loads(self.inputs.planned)
        return Handover(Selection.from_json(content["selection"]), content["options"])

    def compute(self, folder: Path) -> dict[str, Any]:
        handover = self.select(folder)
        maps = handover.selection.used

        return {
            "selection_file": replace(
                handover, state=state_of(maps, handover.options.weights)
            ).save(folder / self.named("selection", ".json")),
            "out_files": list(maps.path),
            "size": tuple(size_of(maps, handover.selection.conditions)),
        }


_FINDING = [name for name in names_of(Inputs) if name not in FIRST_LEVEL]


class ListedInputs(Spec):
    in_files = Flat(
        AbsoluteFile,
        desc="the maps, or with features their tables; this list and the next six may be nested",
    )
    labels = Flat(Name, desc="each map's condition; None, '' or 'n/a' where it is unknown")
    subjects = Flat(Name, desc="each map's subject")
    datasets = Flat(Name, desc="each map's dataset; a subject's label holds within it")
    experiments = Flat(Name, desc="each map's experiment")
    sessions = Flat(Name, desc="each map's session")
    runs = Flat(Name, desc="each map's run")
    covariates_file = AbsoluteFile(exists=True, desc="a table with a row for each subject")
    options = traits.Dict(
        traits.Str, usedefault=True, desc="options by their Python names, for the whole chain"
    )


def listed_maps_of(step: Step, values: dict[str, Any]) -> tuple[MapTable, Options]:
    """The maps that a step's `ListedInputs` give, and its checked options."""
    patterns = build(Inputs, values).features
    values = {name: value for name, value in values.items() if name != "features"}
    if finding := [name for name in values if name in names_of(Inputs)]:
        raise UsageError(f"{listing(finding)} chooses among the maps of `input`, which is not set.")
    options, lists = checked(Options, values), {name: step.given(name) for name in LISTS}
    features = feature_query([] if options.reduce else patterns, Wanted.of([options]).columns)
    return maps_from_lists(lists, step.given("covariates_file"), features), options


class _CollectInputs(with_traits(ListedInputs, option_traits(*SELECTING[1:], *_FINDING))):  # type: ignore[misc]
    input = AbsolutePath(
        hash_files=False, desc="in place of the lists: a dataset, a table or a study file"
    )
    target = Name(desc="the target experiment; with lists, the others are its sources")


class CollectMaps(PlannedMaps):
    """The finished maps of one analysis, with their labels and covariates."""

    input_spec = _CollectInputs

    def select(self, folder: Path) -> Handover:
        loose, typed = dict(self.inputs.options), set_values(self.inputs, "option")
        typed |= {"task": target} if (target := self.given("target")) else {}
        if self.given("input") is None:
            maps, options = listed_maps_of(self, loose | typed)
            loose, typed = (
                {k: v for k, v in own.items() if k != "features"} for own in (loose, typed)
            )
            if options.cross:
                raise UsageError("cross stands for several analyses. Use DecodeEachPair.")
            return Handover(select_listed(maps, options)).given(loose, typed)

        plan = make_plan(load_study(self.inputs.input, **loose | typed), folder)
        if plan.jobs or len(plan.analyses) > 1:
            raise UsageError(
                "CollectMaps takes the finished maps of one target. Use init_study_wf."
            )
        return Handover(plan.analyses[0].selection).given(asdict(plan.analyses[0].options), {})
