"""A decoder in every sphere: the square loss, whose held-out predictions have a closed form."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sidernipype.evaluation.permutations import Relabelling
from sidernipype.learning.arrays import Array
from sidernipype.learning.fold import Fold
from sidernipype.learning.kernels import spread
from sidernipype.learning.noise import noisiness
from sidernipype.learning.nuisance import basis_of, fixed_effects, residuals
from sidernipype.learning.scoring import Scorer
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
    levels, fixed = fold.levels, fixed_effects(fold)
    weights = levels.emphasis(residuals(fold.targets[:, :, 0], basis_of(fixed)), fold.gram)
    basis = basis_of(levels.weigh(fixed, weights))
    voxels = residuals(levels.weigh(voxels, weights), basis.astype(voxels.dtype))
    padded, covariates = np.pad(voxels.T, ((0, 1), (0, 0))), basis_of(basis - basis.mean(axis=0))
    fixed = np.c_[np.ones(len(basis)), covariates * len(basis) ** 0.5]
    numbers = [np.argmax([np.isin(fold.people, p) for p in r], axis=0) for r in repeats]
    # The first column has the true labels, and the others the permutations.
    drawn, kept = Relabelling(fold).draw(n_permutations, seed)
    design = replace(fold, labels=np.c_[fold.labels, drawn])
    scorer = Scorer(design, None if kept is None else np.c_[Scorer(fold).weights, kept])
    targets = (design.targets - design.targets.mean(axis=0)).astype(np.float32)
    n, c, draws = targets.shape
    step = max(1, _ENTRIES_AT_ONCE // (len(repeats) * targets.size))
    observed, highest = [np.empty(0)], np.full(draws, -np.inf)
    for batch in spheres:
        members = padded[batch]
        grams = (members.mT @ members).astype(float)
        noise = noisiness(grams, levels.by_person)[..., None]
        size = 1 / spread(grams)[:, None, None]
        ridge = Ridge(grams * size, np.eye(n) * noise, np.eye(n) / noise, fixed)
        smoothers = np.stack([ridge.smoother(own) for own in numbers], axis=1).astype(np.float32)
        for start in range(0, len(batch), step):
            decisions = smoothers[start : start + step].reshape(-1, n) @ targets.reshape(n, -1)
            decisions = decisions.reshape(-1, len(repeats), n, c, draws)
            scores = scorer.mean(decisions.transpose(2, 3, 0, 1, 4))
            observed.append(scores[:, 0].copy())
            highest = np.maximum(highest, scores.max(axis=0))
    return np.concatenate(observed), highest[1:]
