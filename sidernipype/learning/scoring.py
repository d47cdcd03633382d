"""The one score behind the headline, every search and every p-value."""

import numpy as np

from sidernipype.learning.fold import Array, group_means


def one_label_each(labels: Array, people: Array) -> bool:
    """Whether the label belongs to the person, as a diagnosis does."""
    _, first, person = np.unique(people, return_index=True, return_inverse=True)
    return bool((labels == labels[first][person]).all())


def class_weights(labels: Array, n_classes: int) -> Array:
    """(n, P) weights that sum to one in each column, with an equal share for each class in it."""
    columns = labels + n_classes * np.arange(labels.shape[1])
    weights = 1 / np.bincount(columns.ravel())[columns]
    return weights / weights.sum(axis=0)


def deviations(values: Array, labels: Array, people: Array) -> Array:
    """Values less their mean; less each person's, where the label varies within people."""
    if one_label_each(labels, people):
        return values - values.mean(axis=0)
    return values - group_means(values, people)


def map_weights(labels: Array, people: Array, n_classes: int, observed: Array | None) -> Array:
    """What each map counts for in a balanced accuracy, where `labels` may be relabellings.

    Renaming a person's conditions changes how rare each class is, and with it the score's spread.
    So a map keeps the weight that it has under the `observed` labels.
    """
    if observed is None or one_label_each(observed, people):
        return class_weights(labels, n_classes)
    return class_weights(observed, n_classes)


def score(
    labels: Array,
    predicted: Array,
    people: Array,
    n_classes: int | None,
    observed: Array | None = None,
) -> Array:
    """Balanced accuracy, or for regression the correlation of the deviations. (P,)"""
    if n_classes is not None:
        weights = map_weights(labels, people, n_classes, observed)
        return (weights * (labels == predicted)).sum(axis=0)
    x, y = deviations(labels, labels, people), deviations(predicted, labels, people)
    norms = np.linalg.norm(x, axis=0) * np.linalg.norm(y, axis=0)
    return (x * y).sum(axis=0) / np.maximum(norms, np.finfo(float).tiny)
