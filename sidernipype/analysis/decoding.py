"""Can the label be decoded in new people? Cross-validation says how well, and permutations how surely."""

from dataclasses import replace
from math import ceil

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.predictions import (
    confusion_table,
    prediction_table,
    single_subject_table,
    subject_table,
    subject_weights,
)
from sidernipype.analysis.question import FOLD_OPTIONS, Answer, Question, Results, Task, Values
from sidernipype.analysis.scores import Scores
from sidernipype.analysis.weights import FinalFit
from sidernipype.config.options import Options
from sidernipype.evaluation.crossval import HeldOut, cross_validate, mean_score
from sidernipype.evaluation.permutations import null_scores, redraws_folds
from sidernipype.images.matrix import Matrix

#: A job of permutations has about this many fits, or this many columns of a batched fit.
_FITS_PER_JOB, _COLUMNS_PER_JOB, _MOST_JOBS = 10_000, 2_000, 100
_UNLIKE = (
    "The library was hardly used, because its maps vary in other ways than the target's. Check that "
    "its features or voxels are the same."
)


class CrossValidation(Question):
    name, doing, options = "validate", "cross-validating {}", FOLD_OPTIONS

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        return [Task(method) for method in [*methods, "references"]]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """With several sources, `sider` also runs with each on its own; with a library, also with none."""
        fold, recipe = analysis.fold(matrix, task.method), analysis.lineup.recipe(task.method)
        scheme, sources, by_source = analysis.lineup.scheme, analysis.selection.sources, []
        held = cross_validate(fold, recipe, scheme)
        if "trust" in held.notes[0] and recipe.info.sources != "ignored" and len(sources) > 1:
            for source in sorted(sources):
                own = fold.take(analysis.maps.source.isin(["", source]).to_numpy())
                by_source.append(cross_validate(own, recipe, scheme).decisions)
        unsourced = None
        if task.method == "sider" and sources and analysis.options.library:
            unsourced = vars(
                replace(cross_validate(fold.take(fold.target), recipe, scheme), models=[])
            )
        return {
            "unsourced": unsourced,
            "held_out": vars(held),
            "score": mean_score(fold, held.decisions),
            "by_source": by_source,
        }

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        order = dict.fromkeys([*analysis.lineup.methods, *results[self.name]])
        ran = {
            method: results[self.name][method][0]
            for method in order
            if method in results[self.name]
        }
        held = {method: HeldOut(**values["held_out"]) for method, values in ran.items()}
        nulls = {
            m: np.concatenate([p["null"] for p in own])
            for m, own in results[Permutations.name].items()
        }
        finals = {method: own[0]["unlabelled"] for method, own in results[FinalFit.name].items()}
        scores = Scores(analysis, held)
        weights, agreement = subject_weights(analysis, held)
        # What sider scores with the library and without its sources.
        own = ran.get("sider", {}).get("unsourced")
        helped = HeldOut(**own) if own else held.get("sider" if analysis.options.library else "")
        tables = {
            "library": scores.library(helped),
            "scores": scores.table(nulls),
            "predictions": prediction_table(analysis, held, finals),
            "comparisons": scores.comparisons(),
            "sources": scores.sources(ran["sider"]["by_source"] if "sider" in ran else [], helped),
            "confusion": confusion_table(analysis, held),
            "subjects": subject_table(analysis, {m: own.decisions for m, own in held.items()}),
            "subject_weights": weights,
            "single_subjects": single_subject_table(analysis, held.get("svm-single")),
            "parameters": pd.DataFrame(
                {"method": method, "fit": number, "parameter": name, "value": value}
                for method, own in held.items()
                if analysis.lineup.recipe(method).search != "none"
                for number, params in enumerate(own.params, 1)
                for name, value in params.items()
            ),
        }
        single = subject_table(analysis, {method: own.single for method, own in held.items()})
        trusts = [note["library_trust"] for note in helped.notes] if helped else [[1.0]]
        return Answer(
            tables,
            cautions=[_UNLIKE] * bool(np.mean(trusts, axis=0).max() < 0.1),
            details={"kinds": scores.kinds, "subjects_single": single, "agreement": agreement},
        )


class Permutations(Question):
    """Its scores become the p-values in the cross-validation's answer."""

    name, doing, options = "permute", "permuting {}", (*FOLD_OPTIONS, "permutations")

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        counts = {method: self._n_jobs(planned, method) if planned else 1 for method in methods}
        return [Task(method, part, n) for method, n in counts.items() for part in range(n)]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        lineup, own = analysis.lineup, task.share(analysis.lineup.n_permutations(task.method))
        if own.start == own.stop:
            return {"null": np.empty(0)}
        fold, recipe = analysis.fold(matrix, task.method), lineup.recipe(task.method)
        return {"null": null_scores(fold, recipe, lineup.scheme, own.start, own.stop)}

    @staticmethod
    def _n_jobs(analysis: Analysis, method: str) -> int:
        recipe = analysis.lineup.recipe(method)
        scheme = analysis.lineup.scheme
        size = _COLUMNS_PER_JOB
        if not recipe.is_batched or redraws_folds(analysis.design_for(method), recipe):
            cost = 100 if recipe.search != "none" else 1 if recipe.info.batched else 10
            size = max(1, _FITS_PER_JOB // (scheme.n_folds * scheme.repeats * cost))
        return min(ceil(analysis.lineup.n_permutations(method) / size), _MOST_JOBS)
