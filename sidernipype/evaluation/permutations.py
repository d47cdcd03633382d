"""The null hypothesis that people share no effect, and p-values under it."""

from dataclasses import replace
from math import factorial, prod
from typing import NamedTuple, Self

import numpy as np

from sidernipype.evaluation.crossval import cross_scores
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.learning.arrays import Array, group_codes, group_means
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.learning.scoring import score_weights
from sidernipype.utils.progress import tracked

#: Permutations are fitted together, in batches of about this many targets.
_VALUES_AT_ONCE = 2_000_000


class Relabelling:
    """Draws labels under the null hypothesis, in two steps.

    First, families of one site exchange their sets of classes, but only for sets of the same size. For
    a number they exchange their means. Then each family's classes are renamed at random among themselves,
    or its numbers are mirrored about its mean, or not. If everybody has every condition, only the second
    step does anything. If everybody has one label, only the first does.
    """

    def __init__(self, design: Design) -> None:
        self.design, rows = design, design.target_train
        self.labels, self.family = design.labels[rows, 0], group_codes(design.families[rows])
        first = np.unique(self.family, return_index=True)[1]
        sites = design.sites[rows][first]
        self.varies = np.bincount(self.family, self.labels != self.labels[first][self.family]) > 0
        if design.n_classes:
            self.has: Array = np.zeros((len(first), design.n_classes), bool)
            self.has[self.family, self.labels] = True
            self.blocks = group_codes(self.has.sum(axis=1), sites)
        else:
            self.has, self.blocks = group_means(self.labels, self.family)[first], group_codes(sites)

    def draw(self, n: int, seed: int) -> tuple[Array, Array | None]:
        """(n_train, n) labels, where sources keep theirs; and the target maps' weights in a score.

        Renaming a family's conditions would change how rare each class is, and with it the
        score's spread. So a map keeps the weight that it has before the renaming.
        """
        design, family, k = self.design, self.family, self.design.n_classes
        streams = (np.random.default_rng([seed, 1 << power]) for power in (32, 33))
        shape = (n, len(self.has), k or 1)
        keys = next(streams).random(shape) if self.varies.any() else np.zeros(shape)
        donors = np.empty(shape[:2], int)
        shuffled = np.argsort(self.blocks + next(streams).random(donors.shape))
        donors[:, np.argsort(self.blocks, kind="stable")] = shuffled
        has, drawn = self.has[donors], design.labels.repeat(n, axis=1)
        if k is None:
            own = np.sign(keys[:, family, 0] - 0.5) * (self.labels - self.has[family])
            drawn[design.target_train] = (has[:, family] + own).T
            return drawn, None
        rank = self.has.cumsum(axis=1)[family, self.labels] - 1
        drawn[design.target_train] = np.argsort(keys + ~has)[:, family, rank].T
        kept = np.argsort(~has, kind="stable")[:, family, rank].T
        return drawn, score_weights(design.labelled_target, kept)

    def n_distinct(self, anchored: bool = False) -> int:
        """How many relabellings differ by more than the names of the classes.

        anchored: the names count too, because the decisions rest on labels that stay as they are.
        """
        k, total, mirrored = self.design.n_classes, 1, self.design.target.all() and not anchored
        for block in np.unique(self.blocks):
            own = self.has[self.blocks == block]
            counts = np.unique(own if k else own.round(9), axis=0, return_counts=True)[1]
            total *= factorial(len(own)) // prod(map(factorial, counts))
            # Without a source, renaming everybody's conditions alike changes no score.
            mirrored &= np.ptp(own.sum(axis=0)) == 0 if k else len(counts) == 1
        sizes = self.has.sum(axis=1) if k else 1 + self.varies
        total *= prod(map(factorial, sizes))
        return max(total // factorial(max(sizes.max(), 2)), 1) if mirrored else total


def redraws_folds(design: Design, recipe: Recipe, scheme: Scheme) -> bool:
    """Whether each permutation needs folds of its own, because stratified folds depend on the labels.

    A calibrated method can keep the observed folds: its threshold ignores a fold's mix of classes.
    """
    calibrated = recipe.info.under(design.preset).calibrated
    return bool(design.n_classes) and scheme.follows_labels(design) and not calibrated


def null_scores(
    fold: Fold, recipe: Recipe, scheme: Scheme, start: int, stop: int, share: slice = slice(None)
) -> Array:
    """The scores of permutations `start` to `stop`, with everything that saw a label redone.

    share: only these repeats' part of the mean over all repeats.
    """
    labels, weights = Relabelling(fold).draw(stop, scheme.seed)
    redraws, scores = redraws_folds(fold, recipe, scheme), []
    # A large fold takes long to set up, so it gets more targets at once.
    values = max(_VALUES_AT_ONCE, len(fold) ** 2 // 8)
    step = 1 if redraws else max(values // fold.targets[fold.target_train].size, 1)
    for first in tracked(range(start, stop, step)):
        part = slice(first, first + step)
        own = None if weights is None else weights[:, part]
        seen = replace(fold, labels=labels[:, part]) if redraws else fold
        repeats = scheme.draw(seen, (first + 1) * redraws)
        mean = cross_scores(fold, recipe, repeats[share], labels[:, part], own)
        scores.append(mean * len(repeats[share]) / len(repeats))
    return np.concatenate(scores)


def p_values(observed: Array | float, null: Array) -> Array:
    """The share of scores that reach the observed one, among the null scores and itself."""
    below = np.searchsorted(np.sort(null), np.asarray(observed) - 1e-6)
    return (len(null) - below + 1) / (len(null) + 1)


class Tested(NamedTuple):
    """The result of a permutation test."""

    p_value: float = np.nan
    permutations: int = 0
    #: The p-value of a perfect score: some relabellings only repeat or rename the true one.
    smallest_p: float = np.nan

    @classmethod
    def of(cls, observed: float, null: Array, n_distinct: int) -> Self:
        if not len(null):
            return cls()
        return cls(float(p_values(observed, null)), len(null), 1 / min(n_distinct, len(null) + 1))
