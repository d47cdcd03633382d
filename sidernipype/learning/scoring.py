"""The one score behind the headline, every search, every sphere and every p-value.

scikit-learn's scorers take one column of predictions at a time, and a run scores tens of thousands.
"""

import numpy as np

from sidernipype.learning.arrays import Array, Groups, decide
from sidernipype.learning.design import Design


def class_weights(labels: Array, n_classes: int) -> Array:
    """(n, P) weights that sum to one in each column, with an equal share for each class in it."""
    columns = labels + n_classes * np.arange(labels.shape[1])
    weights = 1 / np.bincount(columns.ravel())[columns]
    return weights / weights.sum(axis=0)


def unit_length(values: Array) -> Array:
    """(n, ...) columns, each divided by its length. A column of zeros stays as it is."""
    return values / np.maximum(np.linalg.norm(values, axis=0), np.finfo(values.dtype).tiny)


def _shares(design: Design) -> Array:
    """(n, 1) what each map's stratum counts for: its share of the people."""
    first = np.unique(design.people, return_index=True)[1]
    return np.bincount(design.strata[first])[design.strata, None] / len(first)


def score_weights(design: Design, labels: Array) -> Array:
    """`class_weights` within each stratum, for labels (n, P) of the design's maps.

    A stratum with a single class gets no weight, because a constant answer would be right there.
    """
    assert design.n_classes
    if not np.ptp(design.strata):
        return class_weights(labels, design.n_classes)
    strata, k = Groups(design.strata), design.n_classes
    weights = class_weights(labels + k * strata.codes[:, None], k * len(strata.sizes))
    is_mixed = strata.filled(np.abs(labels - strata.filled(1.0 * labels))) > 1e-9
    weights *= is_mixed * _shares(design) / strata.sums(weights)[strata.codes]
    return weights / weights.sum(axis=0)


class Scorer:
    """Balanced accuracy, or for a number a correlation, on the target's labelled maps.

    Both are a sum over maps of a weight times a merit. For classes, the merit is 1 for a right
    prediction, and the weights give each class an equal share. For a number, they are the label's
    and the prediction's deviations, each scaled to unit length.

    weights: (n, P), to use in place of the class weights.
    """

    def __init__(self, design: Design, weights: Array | None = None) -> None:
        self.design = design = design.labelled_target
        if design.n_classes is None:
            self.weights = self._scaled(design.labels)
        else:
            self.weights = score_weights(design, design.labels) if weights is None else weights
            self._labels = design.labels.astype(np.min_scalar_type(design.n_classes))

    def _scaled(self, values: Array) -> Array:
        """Deviations whose squares sum to each stratum's share."""
        own = self.design.deviations(values)
        if not np.ptp(self.design.strata):
            return unit_length(own)
        strata = Groups(self.design.strata)
        squares = (strata.sums(own**2)[strata.codes].T / _shares(self.design)[:, 0]).T
        return own / np.sqrt(np.maximum(squares, 1e-24))

    def by_stratum(self, decisions: Array) -> Array:
        """(n, c, P) decisions to (strata, P) scores."""
        terms = self.merits(decisions) * self.weights / _shares(self.design)
        return Groups(self.design.strata).sums(terms)

    def merits(self, decisions: Array) -> Array:
        """(n, c, ..., P) decisions to (n, ..., P)."""
        predicted = decide(decisions, self.design.n_classes)
        if self.design.n_classes is None:
            return self._scaled(predicted)
        return predicted == np.expand_dims(self._labels, tuple(range(1, predicted.ndim - 1)))

    def __call__(self, decisions: Array) -> Array:
        """(n, c, ..., P) decisions to (..., P) scores."""
        return np.einsum("n...p,np->...p", self.merits(decisions), self.weights)

    def mean(self, decisions: Array) -> Array:
        """(n, c, ..., repeats, P) decisions to (..., P) scores, averaged over the repeats."""
        merits = self.merits(decisions)
        # Counting hits in small integers is several times faster than summing floats.
        totals = merits.sum(axis=-2, dtype=np.uint16 if self.design.n_classes else None)
        return np.einsum("n...p,np->...p", totals, self.weights) / merits.shape[-2]
