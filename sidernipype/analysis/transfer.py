"""Does one experiment's pattern predict another's? People are held out of both."""

import numpy as np

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.lineup import Lineup
from sidernipype.analysis.question import FOLD_OPTIONS, Answer, Results, Task, Values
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
from sidernipype.evaluation.crossval import HeldOut
from sidernipype.evaluation.fixed import fixed_null
from sidernipype.evaluation.permutations import Relabelling, Tested
from sidernipype.evaluation.statistics import SCORES
from sidernipype.evaluation.transfer import agreement_p, cross_decode, ridge_decode, ridge_outputs
from sidernipype.images.matrix import Matrix
from sidernipype.learning.arrays import Array
from sidernipype.learning.fold import Fold
from sidernipype.learning.method import Paper
from sidernipype.utils.names import in_words

CAMERON_2011 = Paper(
    "Cameron AC, Gelbach JB, Miller DL",
    2011,
    "Robust inference with multiway clustering",
    "Journal of Business and Economic Statistics",
    "10.1198/jbes.2010.07136",
)
_SCALED = (
    "Experiments differ in offset and units, so each was standardised on its own maps, without their "
    "labels. A score of single maps then assumes a similar mix of conditions; a forced choice does not."
)
_ONLY_THIS_MODEL = (
    "The interval is for this one fitted model. The p-value also asks whether other training people "
    "would give a model that carries over, and that is not shown."
)


class CrossDecoding(Scoring):
    name, doing, answers = "transfer", "cross-decoding with {}", "train_on"
    options = (*FOLD_OPTIONS, "permutations")

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        lineup, fold = analysis.lineup, analysis.fold(matrix, task.method)
        held = cross_decode(fold, lineup.recipe(task.method), lineup.scheme)
        score, _, null, least = _tested(fold, held, lineup, lineup.n_permutations(task.method))
        test = Tested.of(score, null, Relabelling(fold.labelled_target).n_distinct(anchored=True))
        test = test._replace(p_value=np.maximum(test.p_value, least))
        return {"held_out": vars(held), "score": score, "test": test}

    def in_region(self, fold: Fold, lineup: Lineup, method: str, n: int) -> RegionScore:
        return _tested(fold, cross_decode(fold, lineup.recipe(method), lineup.scheme), lineup, n)

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        ran, held = self.gathered(analysis, results)
        scores, lead = Scores(analysis, held), next(iter(held))
        tests = {method: Tested(*own["test"]) for method, own in ran.items()}
        selection, design = analysis.selection, analysis.design
        answer = score_answer(scores, tests, unlabelled_of(results)) | fit_answer(
            scores, held.get("sider" if analysis.options.library else "")
        )
        row = answer.tables["scores"].iloc[0]
        is_doubted = row["p_value"] > 0.05 and row["ci_low"] > row["chance"]
        trained_on = in_words(selection.sources)
        methods = [f"Models were trained on {trained_on} alone, and tested on {selection.target}."]
        if design.shares_families or analysis.options.fold_column:
            methods += [holding_out(analysis), "Held-out subjects were left out of both sides."]
        if tests[lead].permutations:
            methods.append(
                f"Each p-value is the larger of two. For the first we {relabelling(design)} in "
                f"{selection.target}, {tests[lead].permutations:,} times. The second is from a t-test of "
                "a ridge regression’s agreement with the tested labels, with an error over both the "
                f"training and the tested subjects ({CAMERON_2011.short})."
            )
        return answer | Answer(
            asked=f"in {selection.target} by a model of {trained_on}",
            guard="No tested person was trained on, in any experiment.",
            setting=f"Trained on {trained_on}, and tested on other people’s maps of {selection.target}",
            notes=[_SCALED] + [_ONLY_THIS_MODEL] * bool(is_doubted),
            methods=methods,
            papers=[CAMERON_2011] * bool(tests[lead].permutations),
        )


def in_closed_form(fold: Fold, lineup: Lineup, method: str, n: int) -> RegionScore:
    """As `CrossDecoding.in_region`, with one ridge regression in place of the method's folds."""
    outputs = ridge_outputs(fold)
    return _tested(fold, ridge_decode(fold, outputs), lineup, n, outputs)


def _tested(
    fold: Fold, held: HeldOut, lineup: Lineup, n: int, outputs: Array | None = None
) -> RegionScore:
    """outputs: the ridge's, if `held` is from them. Permutations then test its agreement with the labels."""
    design, kind = fold.labelled_target, lineup.headline if outputs is None else "agreement"
    score, statistic = (
        float(SCORES[own](design, held.decisions.transpose(1, 2, 0)).mean())
        for own in (lineup.headline, kind)
    )
    null = fixed_null(design, kind, held.decisions, n, lineup.scheme.seed)
    return RegionScore(score, statistic, null, agreement_p(fold, outputs) if n else 0.0)
