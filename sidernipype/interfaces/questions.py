"""An interface for each question. Folds are never nodes, because they take milliseconds."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.curves import Curves
from sidernipype.analysis.decoding import CrossValidation, Permutations
from sidernipype.analysis.external import ExternalValidation
from sidernipype.analysis.lineup import requested_methods
from sidernipype.analysis.preparing import prepare_matrix
from sidernipype.analysis.question import Question, Task
from sidernipype.analysis.regions import Regions
from sidernipype.analysis.registry import question_of
from sidernipype.analysis.results import Result, save_results
from sidernipype.analysis.searchlight import Spheres
from sidernipype.analysis.transfer import CrossDecoding
from sidernipype.analysis.weights import FinalFit
from sidernipype.analysis.within import WithinSubject
from sidernipype.images.matrix import Matrix
from sidernipype.interfaces.base import Directory, File, Spec, Step, TraitedSpec, traits
from sidernipype.interfaces.fields import (
    AbsoluteFile,
    Flat,
    option_traits,
    parameter_traits,
    set_values,
    with_traits,
)
from sidernipype.interfaces.handover import Handover
from sidernipype.interfaces.preparing import with_covariate_matrix
from sidernipype.learning.registry import METHODS
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.progress import tracked


class AnalysisInputs(Spec):
    matrix = Directory(exists=True, resolve=True, mandatory=True, desc="from MaskMaps")
    analysis_file = AbsoluteFile(exists=True, mandatory=True, desc="from EncodeCovariates")


@contextlib.contextmanager
def opened(inputs: Any, folder: Path) -> Iterator[tuple[Handover, Matrix]]:
    """The analysis and the matrix that `AnalysisInputs` name."""
    handover, matrix = Handover.load(inputs.analysis_file), Matrix.load(inputs.matrix)
    if matrix.paths != list(handover.selection.used.path):
        raise UsageError(
            "The matrix has other maps than the analysis_file. Take both from one MaskMaps."
        )
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if handover.needs_masking:
            prepare_matrix(
                handover.selection, None, handover.options, Path(scratch), inputs.threads()
            )
            matrix = Matrix.load(scratch)
        matrix.n_threads = inputs.threads()
        yield handover, matrix


class _AskInputs(AnalysisInputs):
    covariate_matrix = AbsoluteFile(
        exists=True, desc="TSV with a row for each map, in place of EncodeCovariates's"
    )


def _inputs(interface: str, question: Question, *methods: str, parts: bool = False) -> Any:
    """The options that a question reads, and the parameters of these methods."""
    more = option_traits(*question.options) | parameter_traits(*methods)
    if len(methods) > 1:
        more["methods"] = Flat(
            traits.Enum(*methods, "references"), desc="by default all of the analysis's"
        )
    if parts:
        more["part"] = traits.Range(0, usedefault=True, desc="which share of the work to do")
        more["n_parts"] = traits.Range(1, usedefault=True, desc="how many shares there are")
    # Nipype pickles nodes, and pickle finds a class by these two names.
    return with_traits(
        _AskInputs, more | {"__module__": __name__, "__qualname__": f"{interface}.input_spec"}
    )


class _AskOutputs(TraitedSpec):
    results_file = File(exists=True, desc="arrays in an .npz file, for WeightsToNifti")
    scores = traits.Dict(
        traits.Str, traits.Float, desc="of a cross-validation: each method's score"
    )
    predicted = traits.Dict(
        traits.Str, traits.Dict, desc="of a fit: by method, each unlabelled map's prediction"
    )


class Ask(Step):
    """Runs the tasks of one question."""

    question: ClassVar[Question]
    #: The one method that this interface is for, if it is not for any.
    method: ClassVar[str] = ""
    output_spec = _AskOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        part = self.inputs.get_traitsfree()
        if (share := (part.get("part", 0), part.get("n_parts", 1)))[0] >= share[1]:
            raise UsageError("part counts from 0, and must be less than n_parts.")
        with opened(self.inputs, folder) as (handover, matrix):
            analysis, methods = self._analysis(handover)
            if not self.question.applies(analysis.options):
                others = (
                    own
                    for own in ASKED
                    if type(own.question) is type(question_of(analysis.options))
                )
                raise UsageError(
                    f"{type(self).__name__} is for other options than the analysis_file's. Use "
                    f"{next(others).__name__}."
                )
            results = [
                Result.of(self.question, analysis, matrix, Task(method, *share))
                for method in tracked(methods)
            ]
        name = self.named("_".join([self.question.name, *filter(None, methods[:3])]), ".npz")
        return {
            "results_file": save_results(results, folder / name),
            "scores": {r.task.method: r.values["score"] for r in results if "score" in r.values},
            "predicted": {
                r.task.method: r.values["predicted"] for r in results if "predicted" in r.values
            },
        }

    def _analysis(self, handover: Handover) -> tuple[Analysis, list[str]]:
        """The analysis under this node's own inputs, and the methods to run."""
        typed, params = set_values(self.inputs, "option"), set_values(self.inputs, "parameter")
        wanted = [self.method] if self.method else self.inputs.get_traitsfree().get("methods", [])
        named = [name for name in wanted if name != "references"]
        requested = requested_methods(handover.options)
        if not set(named) <= set(requested):
            typed["method"] = [*requested, *named]
        owners = {
            name: [m for m in named or requested if name in METHODS[m].parameters]
            for name in params
        }
        if unused := [name for name, own in owners.items() if not own]:
            raise UsageError(f"{listing(unused)} is no parameter of {listing(named or requested)}.")
        typed["param"] = {
            f"{method}.{name}": params[name] for name, own in owners.items() for method in own
        }
        analysis = Analysis(handover.selection, handover.given({}, typed).options)
        if path := self.given("covariate_matrix"):
            analysis = with_covariate_matrix(analysis, path)
        if not self.question.by_method:
            return analysis, [""]
        lineup = analysis.lineup
        methods = named + lineup.references * ("references" in wanted) if wanted else lineup.methods
        return analysis, list(filter(lineup.runs, methods))


