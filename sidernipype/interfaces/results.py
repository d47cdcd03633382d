"""From fits to images, tables and the report."""

import shutil
from pathlib import Path
from typing import Any

from sidernipype.analysis.steps import Results
from sidernipype.datasets.listed import flatten
from sidernipype.datasets.tables import to_tsv
from sidernipype.images.model import apply_model
from sidernipype.interfaces.base import Directory, File, Spec, Step, TraitedSpec, load, save, traits
from sidernipype.interfaces.decoding import AnalysisInputs
from sidernipype.interfaces.maps import load_matrix
from sidernipype.outputs.folder import publish
from sidernipype.outputs.results import Outcome, write_results
from sidernipype.outputs.tables import Tables
from sidernipype.outputs.weights import ImageWriter
from sidernipype.utils.files import write_bytes


def _fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


class _WeightsInputs(AnalysisInputs):
    results_files = traits.Any(
        mandatory=True, desc="one or more, from the Fit interfaces and others"
    )


class _WeightsOutputs(TraitedSpec):
    outcome = Directory(exists=True, desc="for WriteReport")
    weight_maps = traits.List(File(exists=True))


class WeightsToNifti(Step):
    """Turn fits into images on the target's grid: weights, models, patterns and local scores."""

    input_spec, output_spec = _WeightsInputs, _WeightsOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        results = sum(map(load, flatten(self.inputs.results_files)), Results())
        tables, own = (
            Tables(load(self.inputs.analysis_file), results),
            _fresh(folder / "sidernipype_outcome"),
        )
        images = ImageWriter(
            tables, load_matrix(self.inputs.matrix), _fresh(own / "images")
        ).write()
        for held_out in results.held_out.values():
            held_out.models.clear()
        save((tables, images), own / "outcome.pickle")
        return {"outcome": own, "weight_maps": list(map(str, images.weight_maps))}


class _ReportInputs(Spec):
    outcomes = traits.Any(mandatory=True, desc="one for each analysis, from WeightsToNifti")
    found = traits.Any(nohash=True, desc="the table of all maps found; default: the analyses' own")
    settings = traits.Dict(usedefault=True, nohash=True, desc="to record in the description")


class _ReportOutputs(TraitedSpec):
    results = Directory(exists=True, desc="all outputs, laid out as in an output folder")
    report = File(exists=True)
    scores = File(exists=True)
    predictions = File(exists=True)
    cautions = traits.List(traits.Str)


class WriteReport(Step):
    """Write the tables and the report."""

    input_spec, output_spec, _always_run = _ReportInputs, _ReportOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        outcomes = []
        for own in map(Path, flatten(self.inputs.outcomes)):
            tables, images = load(own / "outcome.pickle")
            outcomes.append(Outcome(tables, images, own / "images"))
        results = _fresh(folder / "sidernipype_results")
        return {
            "cautions": write_results(outcomes, self.given("found"), self.inputs.settings, results),
            "results": results,
            "report": results / "report.html",
            "scores": results / "scores.tsv",
            "predictions": results / "predictions.tsv",
        }


class _PublishInputs(Spec):
    results = Directory(exists=True, mandatory=True, nohash=True, desc="from WriteReport")
    output_dir = Directory(mandatory=True, nohash=True)


class _PublishOutputs(TraitedSpec):
    report = traits.Str()
    scores = traits.Str()
    predictions = traits.Str()
    weight_maps = traits.List(traits.Str)


class Publish(Step):
    """Replace the group results in an output folder."""

    input_spec, output_spec, _always_run = _PublishInputs, _PublishOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        results, output = Path(self.inputs.results), Path(self.inputs.output_dir)
        publish(results, output)
        images = (p for p in results.glob("group/*/*_stat-weight_statmap.*") if p.suffix != ".json")
        return {
            "report": output / "report.html",
            "scores": output / "scores.tsv",
            "predictions": output / "predictions.tsv",
            "weight_maps": sorted(str(output / path.relative_to(results)) for path in images),
        }


class _ApplyInputs(Spec):
    model = File(exists=True, resolve=True, mandatory=True, desc="a stat-model image")
    in_files = traits.Any(mandatory=True)
    subjects = traits.Any(desc="if given, each person's decisions are centred")


class _ApplyOutputs(TraitedSpec):
    predictions = File(exists=True)


class ApplyModel(Step):
    """Predict new maps with a shared model."""

    input_spec, output_spec, _always_run = _ApplyInputs, _ApplyOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        subjects = None if self.given("subjects") is None else flatten(self.inputs.subjects)
        table = apply_model(self.inputs.model, flatten(self.inputs.in_files), subjects)
        return {"predictions": write_bytes(folder / "predictions.tsv", to_tsv(table))}
