"""The methods against literal, independent transcriptions of their papers."""

from dataclasses import replace

import numpy as np
import pytest
from cvxopt import matrix, solvers
from helpers import fold_of, simulate, with_source
from scipy import linalg, optimize
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from sidernipype import MSL, MSLEnsemble, SIDeR, hsic, mmd
from sidernipype.evaluation.recipe import Recipe
from sidernipype.learning.arrays import one_hot
from sidernipype.learning.domains import mmd_columns
from sidernipype.learning.methods.mida import independent_components
from sidernipype.learning.methods.msl_ensemble import solve_mkl
from sidernipype.learning.methods.tca import transfer_components
from sidernipype.learning.registry import METHODS
from sidernipype.learning.subspace import Subspace


def algorithm_1(K, y, D, C, weight):
    """Decisions on all maps; the first len(y) are labelled."""
    n, m = len(K), len(y)
    H, Y = np.eye(n) - 1 / n, np.eye(m, n) * y[:, None]
    inverse = np.linalg.inv(np.eye(n) + weight * H @ D @ D.T @ H @ K)
    Q, G, h = Y @ K @ inverse @ Y.T, np.r_[-np.eye(m), np.eye(m)], np.repeat([0.0, C], m)
    options = {"show_progress": False, "abstol": 1e-12, "reltol": 1e-12}
    answer = solvers.qp(
        *map(matrix, ((Q + Q.T) / 2, -np.ones(m), G, h, y[None] * 1.0, 0.0)), options=options
    )
    return K @ inverse @ Y.T @ np.ravel(answer["x"]) + answer["y"][0]


