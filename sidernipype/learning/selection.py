"""The MSL paper's rivals: SVMs after univariate selection, tuned on the training people."""

from dataclasses import dataclass

import numpy as np

from sidernipype.learning.fold import Array, Fit, Fold, Positive, decide, one_hot
from sidernipype.learning.kernels import KernelName, default_gamma, rbf, spread
from sidernipype.learning.scoring import score
from sidernipype.learning.solvers.admm import solve_hinge
from sidernipype.learning.splits import split_people
from sidernipype.learning.voting import Voting, vote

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


def _voxels(fold: Fold) -> Array:
    """(V, maps), with each experiment centred on its training maps, as `base_kernel` has it."""
    assert fold.all_voxels is not None
    voxels = fold.all_voxels.take(fold.rows, axis=1)
    if not fold.published:
        groups = one_hot(fold.design.experiments).astype(voxels.dtype)
        members = groups * fold.train[:, None]
        voxels -= voxels @ (members / members.sum(axis=0)) @ groups.T
    return voxels


def _rank(voxels: Array, labels: Array) -> Array:
    """Voxels by falling F statistic; by their variance where each class has one map."""
    classes = one_hot(labels).astype(voxels.dtype)
    centered = voxels - voxels.mean(axis=1, keepdims=True)
    between = (centered @ classes) ** 2 @ (1 / classes.sum(axis=0))
    if len(labels) > classes.shape[1]:
        between /= np.einsum("ij,ij->i", centered, centered) + 1e-12
    return np.argsort(-between)


def _candidates(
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


def _accuracy(decisions: Array, fold: Fold, rows: Array) -> Array:
    predicted = decide(decisions[rows], fold.n_classes)
    return score(fold.labels[rows], predicted, fold.design.people[rows], fold.n_classes)


def svm_pooled(fold: Fold, *, kernel: KernelName = "linear", gamma: Positive | None = None) -> Fit:
    """pool-SVC (eq. 5), tuned on three folds of the training people."""
    voxels, owners = _voxels(fold), fold.design.people[fold.train]
    unseen = np.zeros((fold.n_train, fold.targets.shape[1], len(SHARES) * len(COSTS)))
    for people in split_people(fold, 3, np.random.default_rng(0)):
        held = np.isin(owners, people)
        inner = _candidates(voxels, fold, np.flatnonzero(~held), kernel, gamma)
        unseen[held] = inner.decisions[: fold.n_train][held]
    best = int(_accuracy(unseen, fold, fold.target_train).argmax())
    final = _candidates(voxels, fold, np.flatnonzero(fold.train), kernel, gamma)
    weights = final.weights(voxels, best) if kernel == "linear" else None
    return Fit(final.decisions[:, :, [best]], weights=weights)


def _per_subject(
    voxels: Array, fold: Fold, kernel: KernelName, gamma: float | None
) -> dict[int, Candidates]:
    owners = fold.design.people[fold.train]
    rows = {person: np.flatnonzero(owners == person) for person in np.unique(owners)}
    return {
        person: _candidates(voxels, fold, own, kernel, gamma)
        for person, own in rows.items()
        if len(np.unique(fold.labels[own])) == fold.n_classes
    }


def svm_vote(
    fold: Fold,
    *,
    voting: Voting = "soft",
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
) -> Fit:
    """vote-SVC (eq. 4), tuned on each training person's maps with the others voting."""
    voxels = _voxels(fold)
    models = _per_subject(voxels, fold, kernel, gamma)
    others = sum(m.decisions * (fold.design.people != p)[:, None, None] for p, m in models.items())
    best = int(_accuracy(np.asarray(others), fold, fold.target_train).argmax())
    members = np.stack([model.decisions[:, :, best] for model in models.values()], axis=2)
    weights = None
    if kernel == "linear" and voting == "soft":
        weights = np.mean([model.weights(voxels, best) for model in models.values()], axis=0)
    return Fit(vote(members, fold.n_classes, voting)[:, :, None], weights=weights)


def svm_single(fold: Fold, *, kernel: KernelName = "linear", gamma: Positive | None = None) -> Fit:
    """s-SVC (eq. 3): each subject's is tuned on the others, and the best of them predicts."""
    voxels = _voxels(fold)
    by_person = _per_subject(voxels, fold, kernel, gamma)
    models = list(by_person.values())
    scores = np.array(
        [_accuracy(m.decisions, fold, np.setdiff1d(fold.target_train, m.rows)) for m in models]
    )
    tuned, winner = scores.argmax(axis=1), int(scores.max(axis=1).argmax())
    members = np.stack([m.decisions[:, :, best] for m, best in zip(models, tuned)], axis=2)
    return Fit(
        members[:, :, [winner]],
        weights=models[winner].weights(voxels, tuned[winner]) if kernel == "linear" else None,
        notes={"people": np.array(list(by_person)), "members": members[fold.n_train :]},
    )
