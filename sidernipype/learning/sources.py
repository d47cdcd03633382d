"""How far to trust each source, decided on the training people.

Each source gets a decoder of its own, g. The target's decoder is Σ trust·g, plus a fit to what that
leaves unexplained. With the square loss, its prediction for a training person who is left out is
linear in the labels and in the trust. So all candidates for the trust, and all permutations, can be
tried without refitting.
"""

from collections.abc import Callable

import numpy as np

from sidernipype.learning.arrays import Array, Groups, times
from sidernipype.learning.fold import Fold
from sidernipype.learning.solvers.ridge import Ridge, left_out_errors

#: Candidates. At 1, a source's map counts about as much as one of the target's.
_TRUSTS = np.array([0, 0.125, 0.25, 0.5, 1, 2])[:, None]
#: The trust is a weighted mean of the candidates. A larger value here favours the best one more.
_EVIDENCE = 2.0


def borrow(
    gram: Array, fold: Fold, smoother: Array, ridge_on: Callable[[Array], Ridge]
) -> tuple[Array, Array, Array]:
    """The sources' part of the decoder.

    Returns its coefficients (n_train, c, P), its decisions on the target's training maps
    (n, c, P), and the first column's trust in each experiment.
    """
    rows = fold.target_train
    targets = fold.targets[rows]
    coef, offset = np.zeros(fold.targets.shape), np.zeros(targets.shape)
    trusts = np.zeros(fold.experiments.max() + 1)

    sources = np.unique(fold.experiments[~fold.target])
    alone = times(smoother, targets) if len(sources) else targets
    for source in sources:
        own = np.flatnonzero(fold.experiments == source)
        if len(own) < 2:
            continue
        ridge, cross = ridge_on(own), gram[rows[:, None], own]
        source_coef = ridge.inverse @ fold.targets[own, :, 0]
        # Leave out each target person's own and their relatives' source maps, as a fold would.
        related = fold.families[rows, None] == fold.families[own]
        decisions = cross @ source_coef
        if (has := related.any(axis=1)).any() and np.ptp(fold.families[own]):
            families = Groups(fold.families[own])
            theirs = families.codes[related.argmax(axis=1)]
            errors = left_out_errors(ridge.inverse, families.codes, source_coef)
            for column, error in zip(decisions.T, errors.T):
                changes = families.sums(ridge.inverse * error[:, None])
                column -= has * np.einsum("ij,ij->i", cross, changes[theirs])
        gain = decisions - smoother @ decisions
        trust = _trust(targets, alone, gain, len(set(fold.families[rows])))
        coef[own] = source_coef[:, :, None] * trust
        offset += decisions[:, :, None] * trust
        trusts[source] = trust[0]
    return coef, offset, trusts


def _trust(targets: Array, alone: Array, gain: Array, n_people: int) -> Array:
    """Average the candidates by how well `alone + trust·gain` correlates with the targets.

    A source that points the wrong way gets no trust. (n, c, P), (n, c, P), (n, c) to (P,).
    """
    y, a, g = ((v - v.mean(axis=0)).reshape(gain.size, -1) for v in (targets, alone, gain))
    agreement = (g.T @ y)[0]
    covariance = (a * y).sum(axis=0) + _TRUSTS * agreement
    variance = (a * a).sum(axis=0) + 2 * _TRUSTS * (g.T @ a) + _TRUSTS**2 * (g * g).sum()
    explained = np.maximum(covariance, 0) ** 2 / (variance * (y * y).sum(axis=0) + 1e-300)
    evidence = -_EVIDENCE * n_people * np.log(np.maximum(1 - explained, 1e-12))
    weights = np.exp(evidence - evidence.max(axis=0))
    return (agreement > 0) * (weights * _TRUSTS).sum(axis=0) / weights.sum(axis=0)
