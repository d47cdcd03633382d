"""What the questions that end in scores.tsv share: their tasks, their tables and some of their words."""

from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.lineup import Lineup
from sidernipype.analysis.predictions import (
    confusion_table,
    prediction_table,
    single_subject_table,
    subject_table,
    subject_weights,
)
from sidernipype.analysis.question import Answer, Question, Results, Task, Values
from sidernipype.analysis.scores import Scores
from sidernipype.analysis.weights import FinalFit
from sidernipype.config.options import Options
from sidernipype.datasets.holdouts import fold_values
from sidernipype.evaluation.crossval import HeldOut
from sidernipype.evaluation.permutations import Tested
from sidernipype.evaluation.statistics import FORCED_CHOICE
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.utils.names import in_words

_UNLIKE = (
    "The library was hardly used, because its maps vary in other ways than the target's. Check that "
    "its features or voxels are the same."
)


class RegionScore(NamedTuple):
    score: float
    #: What the permutations test, and its values under them.
    statistic: float
    null: Array
    #: The p-value of a further test that must pass too, if there is one.
    further_p: float = 0.0


class Scoring(Question):
    """Each task returns what one method predicted, as `held_out`."""

    #: The `Options.question` that it answers.
    answers: ClassVar[str]

    def applies(self, options: Options) -> bool:
        return options.question == self.answers

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        return [Task(method) for method in [*methods, "references"]]

    def in_region(self, fold: Fold, lineup: Lineup, method: str, n: int) -> RegionScore:
        """The same question for some of the voxels, with n permutations."""
        raise NotImplementedError

    def gathered(
        self, analysis: Analysis, results: Results
    ) -> tuple[dict[str, Values], dict[str, HeldOut]]:
        """By method, in the report's order: all that its task returned, and its predictions."""
        own = results[self.name]
        ran = {
            method: own[method][0] for method in [*analysis.lineup.methods, *own] if method in own
        }
        return ran, {method: HeldOut(**values["held_out"]) for method, values in ran.items()}


def unlabelled_of(results: Results) -> dict[str, Array]:
    """By method, the final fit's decisions on the unlabelled maps."""
    return {method: own[0]["unlabelled"] for method, own in results[FinalFit.name].items()}


def score_answer(scores: Scores, tests: dict[str, Tested], finals: dict[str, Array]) -> Answer:
    """The scores, and the tables by map, by condition and by subject. finals: for the unlabelled maps."""
    analysis, held = scores.analysis, scores.held
    headlines = {method: scores.headline(method) for method in held}
    decided = {method: own for method, own in held.items() if own.has_threshold}
    by_person = {
        m: own.decisions for m, own in held.items() if m in decided or headlines[m] == FORCED_CHOICE
    }
    tables = {
        "scores": scores.table(tests),
        "predictions": prediction_table(analysis, held, finals),
        "comparisons": scores.comparisons(),
        "confusion": confusion_table(analysis, decided),
        "subjects": subject_table(analysis, by_person, headlines),
    }
    single = subject_table(analysis, {method: own.single for method, own in decided.items()}, {})
    answer = Answer(
        tables,
        details={"kinds": scores.kinds, "subjects_single": single, "points": scores.by_subject()},
    )
    return answer | _by_value(scores) if analysis.options.fold_column else answer


def _by_value(scores: Scores) -> Answer:
    """The scores for each value of the column of --folds."""
    analysis, design, rows = scores.analysis, scores.design, []
    column = analysis.options.fold_column
    values = fold_values(analysis.maps, analysis.options).iloc[: len(design)]
    for value, own in values.groupby(values).indices.items():
        counts = {"n_subjects": design.take(own).n_people, "n_maps": len(own)}
        rows += [
            {"value": value, "method": method, **part, **counts}
            for method, part in scores.within(own).items()
        ]
    note = (
        f"Each score is taken within each {column} and then averaged, so a {column}’s own offset cannot "
        f"raise it. The interval is for more people of these values; how far the values differ shows "
        f"what a further one may give."
    )
    return Answer(
        {"folds": pd.DataFrame(rows)},
        sections={f"Each {column}": "folds"},
        notes=[note] * (not analysis.options.within_subject),
    )


def fit_answer(scores: Scores, helped: HeldOut | None) -> Answer:
    """What the folds' fits learned. helped: `sider` with the library, and without any source."""
    analysis, held = scores.analysis, scores.held
    weights, agreement = subject_weights(analysis, held)
    tables = {
        "library": scores.library(helped),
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
    trusts = [note["library_trust"] for note in helped.notes] if helped else [[1.0]]
    cautions = [_UNLIKE] * bool(np.mean(trusts, axis=0).max() < 0.1)
    return Answer(tables, details={"agreement": agreement}, cautions=cautions)


def holding_out(analysis: Analysis) -> str:
    """How people were split, for the methods text."""
    scheme = analysis.lineup.scheme
    if column := analysis.options.fold_column:
        return (
            f"We held out the subjects of each {column} in turn ({scheme.n_folds} folds), and averaged "
            "the folds’ scores by their numbers of subjects."
        )
    drawn = f"{scheme.repeats} times" if scheme.repeats > 1 else "once"
    return (
        f"We held out whole subjects in {scheme.n_folds} folds, drawn {drawn} (seed {scheme.seed})."
    )


def relabelling(design: Design) -> str:
    """What a permutation did, for the methods text."""
    steps = ["exchanged labels between subjects within sites"] * design.between
    return in_words(steps + ["relabelled each subject’s maps at random"] * design.varies_within)


def closed_form(analysis: Analysis, method: str = "") -> str:
    """The ridge in closed form, for the methods text. method: the one that it stands in for, if any."""
    lineup = analysis.lineup
    folds = "on the same folds" if lineup.chosen_folds else "leaving out one subject at a time"
    ridge = "a ridge regression that allows for the noise within runs, between runs and between subjects"
    if analysis.options.train_on:
        return f"{ridge}, {folds}."
    borrows = method and lineup.has_sources and lineup.recipe(method).info.sources != "ignored"
    return (
        f"{ridge}, {'helped by the sources' if borrows else 'on the target’s maps'} and {folds}. Its test "
        "statistic was the standardised product of its held-out outputs with the labels."
    )
