"""Each method has a check that it passes and that every other method, standing in for it, fails.

Most checks compare decisions with a plain implementation on voxels, written from the paper.
"""

from functools import cache

import numpy as np
import pytest
from helpers import fold_of, simulate
from scipy import linalg
from scipy.sparse import csgraph
from sklearn.decomposition import PCA
from sklearn.feature_selection import f_classif
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from sklearn.svm import SVC
from test_papers import algorithm_1

from sidernipype.evaluation.recipe import Recipe
from sidernipype.learning.arrays import one_hot
from sidernipype.learning.registry import METHODS

N, TRAIN = 48, 40
X, Y, PEOPLE, _ = simulate(0, 12, 2, effect=0.6, n_voxels=100)
SOURCE = PEOPLE < 5
X = X + SOURCE[:, None] * (np.random.default_rng(1).normal(size=(2, 100))[Y] / 2 + 0.5)
X -= X[:TRAIN].mean(axis=0)
X /= np.sqrt(X[:TRAIN].var(axis=0).sum())
K, H, EYE = X @ X.T, np.eye(N) - 1 / N, np.eye(N)
DOMAINS = np.c_[one_hot(SOURCE), one_hot(PEOPLE)]
#: The label's kernel is centred on the labelled maps, so that it says nothing of who is held out.
LABELS = np.pad(np.outer(Y - 0.5, Y - 0.5)[:TRAIN, :TRAIN] * 2, (0, N - TRAIN))
PARAMS = {"C": 2.0, "n_components": 6, "mu": 0.05, "mmd_weight": 3.0, "hsic_weight": 0.5}
PARAMS |= {"manifold_weight": 5.0, "n_neighbors": 4, "label_weight": 0.6, "n_estimators": 20}


@cache
def decisions(method, **more):
    fold = fold_of(X, Y, PEOPLE, published=True, n_train=TRAIN, experiments=1 * SOURCE)
    params = {k: v for k, v in (PARAMS | more).items() if k in METHODS[method].parameters}
    recipe = Recipe(method, params)
    return recipe.fit(recipe.restrict(fold)).decisions[TRAIN - N :, 0, 0]


def svc(Z, y=Y, C=2.0, scale=True):
    """Decisions on all rows. The last ones are unlabelled."""
    n = len(Z) + TRAIN - N
    Z = Z / np.sqrt(Z[:n].var(axis=0).sum()) if scale else Z
    return SVC(kernel="linear", C=C, tol=1e-8).fit(Z[:n], y[:n]).decision_function(Z)


def embedded(gain, cost=None):
    directions = X.T @ linalg.eigh(gain, cost)[1][:, -6:]
    return svc(X @ directions / np.linalg.norm(directions, axis=0))


def discrepancy(members=True):
    sides = SOURCE & members, ~SOURCE & members
    contrast = sides[0] / sides[0].sum() - sides[1] / sides[1].sum()
    return np.outer(contrast, contrast)


def laplacian(Z):
    weights = kneighbors_graph(Z, 4, metric="cosine").toarray() * cosine_similarity(Z).clip(0)
    return csgraph.laplacian(np.maximum(weights, weights.T), normed=True)


def self_labelled(fit, first):
    found = first
    for _ in range(10):
        found = fit(np.r_[Y[:TRAIN], found[TRAIN:] > 0])
    return found


def tca(M=None):
    M = discrepancy() if M is None else M
    return embedded(K @ H @ K, K @ M @ K / np.linalg.norm(M) + 0.05 * EYE)


def jda():
    return self_labelled(
        lambda y: tca(discrepancy() + discrepancy(y == 0) + discrepancy(y == 1)), tca()
    )


def sstca():
    cost = K @ (discrepancy() + 5 / N**2 * laplacian(X)) @ K + 0.05 * EYE
    return embedded(K @ (0.6 * LABELS + 0.4 * H) @ K, cost)


def mida(label_weight=0.0):
    return embedded(K @ (0.05 * H - H @ DOMAINS @ DOMAINS.T @ H + label_weight * LABELS) @ K)


def arsvm():
    penalty = 3 * discrepancy() + 5 * laplacian(X)
    return svc(X @ np.linalg.cholesky(np.linalg.inv(np.eye(100) + X.T @ penalty @ X)), scale=False)


def geodesic_features():
    """The mean projection along the geodesic between the two subspaces, by numerical integration."""
    start, end = (PCA(6).fit(X[side]).components_.T for side in (SOURCE, ~SOURCE))
    away, tangents, turn = np.linalg.svd(end @ np.linalg.inv(start.T @ end) - start, False)
    angles = np.arctan(tangents) * (np.arange(200)[:, None] + 0.5) / 200
    Z = np.hstack([X @ (start @ turn.T * np.cos(a) + away * np.sin(a)) for a in angles])
    Z = PCA(12).fit(Z).components_ @ Z.T
    return Z.T / np.sqrt(Z.T[:TRAIN].var(axis=0).sum())


