"""From a regression's outputs to decisions: the log-likelihood of each class, or a number.

Values are (maps, c, P), with a separate problem in each of the P columns.
"""

import numpy as np

from sidernipype.learning.arrays import Array, times
from sidernipype.learning.levels import Levels
from sidernipype.learning.mixed import Mixed
from sidernipype.learning.solvers.ridge import Ridge


def _apply(values: Array, matrices: Array) -> Array:
    """(n, a, P) times (P, a, b), column by column."""
    if matrices.shape[1] == 1:  # Broadcasting is faster than many 1 × b matrix products.
        return values * matrices[:, 0].T
    return (values.transpose(2, 0, 1) @ matrices).transpose(1, 2, 0)


def _products(first: Array, second: Array) -> Array:
    """(n, a, P) and (n, b, P) to (P, a, b), averaged over the maps."""
    return first.transpose(2, 1, 0) @ second.transpose(2, 0, 1) / len(first)


def label_directions(labels: Array, fitted: Array, levels: Levels) -> Array:
    """(P, c, q) uncorrelated directions of centred labels, along which the outputs follow them.

    This is optimal scoring (Hastie et al. 1994): three ordered classes get one direction, with the
    middle class between the others. Contrasts that vary at different levels are kept apart.
    The outputs are the fit's own. With many classes, those for people left out are too noisy for this.
    """
    if labels.shape[1] == 1:
        spread = labels.std(axis=0).reshape(-1, 1, 1)
        return 1 / np.where(spread > 0, spread, 1)
    variances, vectors = np.linalg.eigh(_products(labels, labels))
    # The c columns have a constant sum, so one direction is empty; more if a class is absent.
    whiten = vectors * (variances > 1e-9)[:, None] / np.sqrt(np.maximum(variances, 1e-9))[:, None]
    whiten = whiten[:, :, 1:]
    parts = levels.split(_apply(labels, whiten))
    agreement = _products(parts.sum(axis=0), _apply(fitted, whiten))
    agreement = (agreement + agreement.mT) / 2
    higher = _products(parts[1], parts[1]) + 2 * _products(parts[2], parts[2])
    size = np.linalg.norm(agreement, axis=(1, 2), keepdims=True)
    return whiten @ np.linalg.eigh(agreement + size * higher)[1]


class Readout:
    """Linear discriminant analysis of outputs, or for a number their weighting by level.

    targets: (n, c, P) as `Fold.targets`. unseen: the outputs for them, with the family left out.
    fitted: the outputs with nobody left out. ridge: the regression that gave them, for its fixed effects.
    """

    def __init__(
        self,
        targets: Array,
        unseen: Array,
        fitted: Array,
        levels: Levels,
        ridge: Ridge,
        n_classes: int | None,
    ) -> None:
        self.n_classes = n_classes
        self.center, self.shift = (times(ridge.slopes[:1], v)[0] for v in (targets, unseen))
        labels, unseen = ridge.unexplained(targets), unseen - self.shift
        self.directions = label_directions(targets - targets.mean(axis=0), fitted, levels)
        noise = levels.by_person.means(ridge.variances)
        labels, unseen = _apply(labels, self.directions), _apply(unseen, self.directions)
        self.model = Mixed.fit(labels, unseen, levels, noise / np.median(noise))
        k = n_classes or 0
        codes = 2 * np.eye(k) - 1 if k > 2 else np.array([[-1.0], [1.0]])
        #: (classes, q, P) where each class lies along each direction.
        self.classes = _apply(codes[:, :, None] - self.center, self.directions)
        self.single, unit = self.model.merged(), np.ones((1, *self.model.evidence.shape))
        self._gain, *self._variances = self.single.estimate(unit, Levels.unrelated(1))

    def alone(self, outputs: Array, expected: Array) -> Array:
        """(n, c, P) decisions, with each map judged on its own.

        expected: what the covariates predict of the centred targets. Regressing them out of the maps also
            removed that part of the signal. It is added back as far as there is evidence of a signal.
        """
        mean = self._gain * self._along(self.single, outputs)
        after, before = self._variances
        return self._decide(self.single, mean, after, before, expected)

    def together(self, outputs: Array, expected: Array, levels: Levels, spill: Array) -> Array:
        """As `alone`, with each map judged beside the other maps of its person."""
        estimate = self.model.estimate(self._along(self.model, outputs), levels, spill)
        return self._decide(self.model, *estimate, expected)

    @property
    def matrix(self) -> Array:
        """(c, c) the slopes of `alone`'s decisions, for the first of the P problems."""
        c, n_problems = self.center.shape
        probes = np.r_[np.zeros((1, c)), np.eye(c)][:, :, None].repeat(n_problems, axis=2)
        decisions = self.alone(probes, np.zeros(1))[:, :, 0]
        return decisions[1:] - decisions[0]

    def _along(self, model: Mixed, outputs: Array) -> Array:
        """The outputs along each direction, measured from the threshold.

        With evidence of a signal, the threshold lies midway between the classes. Without, it stays at the
        training mean, or else noise alone would favour one class when another is rare.
        """
        along = _apply(outputs - self.shift, self.directions)
        if self.n_classes:
            along += (1 - model.evidence) * model.slopes[2] * self.classes.mean(axis=0)
        return along

    def _decide(
        self, model: Mixed, mean: Array, after: Array, before: Array, expected: Array
    ) -> Array:
        if np.any(expected):
            mean = mean + model.evidence * (1 - after / before) * _apply(expected, self.directions)
        if self.n_classes is None:
            # Undo the shrinkage, so that all folds predict on the ridge's scale. If each fold had a
            # scale of its own, the correlation over all folds would be lower.
            return self.center + mean / model.gain / self.directions[:, 0, 0]
        classes = self.classes.transpose(2, 1, 0)
        likelihoods = _apply(mean / after, classes) - _apply(1 / after - 1 / before, classes**2) / 2
        if self.n_classes == 2:
            return np.diff(likelihoods, axis=1)
        return likelihoods - likelihoods.mean(axis=1, keepdims=True)
