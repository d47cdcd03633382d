"""The null hypothesis that people share no effect, and p-values under it."""

from dataclasses import replace
from math import factorial, prod

import numpy as np

from sidernipype.evaluation.crossval import Scheme, cross_scores
from sidernipype.evaluation.recipe import Recipe
from sidernipype.learning.fold import Array, Fold, group_codes, group_means
from sidernipype.learning.scoring import one_label_each


def between_people(fold: Fold) -> bool:
    rows = fold.target_train
    return one_label_each(fold.labels[rows, 0], fold.design.people[rows])


def relabellings(fold: Fold, n: int, seed: int) -> Array:
    """(n_train, n) labels under the null. Sources keep theirs.

    Each person's conditions are renamed at random, the same way in all their maps; their numbers
    are mirrored about their mean or not. With one label each, people swap labels within a site.
    """
    rng, rows = np.random.default_rng([seed, 1 << 32]), fold.target_train
    labels, person = fold.labels[rows, 0], group_codes(fold.design.people[rows])
    first = np.unique(person, return_index=True)[1]
    drawn = fold.labels.repeat(n, axis=1)
    if between_people(fold):
        sites = fold.design.sites[rows][first]
        donors = np.empty((n, len(first)), int)
        donors[:, np.argsort(sites, kind="stable")] = np.argsort(sites + rng.random(donors.shape))
        drawn[rows] = labels[first][donors][:, person].T
    elif fold.n_classes is None:
        signs, means = np.sign(rng.random((n, len(first))) - 0.5), group_means(labels, person)
        drawn[rows] = (means + signs[:, person] * (labels - means)).T
    else:
        names = np.argsort(rng.random((n, len(first), fold.n_classes)))
        drawn[rows] = names[:, person, labels].T
    return drawn


def null_scores(fold: Fold, recipe: Recipe, scheme: Scheme, start: int, stop: int) -> Array:
    """The scores of permutations `start` to `stop`, with everything that saw a label redone."""
    labels = relabellings(fold, stop, scheme.seed)[:, start:]
    if not (fold.n_classes and between_people(fold)):
        return cross_scores(fold, recipe, scheme.draw(fold), labels)
    # Stratified folds have seen the labels too.
    folds = (replace(fold, labels=column[:, None]) for column in labels.T)
    return np.array(
        [cross_scores(f, recipe, scheme.draw(f, i))[0] for i, f in enumerate(folds, start + 1)]
    )


def p_values(observed: Array | float, null: Array) -> Array:
    """The share of the null, and of the observed score itself, that is at least as high."""
    below = np.searchsorted(np.sort(null), np.asarray(observed) - 1e-6)
    return (len(null) - below + 1) / (len(null) + 1)


def smallest_p(fold: Fold, n_permutations: int) -> float:
    """The p-value of a perfect score: some relabellings only repeat or rename the true one."""
    rows = fold.target_train
    first = rows[np.unique(fold.design.people[rows], return_index=True)[1]]
    if between_people(fold):
        labels, sites = fold.labels[first, 0], fold.design.sites[first]
        cells = [np.unique(labels[sites == s], return_counts=True)[1] for s in np.unique(sites)]
        distinct = prod(factorial(c.sum()) // prod(map(factorial, c)) for c in cells)
        mirrored = fold.n_classes == 2 and all(len(c) == 2 and c[0] == c[1] for c in cells)
        distinct //= 1 + mirrored
    else:  # without a source, renaming everybody's conditions alike changes nothing
        distinct = factorial(fold.n_classes or 2) ** (len(first) - bool(fold.design.target.all()))
    return 1 / min(distinct, n_permutations + 1)
