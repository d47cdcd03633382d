"""From files to a matrix and a design."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sidernipype.analysis import steps
from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.plan import make_plan
from sidernipype.config.options import Options, checked
from sidernipype.config.study import load_study
from sidernipype.datasets.jobs import Job
from sidernipype.datasets.listed import LISTS, maps_from_lists
from sidernipype.datasets.maps import MapFile
from sidernipype.datasets.selection import Selection, select_listed
from sidernipype.datasets.tables import to_tsv
from sidernipype.images.masking import mask_maps
from sidernipype.images.matrix import Matrix
from sidernipype.images.participant import run_job
from sidernipype.images.store import Store, read_maps
from sidernipype.interfaces.base import (
    Directory,
    File,
    Spec,
    Step,
    TraitedSpec,
    file_state,
    load,
    save,
    traits,
)
from sidernipype.outputs.folder import prepare
from sidernipype.utils.errors import UsageError
from sidernipype.utils.files import digest, read_json, write_bytes, write_json


def load_matrix(folder: str) -> Matrix:
    return replace(load(Path(folder, "matrix.pickle")), path=Path(folder, "maps.float32"))


def _load_selection(path: str) -> Selection:
    return Selection.from_json(read_json(path)["selection"])


class _MakeMapsInputs(Spec):
    jobs = traits.List(mandatory=True, nohash=True, desc="one subject's jobs")
    output_dir = Directory(mandatory=True, nohash=True)


class _MakeMapsOutputs(TraitedSpec):
    out_files = traits.List(traits.Str)


class MakeMaps(Step):
    """Make a subject's maps from FEAT or SPM results or preprocessed runs, unless they are up to date."""

    input_spec, output_spec, _always_run = _MakeMapsInputs, _MakeMapsOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        prepare(Path(self.inputs.output_dir))
        for job in self.inputs.jobs:
            run_job(Job(**job))
        return {"out_files": [out["path"] for job in self.inputs.jobs for out in job["outputs"]]}


class _Lists(TraitedSpec):
    in_files = traits.Any(desc="the maps; this and the next six may be nested lists")
    labels = traits.Any(desc="each map's condition; None, '' or 'n/a' where it is unknown")
    subjects = traits.Any()
    datasets = traits.Any()
    experiments = traits.Any()
    sessions = traits.Any()
    runs = traits.Any()


class _ListInputs(Spec, _Lists):
    after = traits.Any(nohash=True, desc="anything that must be done first")


class ListMaps(Step):
    """Hand on lists of maps, once the maps exist."""

    input_spec, output_spec, _always_run = _ListInputs, _Lists, True

    def compute(self, folder: Path) -> dict[str, Any]:
        return {name: getattr(self.inputs, name) for name in LISTS}


class _CollectInputs(_ListInputs):
    covariates_file = File(exists=True, resolve=True, desc="a table with a row for each subject")
    target = traits.Str(desc="the target experiment; the others are sources")
    input = traits.Any(
        nohash=True, desc="in place of the lists: a dataset or a table of finished maps"
    )
    options = traits.Dict(usedefault=True, desc="analysis options, by their Python names")
    selection = traits.Instance(
        Selection, nohash=True, desc="in place of all that: maps already selected"
    )


class _CollectOutputs(TraitedSpec):
    selection_file = File(exists=True)
    out_files = traits.List(traits.Str, desc="the maps in use")


class CollectMaps(Step):
    """The maps of one analysis, with their labels and covariates."""

    input_spec, output_spec, _always_run = _CollectInputs, _CollectOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        selection = self.given("selection") or self._select(folder)
        files = selection.used.files
        state = digest([file_state(Path(path)) for file in files for path in file[:2] if path])
        content = {"selection": selection.to_json(), "state": state}
        return {
            "selection_file": write_json(folder / "selection.json", content),
            "out_files": [file.path for file in files],
        }

    def _select(self, folder: Path) -> Selection:
        options = self.inputs.options | (
            {"task": target} if (target := self.given("target")) else {}
        )
        if self.given("input") is None:
            maps = maps_from_lists(
                {name: self.given(name) for name in LISTS}, self.given("covariates_file")
            )
            return select_listed(maps, checked(Options, options))
        plan = make_plan(load_study(self.inputs.input, **options), folder)
        if plan.jobs or len(plan.analyses) > 1:
            raise UsageError(
                "CollectMaps takes the finished maps of one target. Use init_study_wf."
            )
        return plan.analyses[0].selection


