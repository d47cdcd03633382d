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
    closed_form,
    fit_answer,
    holding_out,
    relabelling,
    score_answer,
    unlabelled_of,
)
from sidernipype.config.options import Options
from sidernipype.evaluation.closed import closed_test
from sidernipype.evaluation.crossval import HeldOut, cross_scores, cross_validate, mean_score
from sidernipype.evaluation.permutations import Relabelling, Tested, null_scores, redraws_folds
from sidernipype.images.matrix import Matrix
from sidernipype.learning.arrays import Array
from sidernipype.learning.fold import Fold
from sidernipype.utils.progress import tracked

#: A job of permutations has about this many fits, or in batched fits this many targets.
_FITS_PER_JOB, _TARGETS_PER_JOB, _MOST_JOBS = 10_000, 4e6, 100


class CrossValidation(Scoring):
    name, doing, options = "validate", "cross-validating {}", FOLD_OPTIONS
    answers = "decode"

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        counts = {own: 1 + len(_fewer_sources(planned, own)) if planned else 1 for own in methods}
        parts = [Task(method, part, n) for method, n in counts.items() for part in range(n)]
        return [*parts, Task("references")]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """The first part has the method's own predictions. All parts share those with `_fewer_sources`."""
        fold, recipe = analysis.fold(matrix, task.method), analysis.lineup.recipe(task.method)
        variants = [(None, None), *_fewer_sources(analysis, task.method).items()]
        values: Values = {"fewer": {}}
        for name, kept in tracked(variants[task.part :: task.n_parts]):
            held = cross_validate(
                fold if kept is None else fold.take(kept), recipe, analysis.lineup.scheme
            )
            if name is None:
                values |= {"held_out": vars(held), "score": mean_score(fold, held.decisions)}
            else:
                values["fewer"][name] = vars(replace(held, models=[]))
        return values

    def in_region(self, fold: Fold, lineup: Lineup, method: str, n: int) -> RegionScore:
        recipe, scheme = lineup.recipe(method), lineup.scheme
        score = cross_scores(fold, recipe, scheme.draw(fold))[0]
        return RegionScore(
            score, score, null_scores(fold, recipe, scheme, 0, n) if n else np.empty(0)
        )

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        held = self.gathered(analysis, results)[1]
        scores, tests = Scores(analysis, held), {}
        for method, parts in results[Permutations.name].items():
            if method in held:
                read = Relabelling(analysis.lineup.recipe(method).restrict(analysis.design))
                null = np.sum([part["null"] for part in parts], axis=0)
                observed = parts[0].get("observed", scores.value(method))
                tests[method] = Tested.of(observed, null, read.n_distinct())

        fewer = {
            name: HeldOut(**own)
            for part in results[self.name].get("sider", [])
            for name, own in part["fewer"].items()
        }
        # What sider scores with the library and without its sources.
        helped = fewer.pop("", held.get("sider" if analysis.options.library else ""))
        by_source = [fewer[name].decisions for name in sorted(fewer)]
        answer = Answer(
            {"sources": scores.sources(by_source, helped)},
            asked=f"at a new {analysis.options.fold_column}"
            if analysis.options.fold_column
            else "in new people",
            guard="Whole people were held out, so nobody’s maps of the target both trained and tested a model.",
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
            for method in filter(analysis.lineup.tests_in_closed_form, analysis.lineup.requested):
                yield (
                    f"With so many maps or conditions, the model that was tested for {method} was "
                    + closed_form(analysis, method)
                )


def _fewer_sources(analysis: Analysis, method: str) -> dict[str, Array]:
    """The maps of `sider`'s further runs, by their one source: each of several; and with a library, none."""
    sources = analysis.selection.sources
    if method != "sider" or analysis.lineup.preset(method).follows_papers:
        return {}
    names = [*sources] * (len(sources) > 1) + [""] * bool(sources and analysis.options.library)
    return {name: analysis.maps.source.isin(["", name]).to_numpy() for name in names}


class Permutations(Question):
    """Its scores become the p-values in the cross-validation's answer."""

    name, doing, options = "permute", "permuting {}", (*FOLD_OPTIONS, "permutations")

    def applies(self, options: Options) -> bool:
        return options.question == CrossValidation.answers

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        counts = {method: self._n_jobs(planned, method) if planned else 1 for method in methods}
        return [Task(method, part, n) for method, n in counts.items() for part in range(n)]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """`null` has a score for every permutation. Those of all parts add up to the whole."""
        lineup, method = analysis.lineup, task.method
        null, scheme = np.zeros(n := lineup.n_permutations(method)), lineup.scheme
        if not n:
            return {"null": null}
        fold, recipe = analysis.fold(matrix, method), lineup.recipe(method)
        if analysis.lineup.tests_in_closed_form(method):
            observed, null = closed_test(recipe.restrict(fold.take(fold.train)), n, scheme.seed)
            return {"null": null / task.n_parts, "observed": observed}
        if _is_batched(analysis, method):  # Then each part takes some of the repeats.
            null = null_scores(fold, recipe, scheme, 0, n, task.share(scheme.repeats))
        elif (own := task.share(n)).start < own.stop:
            null[own] = null_scores(fold, recipe, scheme, own.start, own.stop)
        return {"null": null}

    @staticmethod
    def _n_jobs(analysis: Analysis, method: str) -> int:
        recipe, scheme = analysis.lineup.recipe(method), analysis.lineup.scheme
        n = analysis.lineup.n_permutations(method)
        if analysis.lineup.tests_in_closed_form(method):
            return min(n, 1)
        if _is_batched(analysis, method):
            targets = analysis.design.targets.size * n * scheme.n_folds * scheme.repeats
            return min(ceil(targets / _TARGETS_PER_JOB), scheme.repeats)
        cost = 100 if recipe.search != "none" else 1 if recipe.info.batched else 10
        size = max(1, _FITS_PER_JOB // (scheme.n_folds * scheme.repeats * cost))
        return min(ceil(n / size), _MOST_JOBS)


def _is_batched(analysis: Analysis, method: str) -> bool:
    recipe = analysis.lineup.recipe(method)
    return recipe.is_batched and not redraws_folds(
        analysis.design_for(method), recipe, analysis.lineup.scheme
    )