@pytest.mark.parametrize("solver", ["admm", "cvxopt"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("C", "weight"), [(4.0, 0.01), (10.0, 100.0)])
def test_published_sider_is_algorithm_1(solver, kernel, C, weight):
    X, y, people, _ = simulate(0, 10, 2, effect=0.5)
    experiments, new = (people > 3) * 1, slice(32, None)
    D = np.c_[one_hot(experiments), one_hot(people)]
    K = X @ X.T if kernel == "linear" else rbf_kernel(X, gamma=0.002)
    expected = algorithm_1(K, 2 * y[:32] - 1, D, C, weight)[new]
    model = SIDeR(C, weight, preset="published", solver=solver, kernel=kernel, gamma=0.002)
    model.fit(X[:32], y[:32], covariates=D[:32])
    np.testing.assert_allclose(
        model.decision_function(X[new], covariates=D[new]), expected, atol=1e-4
    )
    model.fit(X[:32], y[:32], subjects=people[:32], experiments=experiments[:32])
    named = model.decision_function(X[new], subjects=people[new], experiments=experiments[new])
    np.testing.assert_allclose(named, expected, atol=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_lemma_1(kernel):
    X, n, n_s = np.random.default_rng(0).normal(size=(30, 8)), 30, 11
    factor = n**2 * (n - 1) ** 2 / (n_s * (n - n_s)) ** 2
    assert mmd(X[:n_s], X[n_s:], kernel=kernel) == pytest.approx(
        factor * hsic(X, np.arange(n) >= n_s, kernel=kernel)
    )


def test_hsic_and_mmd_are_their_formulas():
    X, D = np.split(np.random.default_rng(0).normal(size=(20, 9)), [6], axis=1)
    H = np.eye(20) - 1 / 20
    assert hsic(X, D) == pytest.approx(np.trace(X @ X.T @ H @ D @ D.T @ H) / 19**2)
    assert mmd(X[:5], X[5:]) == pytest.approx(((X[:5].mean(0) - X[5:].mean(0)) ** 2).sum())


def transfer(n_voxels=200):
    X, y, people, _ = simulate(0, 12, 2, effect=0.5, n_voxels=n_voxels)
    experiments = (people < 5) * 1
    X = X + experiments[:, None] * np.random.default_rng(1).normal(size=n_voxels)
    return (
        X,
        y,
        experiments,
        fold_of(X, y, people, published=True, n_train=40, experiments=experiments),
    )


def test_sider_with_one_column_is_arsvm():
    X, y, source, fold = transfer()
    weight = 0.3 * (48 / (20 * 28)) ** 2
    model = SIDeR(hsic_weight=weight, preset="published").fit(
        X[:40], y[:40], covariates=source[:40]
    )
    arsvm = Recipe("arsvm", {"mmd_weight": 0.3}).fit(fold).decisions[40:, 0, 0]
    np.testing.assert_allclose(
        model.decision_function(X[40:], covariates=source[40:]), arsvm, atol=1e-4
    )


def span_of(kernel, n):
    return np.linalg.eigh(kernel.matrix)[1][:, -n:]


def test_tca_solves_its_eigenproblem():
    *_, fold = transfer()
    space, e = Subspace(fold), mmd_columns(fold)
    K, H = space.kernel.matrix, np.eye(48) - 1 / 48
    values, W = np.linalg.eig(
        np.linalg.solve(K @ e @ e.T @ K / (e.T @ e) + 0.5 * np.eye(48), K @ H @ K)
    )
    expected = K @ W.real[:, np.argsort(-values.real)[:5]]
    ours = transfer_components(space, e, 5, 0.5)
    assert linalg.subspace_angles(span_of(ours, 5), expected).max() < 1e-6


def test_tca_agrees_with_skada():
    """With a weak penalty only: skada takes its eigenvectors as if the matrix were symmetric."""
    import sklearn

    with sklearn.config_context():
        skada = pytest.importorskip("skada")
        X, _, source, fold = transfer()
        adapter = skada.TransferComponentAnalysisAdapter("linear", 5, mu=1e-9)
        theirs = adapter.fit_transform(X, sample_domain=2 * source - 1)
    ours = transfer_components(Subspace(fold), mmd_columns(fold), 5, 1e6)
    assert linalg.subspace_angles(span_of(ours, 5), theirs).max() < 0.01


@pytest.mark.parametrize("peer", [False, True])
def test_mida(peer):
    X, _, source, fold = transfer()
    X = X - X.mean(axis=0)
    fold = replace(fold, all_gram=X @ X.T)
    D, K, H = np.c_[one_hot(source), one_hot(fold.people)], X @ X.T, np.eye(48) - 1 / 48
    if peer:
        model = pytest.importorskip("kale.embed.factorization").MIDA(
            5, mu=0.7, eigen_solver="dense"
        )
        expected = model.fit(X, group_labels=D).transform(X)
    else:
        expected = K @ np.linalg.eigh(K @ (0.7 * H - H @ D @ D.T @ H) @ K)[1][:, -5:]
    ours = independent_components(Subspace(fold), 5, 0.7)
    assert linalg.subspace_angles(span_of(ours, 5), expected).max() < 1e-6


def test_pca_and_the_plain_svms_equal_scikit_learn():
    X, y, people, _ = simulate(0, 10, 2, effect=0.5)
    fold = fold_of(X, y, people, n_train=32)
    centered = X - X.reshape(10, 4, -1).mean(axis=1)[people]
    for method, params, Z in [
        ("svm", {}, X),
        ("svm-centered", {}, centered),
        ("pca", {"n_components": 6}, PCA(6).fit_transform(X)),
    ]:
        Z = Z / np.sqrt(Z[:32].var(axis=0).sum())
        expected = SVC(kernel="linear", C=2, tol=1e-5).fit(Z[:32], y[:32]).decision_function(Z[32:])
        ours = Recipe(method, params | {"C": 2.0}).fit(fold).decisions[32:, 0, 0]
        np.testing.assert_allclose(ours, expected, atol=1e-3)


def mkl_dual(grams, y, C):
    """max Σa − ½‖(uᵀKₛu)ₛ‖₂, with no alternation (Kloft et al. 2011)."""

    def margins(a):
        return np.einsum("i,sij,j->s", a * y, grams, a * y)

    answer = optimize.minimize(
        lambda a: np.linalg.norm(margins(a)) / 2 - a.sum(),
        np.full(len(y), C / 2),
        method="SLSQP",
        bounds=[(0, C)] * len(y),
        constraints={"type": "eq", "fun": lambda a: a @ y},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    return answer.x * y, margins(answer.x) / np.linalg.norm(margins(answer.x))


@pytest.mark.parametrize("C", [0.3, 5.0])
def test_msl_solves_the_l2_mkl_problem(C):
    rng, y = np.random.default_rng(0), np.repeat([1.0, -1.0], 7)
    X = rng.normal(size=(4, 14, 20)) / 4 + np.arange(4)[:, None, None] * y[:, None] / 20
    coef, beta = solve_mkl((X @ X.mT)[None], y[:, None], C, tol=1e-6)
    expected_coef, expected_beta = mkl_dual(X @ X.mT, y, C)
    np.testing.assert_allclose(beta[0], expected_beta, atol=1e-3)
    np.testing.assert_allclose(coef[0, :, 0], expected_coef, atol=1e-3)


def test_msl_predicts_with_equation_6():
    """With one map per condition there is one arrangement, so the whole estimator has an answer."""
    X, y, people, _ = simulate(0, 6, effect=1.0)
    tuples, new = (X[:10] - X[:10].mean(axis=0)).reshape(5, 2, -1), X[10:] - X[:10].mean(axis=0)
    scales = tuples.var(axis=1).sum(axis=1)
    coef, beta = mkl_dual(tuples @ tuples.mT / scales[:, None, None], np.array([-1.0, 1]), 1.0)
    expected = np.einsum("s,n,snv,mv->m", beta / scales, coef, tuples, new)
    for model in (MSL(), MSLEnsemble()):
        model.fit(X[:10], y[:10], subjects=people[:10])
        np.testing.assert_allclose(model.decision_function(X[10:]), expected, atol=1e-3)
        assert model.member_weights_.shape == (1, 5)


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_an_effect_and_linear_ones_have_weights(method, published):
    target, source = (simulate(seed, 10, 2, k=3, effect=1.5, n_voxels=100) for seed in (0, 1))
    everyone = Recipe(method).restrict(with_source(target, source, published=published))
    fold, test = everyone.hold_out(np.arange(3))
    for kernel in ("rbf", "linear"):
        fit = Recipe(method, {"kernel": kernel}).fit(fold := replace(fold, adapt=kernel == "rbf"))
        assert (
            fit.decisions[fold.n_train :, :, 0].argmax(axis=1) == everyone.labels[test, 0]
        ).mean() > 0.6
        assert (fit.dual is None and fit.weights is None) == (kernel == "rbf")
    X = fold.all_voxels.T[fold.rows]
    weights = X.T @ fit.dual if fit.weights is None else fit.weights
    np.testing.assert_allclose(
        X[fold.n_train :] @ weights + fit.intercept(fold),
        fit.decisions[fold.n_train :, :, 0],
        atol=1e-5,
    )
