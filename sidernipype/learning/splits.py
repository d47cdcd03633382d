"""Folds of whole families. There is no way to split by map."""

import numpy as np

from sidernipype.learning.arrays import Array, group_codes, group_means, one_hot
from sidernipype.learning.fold import Fold
from sidernipype.learning.levels import between_people


def is_stratified(fold: Fold) -> bool:
    """Whether the folds depend on the labels. The published preset never stratifies a number."""
    rows = fold.target_train
    between = between_people(fold.labels[rows, 0], fold.design.people[rows], fold.n_classes)
    return between and bool(fold.n_classes or fold.preset.stratifies_numbers)


def split_people(fold: Fold, n_folds: int, rng: np.random.Generator) -> list[Array]:
    """Deal the target's families into folds, one each if there are too few. Returns their people.

    Where the label differs between people, every fold gets its share of each kind of family.
    """
    labels, design = fold.labels[fold.target_train, 0], fold.design.take(fold.target_train)
    families, first = np.unique(design.families, return_index=True)
    order = rng.permutation(len(families))
    if is_stratified(fold):
        if fold.n_classes:
            has = group_means(one_hot(labels), design.families)[first] > 0
            kinds = np.unique(~has, axis=0, return_inverse=True)[1].ravel()
            strata = group_codes(kinds, design.sites[first])[order]
        else:
            means = group_means(labels, design.families)[first][order]
            strata = np.argsort(np.argsort(means, kind="stable")) // n_folds
        order = order[np.argsort(strata, kind="stable")]
    dealt = (families[order[start::n_folds]] for start in range(min(n_folds, len(families))))
    return [np.unique(design.people[np.isin(design.families, own)]) for own in dealt]
