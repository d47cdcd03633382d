"""The one score behind the headline, every search and every p-value."""

import numpy as np

from sidernipype.learning.arrays import Array, group_means
from sidernipype.learning.levels import between_people


def class_weights(labels: Array, n_classes: int) -> Array:
    """(n, P) weights that sum to one in each column, with an equal share for each class in it."""
    columns = labels + n_classes * np.arange(labels.shape[1])
    weights = 1 / np.bincount(columns.ravel())[columns]
    return weights / weights.sum(axis=0)


def deviations(values: Array, people: Array, between: bool) -> Array:
    """Values less their mean if the question is between people, else less each person's mean."""
    return values - (values.mean(axis=0) if between else group_means(values, people))


def correlation(first: Array, second: Array) -> Array:
    """Of centred columns."""
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return (first * second).sum(axis=0) / np.maximum(norms, np.finfo(float).tiny)


def score(
    labels: Array,
    predicted: Array,
    people: Array,
    n_classes: int | None,
    weights: Array | None = None,
) -> Array:
    """Balanced accuracy, or for a number the correlation of the deviations. (n, P) to (P,).

    weights: what each map counts for in the accuracy, if not by the class in `labels`.
    """
    if n_classes is not None:
        weights = class_weights(labels, n_classes) if weights is None else weights
        return (weights * (labels == predicted)).sum(axis=0)
    between = between_people(labels[:, 0], people, None)
    return correlation(*(deviations(values, people, between) for values in (labels, predicted)))
