"""How far to trust each source, decided on the training people.

Each source gets a decoder of its own, g. The target's decoder is Σ trust·g, plus a fit to what that
leaves unexplained. With the square loss, its prediction for a training person who is left out is
linear in the labels and in the trust. So all candidates for the trust, and all permutations, can be
tried without refitting.
"""

from collections.abc import Callable

import numpy as np

from sidernipype.learning.arrays import Array, Groups, dots, times
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.learning.kernels import Kernel
from sidernipype.learning.solvers.ridge import Ridge, left_out_errors

#: Candidates. At 1, a source's map counts about as much as one of the target's.
_TRUSTS = np.array([0, 0.125, 0.25, 0.5, 1, 2])[:, None]
#: The trust is a weighted mean of the candidates. A larger value here favours the best one more.
_EVIDENCE = 2.0


def borrow(
    kernel: Kernel, fold: Fold, smoother: Array, ridge_on: Callable[[Array], Ridge]
) -> tuple[Array, Array, Array, Array]:
    """The sources' part of the decoder.

    Returns its coefficients (n_train, c, P); its decisions on the target's training maps (n, c, P);
    the smoother times the targets less those decisions; and the first column's trust in each experiment.
    """
    rows = fold.target_train
    targets = fold.targets[rows]
    coef, offset = np.zeros(fold.targets.shape), np.zeros(targets.shape)
    trusts = np.zeros(fold.experiments.max() + 1)
    smoothed = alone = times(smoother, targets)
    for own in source_rows(fold):
        inverse = ridge_on(own).inverse
        source_coef = inverse @ fold.targets[own, :, 0]
        decisions = lent_decisions(kernel, fold, own, inverse, source_coef)
        known = smoother @ decisions
        trust = trust_in(targets, alone, (decisions - known)[:, :, None], fold.n_families)
        coef[own] = source_coef[:, :, None] * trust
        offset += decisions[:, :, None] * trust
        smoothed = smoothed - known[:, :, None] * trust
        trusts[fold.experiments[own[0]]] = trust[0]
    return coef, offset, smoothed, trusts


def source_rows(design: Design) -> list[Array]:
    """The positions of each source's maps, if it has more than one."""
    sources = np.unique(design.experiments[~design.target])
    rows = (np.flatnonzero(design.experiments == source) for source in sources)
    return [own for own in rows if len(own) > 1]


def lent_decisions(
    kernel: Kernel, design: Design, own: Array, inverse: Array, coef: Array
) -> Array:
    """(n, c) a ridge's decisions on the target's training maps, from its coefficients on the maps `own`.

    Each person's own and their relatives' source maps are left out, as a fold would leave them out.
    """
    rows = design.target_train
    decisions = kernel.product(rows, own, coef)
    known, families = np.unique(design.families[own]), Groups(design.families[own])
    has = np.isin(design.families[rows], known)
    if len(known) == 1:  # Without them, nothing of the source is left.
        return decisions * ~has[:, None]
    if has.any():
        theirs = np.searchsorted(known, design.families[rows]) * has
        errors = left_out_errors(inverse, families.codes, coef)
        for column, error in zip(decisions.T, errors.T):
            changes = families.sums(inverse * error[:, None])
            column -= has * kernel.paired(rows, own, changes, theirs)
    return decisions


def trust_in(targets: Array, alone: Array, gain: Array, n_people: int) -> Array:
    """Average the candidates by how well `alone + trust·gain` correlates with the targets.

    A source that points the wrong way gets no trust. Values (n, c, P) to (P,); one column of `gain` will do.
    """
    y, a, g = (v - v.mean(axis=0) for v in (targets, alone, gain))
    agreement = dots(g, y)
    covariance = dots(a, y) + _TRUSTS * agreement
    variance = dots(a, a) + 2 * _TRUSTS * dots(g, a) + _TRUSTS**2 * dots(g, g)
    explained = np.maximum(covariance, 0) ** 2 / (variance * dots(y, y) + 1e-300)
    evidence = -_EVIDENCE * n_people * np.log(np.maximum(1 - explained, 1e-12))
    weights = np.exp(evidence - evidence.max(axis=0))
    return (agreement > 0) * (weights * _TRUSTS).sum(axis=0) / weights.sum(axis=0)
