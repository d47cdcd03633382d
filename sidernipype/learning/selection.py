"""The MSL paper's rivals: SVMs after univariate selection, tuned on the training people."""

from dataclasses import dataclass

import numpy as np

from sidernipype.learning.arrays import Array, one_hot
from sidernipype.learning.fold import Fold
from sidernipype.learning.kernels import KernelName, default_gamma, experiment_centers, rbf, spread
from sidernipype.learning.scoring import Scorer
from sidernipype.learning.solvers.admm import solve_hinge

SHARES = np.array([0.02, 0.1, 0.3, 1.0])
COSTS = np.array([0.1, 1.0, 10.0])


@dataclass(frozen=True)
class Candidates:
    """An SVM on some rows for each share of the voxels and each C: `len(SHARES) * len(COSTS)`."""

    rows: Array
    ranking: Array
    coef: Array  # (rows, c, candidates)
    decisions: Array  # (maps, c, candidates)

    def weights(self, voxels: Array, candidate: int) -> Array:
        kept = self.ranking[: _counts(len(voxels))[candidate // len(COSTS)]]
        weights = np.zeros((len(voxels), self.coef.shape[1]))
        weights[kept] = voxels[:, self.rows][kept] @ self.coef[:, :, candidate]
        return weights


def _counts(n_voxels: int) -> Array:
    return np.ceil(SHARES * n_voxels).astype(int)


def centered_voxels(fold: Fold) -> Array:
    """(V, maps), with each experiment centred on its training maps, as `base_kernel` has it."""
    assert fold.all_voxels is not None
    voxels = fold.all_voxels.take(fold.rows, axis=1)
    if fold.preset.scales_kernel:
        groups, weights = (part.astype(voxels.dtype) for part in experiment_centers(fold))
        voxels -= voxels @ weights @ groups.T
    return voxels


def _rank(voxels: Array, labels: Array) -> Array:
    """Voxels by falling F statistic; by their variance where each class has one map."""
    classes = one_hot(labels).astype(voxels.dtype)
    centered = voxels - voxels.mean(axis=1, keepdims=True)
    between = (centered @ classes) ** 2 @ (1 / classes.sum(axis=0))
    if len(labels) > classes.shape[1]:
        between /= np.einsum("ij,ij->i", centered, centered) + 1e-12
    return np.argsort(-between)


def fit_candidates(
    voxels: Array, fold: Fold, rows: Array, kernel: KernelName, gamma: float | None
) -> Candidates:
    ranking = _rank(voxels.take(rows, axis=1), fold.labels[rows, 0])
    parts = (voxels[part] for part in np.split(ranking, _counts(len(voxels))[:-1]))
    steps = [(x.T @ x.take(rows, axis=1), np.einsum("ij,ij->j", x, x)) for x in parts]
    cross, norms = (np.cumsum(terms, axis=0, dtype=float) for terms in zip(*steps))
    if kernel == "rbf":
        width = gamma or default_gamma(cross[:, rows])[:, None, None]
        cross = rbf(cross, norms, norms[:, rows], width)
    signs = fold.targets[rows, :, 0]
    costs = np.tile(COSTS, signs.shape[1]) / spread(cross[:, rows])[:, None, None]
    coef, intercept = solve_hinge(cross[:, rows], signs.repeat(len(COSTS), 1), costs, tol=1e-3)
    coef -= coef.mean(axis=1, keepdims=True)

    def by_candidate(values: Array) -> Array:
        split = values.reshape(len(SHARES), -1, signs.shape[1], len(COSTS))
        return split.transpose(1, 2, 0, 3).reshape(*split.shape[1:3], -1)

    return Candidates(rows, ranking, by_candidate(coef), by_candidate(cross @ coef + intercept))


def accuracy_on(decisions: Array, fold: Fold, rows: Array) -> Array:
    return Scorer(fold.take(rows))(decisions[rows])


def candidates_by_person(
    voxels: Array, fold: Fold, kernel: KernelName, gamma: float | None
) -> dict[int, Candidates]:
    owners = fold.people[fold.train]
    rows = {person: np.flatnonzero(owners == person) for person in np.unique(owners)}
    return {
        person: fit_candidates(voxels, fold, own, kernel, gamma)
        for person, own in rows.items()
        if len(np.unique(fold.labels[own])) == fold.n_classes
    }
