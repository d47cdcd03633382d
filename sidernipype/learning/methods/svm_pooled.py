"""One support vector machine for all training maps, on selected voxels."""

import numpy as np

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.method import MSL_PROTOCOL, Method, Positive
from sidernipype.learning.methods.msl_ensemble import TAKERKART_2014
from sidernipype.learning.selection import (
    COSTS,
    SHARES,
    accuracy_on,
    centered_voxels,
    fit_candidates,
)


def svm_pooled(fold: Fold, *, kernel: KernelName = "linear", gamma: Positive | None = None) -> Fit:
    """pool-SVC (eq. 5), tuned on three folds of the training people."""
    voxels, owners = centered_voxels(fold), fold.people[fold.train]
    unseen = np.zeros((fold.n_train, fold.targets.shape[1], len(SHARES) * len(COSTS)))
    for people in fold.deal(3, np.random.default_rng(0)):
        held = np.isin(owners, people)
        inner = fit_candidates(voxels, fold, np.flatnonzero(~held), kernel, gamma)
        unseen[held] = inner.decisions[: fold.n_train][held]
    best = int(accuracy_on(unseen, fold, fold.target_train).argmax())
    final = fit_candidates(voxels, fold, np.flatnonzero(fold.train), kernel, gamma)
    weights = final.weights(voxels, best) if kernel == "linear" else None
    return Fit(final.decisions[:, :, [best]], weights=weights)


METHOD = Method(
    svm_pooled,
    "a support vector machine on all training maps, after univariate selection",
    TAKERKART_2014,
    sources="used",
    needs_voxels=True,
    protocol=MSL_PROTOCOL,
)
