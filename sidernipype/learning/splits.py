"""Folds of whole people. There is no way to split by map."""

import numpy as np

from sidernipype.learning.fold import Array, Fold, group_codes
from sidernipype.learning.scoring import one_label_each


def split_people(
    fold: Fold, n_folds: int, rng: np.random.Generator, *, stratify: bool = True
) -> list[Array]:
    """Deal the labelled target people into folds; one each if there are too few.

    Where each person has one class, every fold gets its share of each class and site.
    """
    labels, design = fold.labels[fold.target_train, 0], fold.design.take(fold.target_train)
    people, first = np.unique(design.people, return_index=True)
    order = rng.permutation(len(people))
    if stratify and fold.n_classes and one_label_each(labels, design.people):
        strata = group_codes(labels[first], design.sites[first])
        order = order[np.argsort(strata[order], kind="stable")]
    return [people[order[start::n_folds]] for start in range(min(n_folds, len(people)))]
