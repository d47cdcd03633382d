"""A decoder in every sphere: the square loss, whose held-out predictions have a closed form."""

from collections.abc import Iterable

import numpy as np

from sidernipype.learning.covariates import find_units
from sidernipype.learning.fold import Array, Fold, group_means
from sidernipype.learning.kernels import spread
from sidernipype.learning.scoring import deviations, map_weights
from sidernipype.learning.solver import bordered_inverse

_ENTRIES_AT_ONCE = 1 << 19


def center_units(voxels: Array, fold: Fold) -> Array:
    """Maps (n, V) less each person's mean and then each run's, where those mix conditions."""
    voxels = voxels - voxels.mean(axis=0)
    for units in (find_units(fold), find_units(fold, by_run=True)):
        centered = (~np.isnan(units.skew) & (units.sizes > 1))[units.codes]
        voxels -= group_means(voxels, units.codes) * centered[:, None]
    return voxels


def searchlight(
    voxels: Array, spheres: Iterable[Array], fold: Fold, repeats: list[list[Array]]
) -> tuple[Array, Array]:
    """Each sphere's score on the first column of labels, and each other column's best score.

    voxels: (n, V), the labelled target maps, which are all that `fold` holds.
    spheres: batches (spheres, size) of voxel numbers, padded with −1.
    """
    padded = np.pad(center_units(voxels, fold).T, ((0, 1), (0, 0)))
    n, c, draws = fold.targets.shape
    targets = fold.targets.reshape(n, -1).astype(np.float32)
    tests = [[np.flatnonzero(np.isin(fold.design.people, p)) for p in splits] for splits in repeats]
    step = max(1, _ENTRIES_AT_ONCE // (len(repeats) * targets.size))
    judge, observed, highest = _Judge(fold), [], np.full(draws, -np.inf)
    for batch in spheres:
        members = padded[batch]
        smoothers = _smoothers((members.mT @ members).astype(float), tests)
        for start in range(0, len(batch), step):
            decisions = smoothers[start : start + step].reshape(-1, n) @ targets
            scores = judge(decisions.reshape(-1, len(repeats), n, c, draws))
            observed.append(scores[:, 0].copy())
            highest = np.maximum(highest, scores.max(axis=0))
    return np.concatenate(observed), highest[1:]


def _smoothers(grams: Array, tests: list[list[Array]]) -> Array:
    """(spheres, repeats, n, n): the weight of each label in each held-out map's decision.

    The decision is measured from the training mean, so it does not favour the commoner class.
    """
    n = grams.shape[1]
    inverse = bordered_inverse(grams / spread(grams)[:, None, None], 1.0)[0].astype(np.float32)
    smoothers = np.empty((len(grams), len(tests), n, n), np.float32)
    for repeat, splits in enumerate(tests):
        for test in splits:
            rows = inverse[:, test]
            weights = np.linalg.inv(-rows[:, :, test]) @ rows - 1 / (n - len(test))
            weights[:, :, test] = 0
            smoothers[:, repeat, test] = weights
    return smoothers


class _Judge:
    """`scoring.score` for decisions of (spheres, repeats, n, c, P), without copies of them."""

    def __init__(self, fold: Fold) -> None:
        self.labels, self.n_classes = fold.labels, fold.n_classes
        if fold.n_classes is None:
            weights = deviations(fold.labels, fold.labels, fold.design.people)
            weights /= np.linalg.norm(weights, axis=0)
        else:
            weights = map_weights(
                fold.labels, fold.design.people, fold.n_classes, fold.labels[:, :1]
            )
        self.weights, self.positive = weights.astype(np.float32), fold.labels == 1

    def __call__(self, decisions: Array) -> Array:
        if self.n_classes is None:
            values = decisions[:, :, :, 0] - decisions[:, :, :, 0].mean(axis=2, keepdims=True)
            norms = np.maximum(np.linalg.norm(values, axis=2), 1e-30)
            return (np.einsum("srnp,np->srp", values, self.weights) / norms).mean(axis=1)
        if self.n_classes == 2:
            hits = (decisions[:, :, :, 0] > 0) == self.positive
        else:
            hits = decisions.argmax(axis=3) == self.labels
        counts = hits.view(np.uint8).sum(axis=1, dtype=np.uint16)
        return (counts * self.weights).sum(axis=1, dtype=float) / decisions.shape[1]
