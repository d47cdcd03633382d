"""Can each person be decoded from their own runs?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.lineup import Lineup
from sidernipype.analysis.question import Answer, Results, Task, Values
from sidernipype.analysis.scores import Scores
from sidernipype.analysis.scoring import RegionScore, Scoring, score_answer, unlabelled_of
from sidernipype.datasets.holdouts import TOO_FEW_RUNS
from sidernipype.evaluation.permutations import Tested, p_values
from sidernipype.evaluation.within import ALPHA, Within, prevalence
from sidernipype.images.matrix import Matrix
from sidernipype.learning.arrays import Groups, group_codes
from sidernipype.learning.fold import Fold
from sidernipype.learning.method import Paper
from sidernipype.learning.scoring import Scorer
from sidernipype.utils.names import in_words

#: With fewer families than this, an interval is taken over runs, and is about these people only.
_FEWEST_FAMILIES = 4
INCE_2021 = Paper(
    "Ince RAA, Paton AT, Kay JW, Schyns PG",
    2021,
    "Bayesian inference of population prevalence",
    "eLife",
    "10.7554/eLife.62461",
)
_BORROWING = (
    "Within subjects, sider took a weighted mean of two ridge regressions’ outputs: one fitted to the "
    "subject’s other runs, and one to all other subjects. The weights came from how well each predicted "
    "the other subjects and the subject’s training runs. The other methods used the subject’s runs alone."
)
_GROUP_IMAGES = (
    "The images, and any predictions for unlabelled maps, are from one fit to all subjects, and not from "
    "any subject’s own decoder."
)


class WithinSubject(Scoring):
    name, doing, answers = "within", "decoding each subject with {}", "within_subject"
    options = ("folds", "permutations", "random_seed")

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        lineup, seed = analysis.lineup, analysis.options.random_seed
        within = Within(
            analysis.fold(matrix, task.method), lineup.recipe(task.method), *lineup.runs_apart
        )
        scores, null = within.scores(), within.null(n := lineup.n_permutations(task.method), seed)
        each, together = within.n_distinct()
        test = Tested.of(scores.mean(), null.mean(axis=0), together)
        smallest = np.array([1 / min(count, n + 1) for count in each])
        if within.borrows and smallest.min() <= ALPHA:
            null = within.null(n, seed, one_by_one=True)
        p = np.where(smallest <= ALPHA, list(map(p_values, scores, null)), np.nan)
        borrowed = Groups(analysis.design.labelled_target.people).means(within.decided.borrowed)
        return {
            "held_out": vars(within.held_out()),
            "score": scores.mean(),
            "test": test,
            "people": {"p_value": p, "smallest_p": smallest, "borrowed": borrowed[:, 0]},
        }

    def in_region(self, fold: Fold, lineup: Lineup, method: str, n: int) -> RegionScore:
        within = Within(fold, lineup.recipe(method), *lineup.runs_apart)
        score = within.scores().mean()
        return RegionScore(score, score, within.null(n, lineup.scheme.seed).mean(axis=0))

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        ran, held = self.gathered(analysis, results)
        design, lead = analysis.design.labelled_target, next(iter(ran))
        if design.n_families < _FEWEST_FAMILIES:
            design = replace(
                design, families=group_codes(design.people, analysis.lineup.runs_apart[1])
            )
        tests = {method: Tested(*own["test"]) for method, own in ran.items()}
        answer = score_answer(Scores(analysis, held, design), tests, unlabelled_of(results))

        def by_person(kind: str) -> pd.DataFrame:
            scores = {
                m: Scorer(design).by_stratum(getattr(own, kind)[0, :, :, None])[:, 0]
                for m, own in held.items()
            }
            return pd.DataFrame({"subject": list(analysis.subject_names)} | scores)

        subjects, shares = by_person("decisions").assign(**ran[lead]["people"]), {}
        for method, p in ((m, own["people"]["p_value"]) for m, own in ran.items()):
            if np.isfinite(p).any():
                subjects["p_value" + f"_{method}" * (method != lead)] = p
            if np.isfinite(p).sum() > 1:
                shares[method] = prevalence(p[np.isfinite(p)])
        shared = pd.DataFrame(
            shares, ["prevalence", "prevalence_low", "prevalence_high"], dtype=float
        ).T
        answer.tables |= {
            "subjects": subjects,
            "scores": answer.tables["scores"].join(shared, on="method"),
        }
        answer.details["subjects_single"] = by_person("single")
        return answer | _words(analysis, subjects, tests[lead], shares.get(lead))


def _words(
    analysis: Analysis,
    subjects: pd.DataFrame,
    test: Tested,
    share: tuple[float, float, float] | None,
) -> Answer:
    """subjects, test and share: of the first method."""
    options, p = analysis.options, subjects["p_value"].dropna()
    unit = options.fold_column or "run"
    held = (
        f"their runs in {options.folds} folds"
        if isinstance(options.folds, int)
        else f"one {unit} at a time"
    )
    answer = Answer(
        sections={"Each subject": "subjects"},
        asked=f"within each person, from their other {unit}s",
        guard=f"Whole {unit}s were held out and relabelled, because the maps of a {unit} share noise.",
        setting=f"In each person’s held-out {unit}s",
        methods=[f"We decoded each subject apart, holding out {held}, and averaged their scores."],
    )
    if "sider" in subjects and len(subjects) + len(analysis.selection.sources) > 1:
        answer.methods.append(_BORROWING)
    if test.permutations:
        answer.methods.append(
            f"For p-values we renamed the labels at random {unit} by {unit}, {test.permutations:,} times, "
            "and refitted: in all subjects at once for the group, and in one subject for that subject."
        )
    if share:
        answer.notes.append(
            f"{np.sum(p <= ALPHA)} of {len(p)} subjects are above chance on their own (p ≤ {ALPHA}, "
            f"uncorrected). That puts the share of people who show the effect at {share[0]:.0%} (95% interval "
            f"{share[1]:.0%} to {share[2]:.0%}), where an effect too weak to find counts as none. The group’s "
            "p-value shows only that some people do."
        )
        answer.methods.append(
            f"The share of people with the effect follows {INCE_2021.short}, with an exact binomial interval."
        )
        answer.papers.append(INCE_2021)
    if test.permutations and len(p) < len(subjects):
        smallest = subjects["smallest_p"][subjects["p_value"].isna()].min()
        answer.notes.append(
            f"{len(subjects) - len(p)} of the {len(subjects)} subjects have no p-value of their own: with so "
            f"few {unit}s, even a perfect score would get p = {smallest:.2g} or more. The group’s p-value "
            "shows that some people have the effect, not how many."
        )
    if analysis.design.n_families < _FEWEST_FAMILIES:
        answer.notes.append(
            f"With so few subjects, the interval is over {unit}s, and is about these people only."
        )
    maps = analysis.selection.maps
    if len(left_out := maps.subject[maps.reason.str.startswith(TOO_FEW_RUNS)].unique()):
        answer.cautions.append(
            f"These subjects were left out, because they do not have each label in more than "
            f"one {unit}: {in_words(left_out)}."
        )
    answer.notes.append(_GROUP_IMAGES)
    return answer
