"""Cross-validation over each person's own runs, and its permutations."""

from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np
from scipy.stats import binomtest
from sklearn.utils import gen_batches

from sidernipype.evaluation.crossval import HeldOut
from sidernipype.evaluation.permutations import Relabelling
from sidernipype.evaluation.recipe import Recipe
from sidernipype.learning.arrays import Array, group_codes, group_means, one_hot
from sidernipype.learning.fitting import through_prior
from sidernipype.learning.fold import Fold
from sidernipype.learning.personal import Decided, Personal
from sidernipype.learning.scoring import Scorer
from sidernipype.utils.progress import tracked

#: Permutations are fitted together, in batches of about this many targets.
_VALUES_AT_ONCE = 500_000
#: A person shows the effect if their own p-value is at most this.
ALPHA = 0.05


class Within:
    """One method, in each person of the target. The design's strata are its people.

    parts: for the target's labelled maps, which of a person's are held out together.
    units: which are relabelled together. No unit is in two parts.
    """

    def __init__(self, everyone: Fold, recipe: Recipe, parts: Array, units: Array) -> None:
        fold = recipe.restrict(everyone.take(everyone.train))
        self.fold, self.recipe, self.parts = fold, recipe, parts
        self.borrows, self._personal = False, None
        if recipe.info.personal:
            if fold.prior and recipe.params.get("kernel", "linear") == "linear":
                fold = through_prior(fold, fold.prior.metric(fold.rows))
            self._personal = Personal(
                fold, parts, recipe.info.sources != "ignored", **recipe.params
            )
            self.borrows = self._personal.lender is not None
        # Runs take the place of families, and people that of sites.
        own = self.fold.labelled_target
        self._by_run = replace(own, families=group_codes(own.people, units), sites=own.people)

    @cached_property
    def decided(self) -> Decided:
        return self._decide(self.fold.labels, self.fold.labels)

    def held_out(self) -> HeldOut:
        decisions, single, _ = self.decided
        return HeldOut.once(self.parts, decisions[:, :, 0], single[:, :, 0])

    def scores(self) -> Array:
        """(people,) each one's score."""
        return Scorer(self.fold).by_stratum(self.decided.decisions)[:, 0]

    def null(self, n: int, seed: int, one_by_one: bool = False) -> Array:
        """(people, n) scores, with the conditions renamed at random in each run.

        one_by_one: each person borrows from the others' true labels. That tests whether this person has
        an effect. Otherwise all are relabelled at once, which tests whether anybody has.
        """
        fold, scores = self.fold, [np.empty((self.fold.n_people, 0))]
        drawn, weights = Relabelling(self._by_run).draw(n, seed)
        parts = list(gen_batches(n, max(_VALUES_AT_ONCE // fold.targets.size, 20))) if n else []
        for part in tracked(parts):
            labels = fold.labels.repeat(part.stop - part.start, axis=1)
            labels[fold.target_train] = drawn[:, part]
            decisions = self._decide(labels, fold.labels if one_by_one else labels).decisions
            scorer = Scorer(
                replace(fold, labels=labels), None if weights is None else weights[:, part]
            )
            scores.append(scorer.by_stratum(decisions))
        return np.hstack(scores)

    def n_distinct(self) -> tuple[list[int], int]:
        """How many relabellings can differ in their score: of each person, and of the group."""
        own = self._by_run
        # If a number varies mostly within runs, exchanging the runs' means hardly changes a score.
        if not own.n_classes:
            inside = own.labels - group_means(own.labels, own.families)
            own = (
                replace(own, labels=inside)
                if inside.var() > own.deviations(own.labels).var() / 2
                else own
            )
        each = [
            Relabelling(own.take(rows)).n_distinct(self.borrows)
            for rows in one_hot(own.people).T > 0
        ]
        return each, Relabelling(own).n_distinct() if self.borrows else prod(each)

    def _decide(self, labels: Array, lent: Array) -> Decided:
        fold = replace(self.fold, labels=labels)
        if self._personal:
            return self._personal(fold.targets, replace(fold, labels=lent).targets)
        # Any other method sees one person, and takes their runs for its people.
        decisions, single = np.empty((2, *fold.targets.shape))
        by_run = replace(fold, people=fold.levels.runs, families=fold.levels.runs)
        for person in one_hot(fold.people).T > 0:
            for part in np.unique(self.parts[person]):
                test = person & (self.parts == part)
                own = by_run.select(np.flatnonzero(person & ~test), np.flatnonzero(test))
                decisions[test] = single[test] = self.recipe.fit(own).decisions[own.n_train :]
                if self.recipe.info.adapts and labels.shape[1] == 1:
                    single[test] = self.recipe.fit(replace(own, adapt=False)).decisions[
                        own.n_train :
                    ]
        return Decided(decisions, single, np.zeros(labels.shape))


def prevalence(p: Array) -> tuple[float, float, float]:
    """The share of people who have the effect, with its 95% interval (Ince et al. 2021).

    It is the share of significant people beyond those expected by chance. A person whose effect is too
    weak to find counts as having none, so it errs low.
    """
    found = binomtest(int(np.sum(p <= ALPHA)), len(p))
    share, low, high = np.clip(
        (np.r_[found.statistic, found.proportion_ci()] - ALPHA) / (1 - ALPHA), 0, 1
    )
    return float(share), float(low), float(high)
