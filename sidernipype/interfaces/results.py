"""Interfaces that turn results into images, tables and the report."""

import json
from pathlib import Path
from typing import Any

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.results import combine, load_results
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.tables import to_tsv
from sidernipype.images.applying import apply_model
from sidernipype.interfaces.base import Directory, File, Spec, Step, TraitedSpec, traits
from sidernipype.interfaces.fields import AbsoluteFile, Flat, Name
from sidernipype.interfaces.questions import ASKED, AnalysisInputs, opened
from sidernipype.outputs.figures.drawing import SETS, draw
from sidernipype.outputs.folder import publish
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.results import write_results
from sidernipype.utils.files import write_bytes

#: Outputs that list images, and the `stat` in those images' names.
IMAGE_OUTPUTS = {"weight_maps": "weight", "models": "model", "patterns": "pattern"}


class Images(TraitedSpec):
    weight_maps = traits.List(
        File(exists=True), desc="each method's weights on standardised voxels"
    )
    models = traits.List(File(exists=True), desc="the requested methods' models, for ApplyModel")
    patterns = traits.List(File(exists=True), desc="the requested methods' forward patterns")


class _Tables(TraitedSpec):
    report = File(exists=True, desc="report.html")
    scores = File(exists=True, desc="scores.tsv")
    predictions = File(exists=True, desc="predictions.tsv")
    results = Directory(exists=True, desc="all outputs, laid out as in an output folder")


def _tables_in(folder: Path) -> dict[str, Any]:
    return {
        name.split(".")[0]: folder / name
        for name in ("report.html", "scores.tsv", "predictions.tsv")
    } | {"results": folder}


class _WeightsInputs(AnalysisInputs):
    results_files = Flat(
        AbsoluteFile(exists=True), mandatory=True, desc="from the Fit interfaces and the others"
    )


class _WeightsOutputs(Images):
    outcome = Directory(
        exists=True, desc="all images, and the tables in outcome.json, for WriteReport"
    )
    model_files = traits.List(
        File(exists=True), desc="the models with their sidecars and mean images, to share"
    )


class WeightsToNifti(Step):
    """Turn results into tables, and into images on the target's grid."""

    input_spec, output_spec = _WeightsInputs, _WeightsOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        found = [result for path in self.inputs.results_files for result in load_results(path)]
        with opened(self.inputs, folder) as (handover, matrix):
            analysis, results = combine(Analysis(handover.selection, handover.options), found)
            asked = [interface.question for interface in ASKED if results[interface.question.name]]
            answers = (question.answer(analysis, matrix, results) for question in asked)
            outcome = Outcome.write(analysis, matrix, answers, self.new_folder(folder, "outcome"))
        shared = [
            path
            for stat in ("model", "mean")
            for path in outcome.folder.glob(f"images/*_stat-{stat}_*")
        ]
        images = {name: outcome.paths(stat) for name, stat in IMAGE_OUTPUTS.items()}
        return images | {"outcome": outcome.folder, "model_files": sorted(map(str, shared))}


class _FiguresInputs(Spec):
    outcome = Directory(exists=True, resolve=True, mandatory=True, desc="from WeightsToNifti")
    sets = Flat(traits.Enum(*SETS), desc="which figures to draw; by default all")


class _FiguresOutputs(TraitedSpec):
    figures = Directory(
        exists=True, desc="each figure as .svg and .png, and their captions in figures.json"
    )


class DrawFigures(Step):
    """Draw the figures of an analysis. Without this node, WriteReport draws them."""

    input_spec, output_spec = _FiguresInputs, _FiguresOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        outcome = Outcome.read(Path(self.inputs.outcome))
        return {
            "figures": draw(outcome, self.given("sets") or SETS, self.new_folder(folder, "figures"))
        }


class _ReportInputs(Spec):
    figures = Flat(Directory(exists=True, resolve=True), desc="from DrawFigures")
    outcomes = Flat(
        Directory(exists=True, resolve=True),
        mandatory=True,
        desc="from WeightsToNifti, for each analysis",
    )
    found = traits.Str(
        nohash=True, desc="all maps that were found, as JSON; by default the analyses' own"
    )
    settings = traits.Dict(
        traits.Str, usedefault=True, nohash=True, desc="to record in the description"
    )


class _ReportOutputs(_Tables):
    cautions = traits.List(traits.Str, desc="what a user should hear about these results")


class WriteReport(Step):
    """Write the tables and the report."""

    input_spec, output_spec, _always_run = _ReportInputs, _ReportOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        outcomes = [Outcome.read(Path(path)) for path in self.inputs.outcomes]
        own = self.new_folder(folder, "results")
        found = MapTable.of(**json.loads(text)) if (text := self.given("found")) else None
        cautions = write_results(
            outcomes, found, self.inputs.settings, own, list(map(Path, self.given("figures") or []))
        )
        return _tables_in(own) | {"cautions": cautions}


class _PublishInputs(Spec):
    results = Directory(exists=True, mandatory=True, nohash=True, desc="from WriteReport")
    output_dir = Directory(mandatory=True, nohash=True, desc="the output folder")


class _PublishOutputs(Images, _Tables):
    pass


class Publish(Step):
    """Replace the group results in an output folder."""

    input_spec, output_spec, _always_run = _PublishInputs, _PublishOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        results, output = Path(self.inputs.results), Path(self.inputs.output_dir)
        publish(results, output)
        images = sorted(
            str(output / p.relative_to(results))
            for p in results.glob("group/*/*")
            if "_statmap." in p.name and p.suffix != ".json"
        )
        lists = {
            n: [p for p in images if f"_stat-{stat}_" in Path(p).name]
            for n, stat in IMAGE_OUTPUTS.items()
        }
        return _tables_in(output) | lists


class _ApplyInputs(Spec):
    model = Flat(
        AbsoluteFile(exists=True),
        mandatory=True,
        desc="a stat-model image, or all images of one model",
    )
    in_files = Flat(AbsoluteFile, mandatory=True, desc="the maps, or one table of them")
    subjects = Flat(Name, desc="each map's subject; if given, each person's decisions are centred")


class _ApplyOutputs(TraitedSpec):
    predictions = File(exists=True, desc="TSV with a row for each map")


class ApplyModel(Step):
    """Predict new maps with a shared model."""

    input_spec, output_spec, _always_run = _ApplyInputs, _ApplyOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        table = apply_model(self.inputs.model, self.inputs.in_files, self.given("subjects"))
        return {
            "predictions": write_bytes(folder / self.named("predictions", ".tsv"), to_tsv(table))
        }
