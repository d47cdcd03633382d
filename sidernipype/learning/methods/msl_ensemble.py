"""Multiple Subject Learning and its ensembles (Takerkart and Ralaivola 2014)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from sidernipype.learning.arrays import Array, group_means
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel, KernelName, spread
from sidernipype.learning.method import DECADES, MSL_PROTOCOL, Count, Method, Paper, Positive
from sidernipype.learning.scoring import Scorer
from sidernipype.learning.solvers.admm import solve_hinge
from sidernipype.learning.units import seen_maps
from sidernipype.learning.voting import Voting, most_diverse, vote

Seed = Annotated[int, Ge(0)]
_BATCH_ENTRIES = 4_000_000
_MAX_ROUNDS = 50


def solve_mkl(grams: Array, signs: Array, C: float, tol: float = 1e-4) -> tuple[Array, Array]:
    """ℓ2-norm multiple kernel learning, for a batch of problems.

    Alternates an SVM on Σ βₛKₛ with βₛ ∝ (βₛ² uᵀKₛu)^⅓, scaled to unit length. The c columns of
    signs share one β. grams (M, S, N, N) and signs (N, c) to u (M, N, c) and β (M, S).
    """
    n_members, n_subjects, n, _ = grams.shape
    flat = grams.reshape(n_members, n_subjects, n * n)
    following = np.full((n_members, n_subjects), n_subjects**-0.5)
    for _ in range(_MAX_ROUNDS):
        beta = following
        coef, _ = solve_hinge((beta[:, None] @ flat).reshape(-1, n, n), signs, C, tol=tol)
        margins = (flat @ (coef @ coef.mT).reshape(n_members, -1, 1))[..., 0]
        following = np.cbrt(beta**2 * np.maximum(margins, 1e-300))
        following /= np.linalg.norm(following, axis=1, keepdims=True)
        if np.abs(following - beta).max() < tol:
            break
    return coef, beta


@dataclass(frozen=True)
class Members:
    people: Array  # (S,)
    coef: Array  # (maps, c, M); each subject's sum to zero, so centring leaves them as they are
    beta: Array  # (M, S)


def _complete_people(fold: Fold) -> Array:
    """The people who have a map of every condition, which MSL needs."""
    cells = np.unique(np.c_[fold.people[fold.train], fold.labels[:, 0]], axis=0)
    people, counts = np.unique(cells[:, 0], return_counts=True)
    if not (counts == fold.n_classes).any():
        raise ValueError("MSL needs training subjects who each have a map of every class.")
    return people[counts == fold.n_classes]


def _arrange(gram: Array, fold: Fold, people: Array, n: int, rng: np.random.Generator) -> Array:
    """(M, S, N) positions: N tuples of equal label. Whoever has fewer maps repeats some."""
    order = np.argsort(
        np.diag(gram)[: fold.n_train], kind="stable"
    )  # The order of the rows must not matter.
    owners, labels = fold.people[order], fold.labels[order, 0]
    parts = []
    for label in range(fold.n_classes or 0):
        cells = [order[(owners == person) & (labels == label)] for person in people]
        slots = np.arange(max(map(len, cells)))
        drawn = [
            rng.permuted(np.tile(cell, (n, 1)), axis=1)[:, slots % len(cell)] for cell in cells
        ]
        parts.append(np.stack(drawn, axis=1))
    tuples = np.concatenate(parts, axis=2)
    return (
        tuples if tuples.shape[2] > len(parts) else tuples[:1]
    )  # With one map of each class, all are the same.


def _fit_members(gram: Array, fold: Fold, people: Array, n: int, C: float, seed: int) -> Members:
    tuples = _arrange(gram, fold, people, n, np.random.default_rng(seed))
    signs = fold.targets[tuples[0, 0], :, 0]
    coef, betas = np.zeros((len(tuples), len(gram), signs.shape[1])), []
    size = max(1, _BATCH_ENTRIES // (tuples[0].size * len(signs)))
    for start in range(0, len(tuples), size):
        batch = tuples[start : start + size]
        grams = gram[batch[..., :, None], batch[..., None, :]]
        scales = spread(grams)
        dual, beta = solve_mkl(grams / scales[..., None, None], signs, C)
        member = np.arange(start, start + len(batch))[:, None, None]
        np.add.at(coef, (member, batch), (beta / scales)[..., None, None] * dual[:, None])
        betas.append(beta)
    return Members(people, coef.transpose(1, 2, 0), np.concatenate(betas))


def member_decisions(gram: Array, fold: Fold, coef: Array) -> Array:
    """Eq. 6, which has no intercept. By default, a person who is adapted to loses their mean."""
    decisions = np.tensordot(gram, coef, 1)
    adapted = seen_maps(fold) & ~fold.train
    if adapted.any() and METHOD.under(fold.preset).adapts:
        decisions[adapted] -= group_means(decisions[adapted], fold.people[adapted])
    return decisions


def _centered(fold: Fold, kernel: KernelName, gamma: float | None) -> Array:
    return Kernel(fold.gram).using(kernel, gamma, fold.n_train).centered_on(fold.train).matrix


def _eliminations(gram: Array, fold: Fold, C: float, seed: int) -> Iterator[Members]:
    """Drop the subject of the smallest weight and refit, until half of them are left."""
    people = _complete_people(fold)
    for _ in range(len(people) // 2 + 1):
        yield (members := _fit_members(gram, fold, people, 3, C, seed))
        people = np.delete(people, members.beta.mean(axis=0).argmin())


def _survivors(
    gram: Array, fold: Fold, C: float, kernel: KernelName, gamma: float | None, seed: int
) -> Array:
    """The people to keep. As many are eliminated as gave the best score on inner folds."""
    curves = []
    for people in fold.deal(3, np.random.default_rng(seed)):
        inner, test = fold.hold_out(people)
        matrix = _centered(inner, kernel, gamma)
        coef = np.stack([m.coef.mean(axis=2) for m in _eliminations(matrix, inner, C, seed)], 2)
        decisions = member_decisions(matrix, inner, coef)[inner.n_train :]
        curves.append(Scorer(fold.take(test))(decisions))
    best = np.mean(list(zip(*curves)), axis=1).argmax()
    return next(m for i, m in enumerate(_eliminations(gram, fold, C, seed)) if i == best).people


def msl_ensemble(
    fold: Fold,
    *,
    C: Positive = 1.0,
    n_estimators: Count = 50,
    voting: Voting = "soft",
    n_diverse: Count | None = None,
    eliminate: bool = False,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    random_state: Seed = 0,
) -> Fit:
    """The mean decision of MSL over random arrangements (eq. 8), or their majority.

    `n_diverse` keeps that many members; `eliminate` drops subjects of small weight.
    """
    gram, people = _centered(fold, kernel, gamma), _complete_people(fold)
    repeated = np.bincount(fold.people[fold.train]).max() > (fold.n_classes or 0)
    if eliminate and repeated and len(people) > 3:
        people = _survivors(gram, fold, C, kernel, gamma, random_state)
    members = _fit_members(gram, fold, people, n_estimators, C, random_state)
    decisions = member_decisions(gram, fold, members.coef)
    kept = most_diverse(decisions[fold.train], n_diverse) if n_diverse else slice(None)
    coef = members.coef[:, :, kept]
    return Fit(
        vote(decisions[:, :, kept], fold.n_classes, voting)[:, :, None],
        coef.mean(axis=2) if kernel == "linear" and voting == "soft" else None,
        notes={
            "people": people,
            "coef": coef,
            "beta": members.beta[kept],
            "members": decisions[fold.n_train :, :, kept],
        },
    )


TAKERKART_2014 = Paper(
    "Takerkart S, Ralaivola L",
    2014,
    "Multiple subject learning for inter-subject prediction",
    "International Workshop on Pattern Recognition in Neuroimaging",
    "10.1109/PRNI.2014.6858548",
    is_article=False,
)
METHOD = Method(
    msl_ensemble,
    "an ensemble of MSL classifiers over random arrangements of each subject's maps",
    TAKERKART_2014,
    {"C": DECADES},
    conditions_each="all",
    adapts=True,
    centers=True,
    protocol=MSL_PROTOCOL,
    published={"adapts": False},
)