class CrossValidate(Ask):
    """Predict each of the target's labelled maps with its person held out."""

    question = CrossValidation()
    input_spec = _inputs("CrossValidate", question, *METHODS, parts=True)


class CrossDecode(Ask):
    """Train on the experiments of `train_on`, which CollectMaps is given, and test on the target."""

    question = CrossDecoding()
    input_spec = _inputs("CrossDecode", question, *METHODS)


class DecodeWithinSubject(Ask):
    """Predict each person's held-out runs. CollectMaps must be given `within_subject`."""

    question = WithinSubject()
    input_spec = _inputs("DecodeWithinSubject", question, *METHODS)


class ScoreWeights(Ask):
    """Score finished models, or plain weight images. CollectMaps must be given them as `weights`."""

    question = ExternalValidation()
    input_spec, _always_run = _inputs("ScoreWeights", question), True


class FitMethods(Ask):
    """Fit methods to all labelled maps, and predict the unlabelled ones."""

    question = FinalFit()
    input_spec = _inputs("FitMethods", question, *METHODS)


class Permute(Ask):
    """Scores under the null hypothesis, for a share of the permutations."""

    question = Permutations()
    input_spec = _inputs("Permute", question, *METHODS, parts=True)


class DecodeRegions(Ask):
    """Cross-validate in each region of an atlas."""

    question = Regions()
    input_spec = _inputs("DecodeRegions", question, *METHODS, parts=True)


class Searchlight(Ask):
    """Cross-validate in a share of the spheres."""

    question = Spheres()
    input_spec = _inputs("Searchlight", question, parts=True)


class TraceCurves(Ask):
    """The numbers behind the papers' figures."""

    question = Curves()
    input_spec = _inputs("TraceCurves", question)


class FitSIDeR(Ask):
    """Fit SIDeR to all labelled maps, and predict the unlabelled ones."""

    question, method = FinalFit(), "sider"
    input_spec = _inputs("FitSIDeR", question, method)


class FitMSL(Ask):
    """Fit MSL to all labelled maps, and predict the unlabelled ones."""

    question, method = FinalFit(), "msl"
    input_spec = _inputs("FitMSL", question, method)


class FitMSLEnsemble(Ask):
    """Fit an ensemble of MSL classifiers to all labelled maps, and predict the unlabelled ones."""

    question, method = FinalFit(), "msl-ensemble"
    input_spec = _inputs("FitMSLEnsemble", question, method)


#: The interfaces of all questions, in the order of their answers. Workflows ask each of them.
ASKED: list[type[Ask]] = [
    CrossValidate,
    CrossDecode,
    DecodeWithinSubject,
    ScoreWeights,
    FitMethods,
    Permute,
    DecodeRegions,
    Searchlight,
    TraceCurves,
]
