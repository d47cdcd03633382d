"""Interfaces that turn collected maps into a matrix and a design."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.preparing import prepare_matrix
from sidernipype.config.options import SELECTING, Options, names_of
from sidernipype.datasets.library import is_saved
from sidernipype.datasets.maps import MapFile
from sidernipype.datasets.tables import to_tsv
from sidernipype.images.store import Store, read_maps
from sidernipype.interfaces.base import Directory, File, Spec, Step, TraitedSpec, traits
from sidernipype.interfaces.fields import AbsoluteFile, Flat, option_traits, set_values, with_traits
from sidernipype.interfaces.handover import Handover
from sidernipype.learning.encoding import encode
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.files import require, write_bytes


class _ReadInputs(Spec):
    files = traits.List(
        traits.Tuple(File, traits.Str, traits.Str, traits.Str),
        mandatory=True,
        desc="for each map, the fields of a MapFile",
    )
    after = Flat(traits.Str, nohash=True, desc="files or folders that must be made first")


class _ReadOutputs(TraitedSpec):
    store = Directory(exists=True, desc="each map's values as .npy, and index.json")


class ReadMaps(Step):
    """Read maps once, for all the analyses that use them."""

    input_spec, output_spec = _ReadInputs, _ReadOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        files = (MapFile(*file) for file in self.inputs.files)
        own = self.new_folder(folder, "store")
        read_maps(files, own, self.inputs.threads()).save()
        return {"store": own}


class _ChainInputs(Spec):
    selection_file = AbsoluteFile(exists=True, mandatory=True, desc="from the interface before")
    options = traits.Dict(
        traits.Str, usedefault=True, desc="options by their Python names; a typed input wins"
    )


class _MaskInputs(with_traits(_ChainInputs, option_traits("preset", "reduce", "library"))):  # type: ignore[misc]
    mask_file = AbsoluteFile(exists=True, desc="the voxels to use; by default found from the maps")
    library_file = AbsoluteFile(
        exists=True, desc="from LearnLibrary; without it, `library` is learned here"
    )
    spaces = Flat(traits.Str, desc="templates in which the library may be, besides the target's")
    store = Directory(exists=True, desc="from ReadMaps; without it, the maps are read here")


class _MaskOutputs(TraitedSpec):
    matrix = Directory(
        exists=True, desc="maps.npy (maps by voxels), the mask, gram.npy and matrix.json"
    )
    selection_file = File(exists=True, desc="as from CollectMaps, without the empty maps")
    mask_files = traits.List(File(exists=True), desc="the mask; for GIFTI, of each hemisphere")


class MaskMaps(Step):
    """Bring the maps to the target's grid, mask them, and compute their Gram matrix."""

    input_spec, output_spec = _MaskInputs, _MaskOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        typed = set_values(self.inputs, "option") | {"mask": self.given("mask_file")}
        handover = Handover.load(self.inputs.selection_file).continued(self.inputs.options, typed)
        learned = self.given("library_file")
        if learned and all(map(is_saved, handover.options.library)):
            handover, learned = (
                handover.given({}, {"library": [*handover.options.library, learned]}),
                None,
            )
        own, shared = self.new_folder(folder, "matrix"), self.given("store")
        selection = prepare_matrix(
            handover.selection,
            Store.load(Path(shared)) if shared else None,
            handover.options,
            own,
            self.inputs.threads(),
            learned and Path(learned),
            self.given("spaces") or [],
        )
        return {
            "matrix": own,
            "selection_file": replace(handover, selection=selection).save(
                folder / self.named("masked", ".json")
            ),
            "mask_files": sorted(map(str, own.glob("mask*"))),
        }


_ENCODING = [
    name for name in names_of(Options) if name not in (*SELECTING, "mask", "save_library", "cross")
]


class _EncodeInputs(with_traits(_ChainInputs, option_traits(*_ENCODING))):  # type: ignore[misc]
    pass


class _EncodeOutputs(TraitedSpec):
    analysis_file = File(exists=True, desc="JSON: the maps with their labels, and all options")
    covariate_matrix = File(exists=True, desc="TSV: each map's path, and its encoded covariates")
    design_file = File(
        exists=True,
        desc="TSV: also the codes of each map's person, family, experiment, run and site",
    )


class EncodeCovariates(Step):
    """Check that the maps can give a meaningful score, and encode their covariates."""

    input_spec, output_spec = _EncodeInputs, _EncodeOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        masked = Handover.load(self.inputs.selection_file)
        handover = masked.continued(self.inputs.options, set_values(self.inputs, "option"))
        before, options = masked.options, handover.options
        handover = replace(handover, needs_masking=before.masking != options.masking)
        analysis = Analysis(handover.selection, options).checked()
        design, matrix = analysis.design, covariate_matrix(analysis)
        codes = {
            name: getattr(design, name)
            for name in ("people", "families", "experiments", "runs", "sites")
        }
        table = pd.DataFrame({"path": list(analysis.maps.names), **codes})
        table = table.join(pd.DataFrame(design.covariates).add_prefix("covariate"))
        return {
            "analysis_file": handover.save(folder / self.named("analysis", ".json")),
            "covariate_matrix": write_bytes(
                folder / self.named("covariates", ".tsv"), to_tsv(matrix, None)
            ),
            "design_file": write_bytes(folder / self.named("design", ".tsv"), to_tsv(table)),
        }


def covariate_matrix(analysis: Analysis) -> pd.DataFrame:
    return pd.concat(
        [analysis.maps.names, encode(analysis.covariates, analysis.design.n_train)], axis=1
    )


def with_covariate_matrix(analysis: Analysis, path: str) -> Analysis:
    """The analysis with the covariates in a file, whose rows are matched by `path` if it has that."""
    if require(path).read_bytes() == to_tsv(covariate_matrix(analysis), None):
        return analysis
    table, paths = pd.read_csv(path, sep="\t"), list(analysis.maps.names)
    if "path" in table and list(table["path"]) != paths:
        if table["path"].duplicated().any() or not set(paths) <= set(table["path"]):
            raise DataError(f"{path} must have one row for the path of each map in use.")
        table = table.set_index("path").loc[paths]
    if len(table) != len(paths):
        raise DataError(f"{path} has {len(table)} rows below its header, for {len(paths)} maps.")
    table = table.drop(columns="path", errors="ignore")
    if len(text := table.select_dtypes(exclude=["number", "bool"]).columns):
        raise DataError(
            f"In {path}, the column {listing(text)} holds more than numbers. Encode it."
        )
    return replace(analysis, own_covariates=table.astype(float)).checked()
