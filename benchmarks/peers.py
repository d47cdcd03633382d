"""What a lab would write without this package."""

import sys
from unittest.mock import MagicMock

import numpy as np
from cvxopt import matrix, solvers
from sklearn.model_selection import GroupKFold
from sklearn.svm import SVC


def decoder_fold(files, y, people, train, test):
    from nilearn.decoding import Decoder

    model = Decoder(cv=GroupKFold(min(10, len(set(people[train])))))
    return model.fit(list(files[train]), y[train], groups=people[train]).predict(list(files[test]))


def deformed(K, D, weight):
    centered = D - D.mean(axis=0)
    return K @ np.linalg.inv(np.eye(len(K)) + weight * centered @ centered.T @ K)


def literal_fit(X, signs, D, train, C, weight):
    """Algorithm 1, from the voxels."""
    Q = deformed(X @ X.T, D, weight)[np.ix_(train, train)] * np.outer(signs[train], signs[train])
    n = train.sum()
    problem = (
        (Q + Q.T) / 2,
        -np.ones(n),
        np.r_[-np.eye(n), np.eye(n)],
        np.repeat([0.0, C], n),
        signs[train][None],
        0.0,
    )
    return solvers.qp(*map(matrix, problem), options={"show_progress": False})


def svc_fit(K, y, train, test, C):
    return (
        SVC(kernel="precomputed", C=C)
        .fit(K[np.ix_(train, train)], y[train])
        .predict(K[np.ix_(test, train)])
    )


def msl_member(K, y, people, train, rng):
    """One arrangement, by alternating scikit-learn's SVC with the weights' closed form."""
    cells = [
        [rng.permutation(np.flatnonzero((people == p) & (y == c))) for c in (0, 1)]
        for p in set(people[train])
    ]
    tuples = [np.concatenate(own) for own in cells]
    grams = np.array([K[np.ix_(t, t)] / np.diag(K)[t].mean() for t in tuples])
    beta = np.full(len(tuples), len(tuples) ** -0.5)
    for _ in range(50):
        model = SVC(kernel="precomputed").fit(np.tensordot(beta, grams, 1), y[tuples[0]])
        coef = np.zeros(len(tuples[0]))
        coef[model.support_] = model.dual_coef_[0]
        following = np.cbrt(beta**2 * (grams @ coef @ coef))
        beta, earlier = following / np.linalg.norm(following), beta
        if np.abs(beta - earlier).max() < 1e-4:
            break
    return beta


def coirls():
    """pykale's class, without the deep-learning modules that its file imports and it does not use."""
    unused = ("evaluate", "evaluate.metrics", "evaluate.cross_validation", "embed.image_cnn")
    for name in (*unused, "pipeline.domain_adapter"):
        sys.modules[f"kale.{name}"] = MagicMock(BaseAdaptTrainer=object)
    from kale.pipeline.multi_domain_adapter import CoIRLS

    return CoIRLS
