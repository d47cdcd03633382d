"""Fits, cross-validation and permutations. Folds are never nodes: they take milliseconds."""

from pathlib import Path
from typing import Any

from sidernipype.analysis import steps
from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.steps import Results
from sidernipype.evaluation.crossval import mean_score
from sidernipype.images.matrix import Matrix
from sidernipype.interfaces.base import Directory, File, Spec, Step, TraitedSpec, load, save, traits
from sidernipype.interfaces.maps import load_matrix
from sidernipype.learning.registry import METHODS


class AnalysisInputs(Spec):
    matrix = Directory(exists=True, mandatory=True, desc="from MaskMaps")
    analysis_file = File(exists=True, mandatory=True, desc="from EncodeCovariates")


class _MethodInputs(AnalysisInputs):
    methods = traits.List(
        traits.Enum(*METHODS, "references"), desc="default: all of the analysis's"
    )


class _PartInputs(_MethodInputs):
    part = traits.Int(0, usedefault=True, desc="which share of the work to do")
    n_parts = traits.Int(1, usedefault=True)


class _Outputs(TraitedSpec):
    results_file = File(exists=True, desc="for WeightsToNifti")
    scores = traits.Dict(desc="of any cross-validation: each method's balanced accuracy")
    predicted = traits.Dict(
        desc="of any fit: by method, each unlabelled map's prediction by its path"
    )


class _Decoding(Step):
    input_spec: type = _MethodInputs
    output_spec = _Outputs
    default_methods: tuple[str, ...] = ()

    def compute(self, folder: Path) -> dict[str, Any]:
        analysis = load(self.inputs.analysis_file)
        results = self.step(analysis, load_matrix(self.inputs.matrix))
        held_out = results.held_out.items()
        unlabelled = analysis.maps.path[~analysis.maps.labelled]
        return {
            "results_file": save(results, folder / "results.pickle"),
            "predicted": {
                name: dict(zip(unlabelled, analysis.predictions(final.unlabelled).tolist()))
                for name, final in results.finals.items()
            },
            "scores": {
                name: mean_score(analysis.design, held.decisions) for name, held in held_out
            },
        }

    def step(self, analysis: Analysis, matrix: Matrix) -> Results:
        wanted = self.given("methods") or self.default_methods or list(analysis.recipes)
        if "references" in wanted:
            wanted = [name for name in wanted if name != "references"] + analysis.references
        return sum(
            (self.each(analysis, matrix, name) for name in wanted if analysis.runs(name)), Results()
        )

    def each(self, analysis: Analysis, matrix: Matrix, method: str) -> Results:
        raise NotImplementedError


class CrossValidate(_Decoding):
    """Predict every labelled target map with its person held out."""

    each = staticmethod(steps.validate)


class FitMethods(_Decoding):
    """Fit methods to all labelled maps, and predict the unlabelled ones."""

    each = staticmethod(steps.fit)


class FitSIDeR(FitMethods):
    """Fit SIDeR to all labelled maps, and predict the unlabelled ones."""

    default_methods = ("sider",)


class FitMSL(FitMethods):
    """Fit MSL to all labelled maps, and predict the unlabelled ones."""

    default_methods = ("msl",)


class FitMSLEnsemble(FitMethods):
    """Fit an ensemble of MSL classifiers to all labelled maps, and predict the unlabelled ones."""

    default_methods = ("msl-ensemble",)


class DecodeRegions(_Decoding):
    """Cross-validate in each region of the analysis's atlas."""

    each = staticmethod(steps.decode_regions)


class Permute(_Decoding):
    """Scores under the null hypothesis, for a share of the analysis's permutations."""

    input_spec = _PartInputs

    def each(self, analysis: Analysis, matrix: Matrix, method: str) -> Results:
        return steps.permute(analysis, matrix, method, self.inputs.part, self.inputs.n_parts)


class Searchlight(_Decoding):
    """Cross-validate in a share of the analysis's spheres."""

    input_spec = _PartInputs

    def step(self, analysis: Analysis, matrix: Matrix) -> Results:
        return steps.decode_spheres(analysis, matrix, self.inputs.part, self.inputs.n_parts)


class TraceCurves(_Decoding):
    """The numbers behind the papers' figures."""

    step = staticmethod(steps.trace_curves)
