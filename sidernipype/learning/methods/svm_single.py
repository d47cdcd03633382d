"""The best of the support vector machines of single training subjects."""

import numpy as np

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.method import MSL_PROTOCOL, Method, Positive
from sidernipype.learning.methods.msl_ensemble import TAKERKART_2014
from sidernipype.learning.selection import accuracy_on, candidates_by_person, centered_voxels


def svm_single(fold: Fold, *, kernel: KernelName = "linear", gamma: Positive | None = None) -> Fit:
    """s-SVC (eq. 3): each subject's is tuned on the others, and the best of them predicts."""
    voxels = centered_voxels(fold)
    by_person = candidates_by_person(voxels, fold, kernel, gamma)
    models = list(by_person.values())
    scores = np.array(
        [accuracy_on(m.decisions, fold, np.setdiff1d(fold.target_train, m.rows)) for m in models]
    )
    tuned, winner = scores.argmax(axis=1), int(scores.max(axis=1).argmax())
    members = np.stack([m.decisions[:, :, best] for m, best in zip(models, tuned)], axis=2)
    return Fit(
        members[:, :, [winner]],
        weights=models[winner].weights(voxels, tuned[winner]) if kernel == "linear" else None,
        notes={"people": np.array(list(by_person)), "members": members[fold.n_train :]},
    )


METHOD = Method(
    svm_single,
    "the single-subject support vector machine that best decodes the other training subjects",
    TAKERKART_2014,
    conditions_each="all",
    needs_voxels=True,
    protocol=MSL_PROTOCOL,
)
