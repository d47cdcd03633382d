"""A vote of one support vector machine for each training subject."""

import numpy as np

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.method import MSL_PROTOCOL, Method, Positive
from sidernipype.learning.methods.msl_ensemble import TAKERKART_2014
from sidernipype.learning.selection import accuracy_on, candidates_by_person, centered_voxels
from sidernipype.learning.voting import Voting, vote


def svm_vote(
    fold: Fold,
    *,
    voting: Voting = "soft",
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
) -> Fit:
    """vote-SVC (eq. 4), tuned on each training person's maps with the others voting."""
    voxels = centered_voxels(fold)
    models = candidates_by_person(voxels, fold, kernel, gamma)
    others = sum(m.decisions * (fold.people != p)[:, None, None] for p, m in models.items())
    best = int(accuracy_on(np.asarray(others), fold, fold.target_train).argmax())
    members = np.stack([model.decisions[:, :, best] for model in models.values()], axis=2)
    weights = None
    if kernel == "linear" and voting == "soft":
        weights = np.mean([model.weights(voxels, best) for model in models.values()], axis=0)
    return Fit(vote(members, fold.n_classes, voting)[:, :, None], weights=weights)


METHOD = Method(
    svm_vote,
    "a vote of single-subject support vector machines, after univariate selection",
    TAKERKART_2014,
    conditions_each="all",
    needs_voxels=True,
    protocol=MSL_PROTOCOL,
)
