"""Can the label be decoded in new people? Cross-validation says how well, and permutations how surely."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.lineup import Lineup
from sidernipype.analysis.question import FOLD_OPTIONS, Answer, Question, Results, Task, Values
from sidernipype.analysis.scores import Scores
from sidernipype.analysis.scoring import (
    RegionScore,
    Scoring,
    fit_answer,
    holding_out,
    relabelling,
    score_answer,
    unlabelled_of,
)
from sidernipype.config.options import Options
from sidernipype.evaluation.crossval import HeldOut, cross_scores, cross_validate, mean_score
from sidernipype.evaluation.permutations import Relabelling, Tested, null_scores, redraws_folds
from sidernipype.images.matrix import Matrix
from sidernipype.learning.fold import Fold

#: A job of permutations has about this many fits, or this many columns of a batched fit.
_FITS_PER_JOB, _COLUMNS_PER_JOB, _MOST_JOBS = 10_000, 2_000, 100


class CrossValidation(Scoring):
    name, doing, options = "validate", "cross-validating {}", FOLD_OPTIONS
    answers = "decode"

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

    def in_region(self, fold: Fold, lineup: Lineup, method: str, n: int) -> RegionScore:
        recipe, scheme = lineup.recipe(method), lineup.scheme
        return RegionScore(
            cross_scores(fold, recipe, scheme.draw(fold))[0],
            null_scores(fold, recipe, scheme, 0, n) if n else np.empty(0),
        )

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        ran, held = self.gathered(analysis, results)
        scores, tests = Scores(analysis, held), {}
        for method, parts in results[Permutations.name].items():
            if method in held:
                read = Relabelling(analysis.lineup.recipe(method).restrict(analysis.design))
                null = np.concatenate([part["null"] for part in parts])
                tests[method] = Tested.of(scores.value(method), null, read.n_distinct())

        # What sider scores with the library and without its sources.
        own = ran.get("sider", {}).get("unsourced")
        helped = HeldOut(**own) if own else held.get("sider" if analysis.options.library else "")
        by_source = ran["sider"]["by_source"] if "sider" in ran else []
        answer = Answer(
            {"sources": scores.sources(by_source, helped)},
            setting="In people whose labels it had not seen",
            notes=list(self._notes(analysis)),
            methods=list(self._methods(analysis, tests.get(next(iter(held)), Tested()))),
        )
        return (
            score_answer(scores, tests, unlabelled_of(results))
            | fit_answer(scores, helped)
            | answer
        )

    def _notes(self, analysis: Analysis) -> Iterator[str]:
        design, scheme = analysis.design, analysis.lineup.scheme
        if design.between:
            yield (
                "The label differs mainly between people, so a person’s offset counts as evidence."
                + " Folds are stratified." * scheme.follows_labels(design)
                + " Leaving one subject out is biased low here; prefer 5 folds."
                * (scheme.n_folds == design.n_families)
            )

    def _methods(self, analysis: Analysis, test: Tested) -> Iterator[str]:
        yield holding_out(analysis)
        if analysis.selection.sources:
            kept = "kept" if analysis.design.preset.transductive else "removed"
            yield f"A held-out subject’s source maps were {kept}."
        yield "Intervals allow for the variation between subjects, and for shared training sets."
        if test.permutations:
            yield (
                f"For p-values we {relabelling(analysis.design)}, {test.permutations:,} times, and refitted "
                f"the model; the smallest reachable p was {test.smallest_p:.2g}."
            )


class Permutations(Question):
    """Its scores become the p-values in the cross-validation's answer."""

    name, doing, options = "permute", "permuting {}", (*FOLD_OPTIONS, "permutations")

    def applies(self, options: Options) -> bool:
        return options.question == CrossValidation.answers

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
        if not recipe.is_batched or redraws_folds(analysis.design_for(method), recipe, scheme):
            cost = 100 if recipe.search != "none" else 1 if recipe.info.batched else 10
            size = max(1, _FITS_PER_JOB // (scheme.n_folds * scheme.repeats * cost))
        return min(ceil(analysis.lineup.n_permutations(method) / size), _MOST_JOBS)
