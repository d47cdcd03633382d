"""A decoder in every sphere: the square loss, whose held-out predictions have a closed form."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sidernipype.evaluation.permutations import Relabelling
from sidernipype.learning.arrays import Array
from sidernipype.learning.fold import Fold
from sidernipype.learning.kernels import spread
from sidernipype.learning.levels import Levels, between_people
from sidernipype.learning.noise import noisiness
from sidernipype.learning.nuisance import basis_of, fixed_effects, residuals
from sidernipype.learning.scoring import class_weights, deviations
from sidernipype.learning.solvers.ridge import Ridge

_ENTRIES_AT_ONCE = 1 << 19


def searchlight(
    voxels: Array,
    spheres: Iterable[Array],
    fold: Fold,
    repeats: list[list[Array]],
    n_permutations: int,
    seed: int,
) -> tuple[Array, Array]:
    """Each sphere's score, and the best score under each permutation.

    voxels: (n, V), the labelled target maps, which are all that `fold` holds.
    spheres: batches (spheres, size) of voxel numbers, padded with −1.
    Each level of the maps is weighted by what it tells of the label, and the covariates are
    regressed out in each fold. A decision is measured from the training mean, so it does not follow
    a fold's mix of labels, and the same folds serve every permutation.
    """
    levels, fixed = Levels.of(fold.design), fixed_effects(fold.design)
    weights = levels.emphasis(residuals(fold.targets[:, :, 0], basis_of(fixed)), fold.gram)
    basis = basis_of(levels.weigh(fixed, weights))
    voxels = residuals(levels.weigh(voxels, weights), basis.astype(voxels.dtype))
    padded, covariates = np.pad(voxels.T, ((0, 1), (0, 0))), basis_of(basis - basis.mean(axis=0))
    fixed = np.c_[np.ones(len(basis)), covariates * len(basis) ** 0.5]
    numbers = [np.argmax([np.isin(fold.design.people, p) for p in r], axis=0) for r in repeats]
    judge = _Judge(fold, n_permutations, seed)
    n, c, draws = judge.targets.shape
    step = max(1, _ENTRIES_AT_ONCE // (len(repeats) * judge.targets.size))
    observed, highest = [], np.full(draws, -np.inf)
    for batch in spheres:
        members = padded[batch]
        grams = (members.mT @ members).astype(float)
        noise = noisiness(grams, levels.by_person)[..., None]
        size = 1 / spread(grams)[:, None, None]
        ridge = Ridge(grams * size, np.eye(n) * noise, np.eye(n) / noise, fixed)
        smoothers = np.stack([ridge.smoother(own) for own in numbers], axis=1).astype(np.float32)
        for start in range(0, len(batch), step):
            decisions = smoothers[start : start + step].reshape(-1, n) @ judge.targets.reshape(
                n, -1
            )
            scores = judge(decisions.reshape(-1, len(repeats), n, c, draws))
            observed.append(scores[:, 0].copy())
            highest = np.maximum(highest, scores.max(axis=0))
    return np.concatenate(observed), highest[1:]


class _Judge:
    """`scoring.score` for decisions of (spheres, repeats, n, c, P), without copies of them.

    The first of the P columns has the true labels.
    """

    def __init__(self, fold: Fold, n_permutations: int, seed: int) -> None:
        drawn, weights = Relabelling(fold).draw(n_permutations, seed)
        self.labels, self.n_classes = np.c_[fold.labels, drawn], fold.n_classes
        self.targets = replace(fold, labels=self.labels).targets
        self.targets = (self.targets - self.targets.mean(axis=0)).astype(np.float32)
        if fold.n_classes is None:
            between = between_people(fold.labels[:, 0], fold.design.people, None)
            weights = deviations(self.labels, fold.design.people, between)
            weights /= np.linalg.norm(weights, axis=0)
        else:
            weights = np.c_[class_weights(fold.labels, fold.n_classes), weights]
        self.weights, self.positive = weights.astype(np.float32), self.labels == 1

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