def meda():
    Z, known = geodesic_features(), np.diag(np.arange(N) < TRAIN)

    def distance(rows):
        side = 1 - 2.0 * SOURCE[rows]
        wrong = np.mean(Ridge(1.0).fit(Z[rows], side).predict(Z[rows]) * side <= 0)
        return max(2 * (1 - 2 * wrong), 0)

    def fit(y):
        within = (distance(y == 0) + distance(y == 1)) / 2
        mu = within / (within + distance(y >= 0))
        M = (1 - mu) * discrepancy() + mu * (discrepancy(y == 0) + discrepancy(y == 1))
        norm = np.eye(12) + Z.T @ (3 * M / np.linalg.norm(M) + 5 * laplacian(Z)) @ Z
        A = np.c_[Z, np.ones(N)]
        system = 2 * A.T @ known @ A + np.pad(norm, (0, 1))
        return A @ np.linalg.solve(system, 2 * A.T @ known @ (2 * Y - 1))

    nearest = KNeighborsClassifier(1, metric="cosine").fit(Z[:TRAIN], Y[:TRAIN]).predict(Z)
    return self_labelled(fit, nearest)


def selected(rows):
    """For each share of the voxels and each C, the decisions of an SVM on these rows."""
    ranking, found = np.argsort(-f_classif(X[rows], Y[rows])[0]), []
    for Z in (X[:, ranking[:n]] for n in (2, 10, 30, 100)):
        for C in np.array([0.1, 1, 10]) / Z[rows].var(axis=0).sum():
            found.append(
                SVC(kernel="linear", C=C, tol=1e-8).fit(Z[rows], Y[rows]).decision_function(Z)
            )
    return np.array(found)


def by_subject():
    return np.array([selected(person == PEOPLE) for person in range(5, 10)])


def target_alone(transform):
    return svc(transform(X[~SOURCE]), Y[~SOURCE], scale=transform is not np.asarray)


def centered():
    Z = X - X.reshape(12, 4, -1).mean(axis=1)[PEOPLE]
    return svc(Z[~SOURCE], Y[~SOURCE], scale=False)


#: Each gives the decisions to expect, or several of which the method's own tuning chooses one.
EXPECTED = {
    "sider": lambda: algorithm_1(K, 2 * Y[:TRAIN] - 1, DOMAINS, 2.0, 0.5),
    "sider-alone": lambda: algorithm_1(K[20:, 20:], 2 * Y[20:TRAIN] - 1, DOMAINS[20:], 2.0, 0.5),
    "svm": lambda: target_alone(np.asarray),
    "svm-centered": centered,
    "pca": lambda: target_alone(PCA(6).fit_transform),
    "pca-pooled": lambda: svc(PCA(6).fit_transform(X)),
    "tca": tca,
    "jda": jda,
    "sstca": sstca,
    "mida": mida,
    "smida": lambda: mida(0.6),
    "arsvm": arsvm,
    "meda": meda,
    "svm-pooled": lambda: selected(np.arange(TRAIN)),
    "svm-vote": lambda: by_subject().mean(axis=0),
    "svm-single": lambda: np.vstack(by_subject()),
}


@pytest.mark.parametrize("method", EXPECTED)
def test_only_the_method_itself_gives_its_papers_decisions(method):
    expected = np.atleast_2d(EXPECTED[method]())[:, TRAIN - N :]
    errors = {name: np.abs(decisions(name) - expected).max(axis=1).min() for name in METHODS}
    # svm-pooled chooses two voxels here, on which its quick solver is less precise.
    tolerance = 0.035 if method == "svm-pooled" else 0.001
    assert errors.pop(method) < tolerance < min(errors.values()) / 2


def test_only_msl_depends_on_its_arrangement_and_its_ensemble_averages_that_away():
    """test_papers.py compares a single arrangement with a solver of the MKL problem."""
    assert set(METHODS) - set(EXPECTED) == {"msl", "msl-ensemble"}
    drawn = {
        name: np.array([decisions(name, random_state=s) for s in range(30)])
        for name in ("msl", "msl-ensemble")
    }
    single, ensemble = (own.std(axis=0).mean() for own in drawn.values())
    assert 0.1 < ensemble / single < 0.4
    np.testing.assert_allclose(*(own.mean(axis=0) for own in drawn.values()), atol=single)