class _ReadInputs(Spec):
    files = traits.Any(mandatory=True, desc="for each map: its path, right hemisphere, CIFTI row")
    after = traits.Any(nohash=True, desc="anything that must be done first")


class _ReadOutputs(TraitedSpec):
    store = Directory(exists=True)


class ReadMaps(Step):
    """Read maps once, for all the analyses that use them."""

    input_spec, output_spec = _ReadInputs, _ReadOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        (folder := folder / "store").mkdir(exist_ok=True)
        files = (MapFile(*file) for file in self.inputs.files)
        save(
            read_maps(files, folder / "values", self.inputs.n_threads).records,
            folder / "records.pickle",
        )
        return {"store": folder}


class _MaskInputs(Spec):
    selection_file = File(exists=True, resolve=True, mandatory=True)
    store = Directory(exists=True, desc="from ReadMaps; without it, the maps are read here")
    mask_file = File(exists=True, resolve=True, desc="by default the mask is found from the maps")
    published = traits.Bool(False, usedefault=True, desc="mask and scale as the SIDeR paper does")


class _MaskOutputs(TraitedSpec):
    matrix = Directory(exists=True, desc="the masked maps and their Gram matrix")
    selection_file = File(exists=True, desc="without the empty maps")
    mask_files = traits.List(File(exists=True))


class MaskMaps(Step):
    """Bring the maps to the target's grid, mask them, and compute their Gram matrix."""

    input_spec, output_spec = _MaskInputs, _MaskOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        inputs, selection = self.inputs, _load_selection(self.inputs.selection_file)
        (own := folder / "matrix").mkdir(exist_ok=True)
        if shared := self.given("store"):
            store = Store(Path(shared, "values"), load(Path(shared, "records.pickle")))
        else:
            store = read_maps(selection.used.files, folder / "values", inputs.n_threads)
        selection, matrix = mask_maps(
            selection, store, own, self.given("mask_file"), inputs.published, inputs.n_threads
        )
        (folder / "values").unlink(missing_ok=True)
        for pooled in {False, inputs.published and bool(selection.sources)}:
            np.save(matrix.gram_file(pooled), steps.gram(matrix, pooled, inputs.n_threads))
        selection = steps.mark_alike(selection, np.load(matrix.gram_file(False), "r"))
        save(matrix, own / "matrix.pickle")
        return {
            "matrix": own,
            "selection_file": write_json(
                folder / "masked.json", {"selection": selection.to_json()}
            ),
            "mask_files": list(
                map(str, matrix.save(np.ones(len(matrix.index)), folder / "desc-mask_contrast-all"))
            ),
        }


class _EncodeInputs(Spec):
    selection_file = File(exists=True, resolve=True, mandatory=True, desc="from MaskMaps")
    options = traits.Dict(usedefault=True, desc="analysis options, by their Python names")


class _EncodeOutputs(TraitedSpec):
    analysis_file = File(exists=True)
    design_file = File(exists=True, desc="each map's codes and encoded covariates, as a table")


class EncodeCovariates(Step):
    """Check that the maps can give a meaningful score, and encode labels and covariates."""

    input_spec, output_spec = _EncodeInputs, _EncodeOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        selection = _load_selection(self.inputs.selection_file)
        analysis = Analysis(selection, checked(Options, self.inputs.options))
        design = analysis.design
        codes = {
            name: getattr(design, name)
            for name in ("people", "families", "experiments", "runs", "sites")
        }
        table = pd.DataFrame({"path": list(analysis.maps.path), **codes})
        table = table.join(pd.DataFrame(design.covariates).add_prefix("covariate"))
        return {
            "analysis_file": save(analysis, folder / "analysis.pickle"),
            "design_file": write_bytes(folder / "design.tsv", to_tsv(table)),
        }
