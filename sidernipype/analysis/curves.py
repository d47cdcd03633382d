"""How does the score change with the settings? The numbers behind the two papers' figures."""

from typing import Any

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.question import FOLD_OPTIONS, Answer, Question, Results, Task, Values
from sidernipype.config.options import Options
from sidernipype.evaluation import curves
from sidernipype.images.matrix import Matrix


class Curves(Question):
    name, doing, options, by_method = "curves", "curves for the figures", FOLD_OPTIONS, False

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        return [Task()] if options.figures else []

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """The rows of a table for each curve that the requested methods call for."""
        lineup, found = analysis.lineup, dict[str, Any]()
        if "sider" in lineup.requested:
            fold, recipe = analysis.fold(matrix, "sider"), lineup.recipe("sider")
            found["sensitivity"] = [
                {"parameter": name, "value": value, "score": score}
                for name in ("C", "hsic_weight")
                for value, score in curves.sensitivity(fold, recipe, lineup.scheme, name).items()
            ]
            found["learning_curve"] = [
                {"method": name, "subjects": n, "score": score}
                for name in ("sider", "sider-alone", "svm")
                if name in lineup.methods
                for n, score in curves.learning_curve(
                    analysis.fold(matrix, name), lineup.recipe(name), lineup.scheme.seed
                ).items()
            ]
            found["convergence"] = curves.convergence(fold) if analysis.classes else []
        if "msl-ensemble" in lineup.requested:
            fold, recipe = analysis.fold(matrix, "msl-ensemble"), lineup.recipe("msl-ensemble")
            found["ensembles"] = np.vstack(list(curves.ensemble_sizes(fold, recipe, lineup.scheme)))
        return found

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        return Answer(
            details={name: pd.DataFrame(rows) for name, rows in results[self.name][""][0].items()}
        )
