"""What tasks returned, with the settings that they ran under, and how several results fit together."""

from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.question import Question, Results, Task, Values
from sidernipype.config.options import Options, layered
from sidernipype.datasets.tables import table_from_json, table_to_json
from sidernipype.images.matrix import Matrix
from sidernipype.learning.registry import METHODS
from sidernipype.utils.archive import load_archive, save_archive
from sidernipype.utils.errors import UsageError
from sidernipype.utils.files import digest


@dataclass(frozen=True)
class Result:
    question: str
    task: Task
    values: Values
    #: The options that the question read.
    options: dict[str, Any]
    #: The method's parameters, as far as they were given.
    params: dict[str, Any]
    requested: bool
    #: The covariates, if they were not those that the options name.
    covariates: dict[str, list] | None
    #: A digest of the maps, their labels, and the options that no question may change.
    basis: str

    @classmethod
    def of(cls, question: Question, analysis: Analysis, matrix: Matrix, task: Task) -> Self:
        """Run the task."""
        own = analysis.own_covariates
        return cls(
            question.name,
            task,
            question.run(analysis, matrix, task),
            {name: getattr(analysis.options, name) for name in question.options},
            analysis.lineup.recipe(task.method).params if task.method else {},
            task.method in analysis.lineup.requested,
            None if own is None else table_to_json(own),
            _digest(analysis),
        )

    def settings(self) -> dict[str, Any]:
        """All that must be the same in the results that one report describes."""
        found = self.options | {"covariate_matrix": self.covariates}
        for name, spec in METHODS[self.task.method].parameters.items() if self.task.method else ():
            found[f"{self.task.method}.{name}"] = self.params.get(name, spec.default)
        return found


def save_results(results: list[Result], path: Path) -> Path:
    return save_archive([vars(result) for result in results], path)


def load_results(path: str | Path) -> list[Result]:
    return [Result(**own | {"task": Task(*own["task"])}) for own in load_archive(path)]


def combine(analysis: Analysis, results: list[Result]) -> tuple[Analysis, Results]:
    """The analysis as it was really run, and the results by question and method.

    Each node of a pipeline can have settings of its own. If they differed, a model would be
    published with the score of another, so that is refused.
    """
    settings: dict[str, Any] = {}
    parts: dict[tuple[str, str], dict[Task, Values]] = defaultdict(dict)
    for result in results:
        if result.basis != _digest(analysis):
            raise UsageError(
                "Some results_files come from another analysis than the analysis_file."
            )
        for name, value in result.settings().items():
            if settings.setdefault(name, value) != value:
                raise UsageError(
                    f"The results_files differ in {name}. Give all of their nodes the same."
                )
        parts[result.question, result.task.method][result.task] = result.values
    grouped: dict[str, dict[str, list[Values]]] = defaultdict(dict)
    for (question, method), own in parts.items():
        if {task.n_parts for task in own} != {len(own)}:
            raise UsageError(
                f"The results_files lack some parts of '{question}'. Give one for each part."
            )
        grouped[question][method] = [own[task] for task in sorted(own)]
    changes = {name: value for result in results for name, value in result.options.items()}
    changes["param"] = {
        f"{r.task.method}.{name}": value for r in results for name, value in r.params.items()
    }
    requested = [result.task.method for result in results if result.requested]
    if not set(requested) <= set(analysis.lineup.requested):
        changes["method"] = list(dict.fromkeys([*requested, *analysis.lineup.requested]))
    covariates = settings.get("covariate_matrix")
    options = layered(Options, [(asdict(analysis.options), Path()), (changes, Path())])
    combined = Analysis(analysis.selection, options, covariates and table_from_json(covariates))
    for result in (result for result in results if result.task.method):
        if (
            replace(result, params=combined.lineup.recipe(result.task.method).params).settings()
            != result.settings()
        ):
            raise UsageError(
                f"{result.task.method} ran without a parameter that it inherits. Give it to all nodes."
            )
    return combined, grouped


def _digest(analysis: Analysis) -> str:
    fixed = [
        getattr(analysis.options, name)
        for name in (*analysis.options.masking, "covariates", "family")
    ]
    return digest([analysis.maps.files, list(analysis.maps.label), fixed])
