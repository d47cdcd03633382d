import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.svm import SVC

from sidernipype.learning.kernels import Kernel
from sidernipype.learning.solvers import admm as solver
from sidernipype.learning.solvers import ridge


def problem(seed, n, rank):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, rank)) / np.sqrt(rank)
    signs = np.where(X[:, :1] * np.sqrt(rank) + rng.normal(size=(n, 3)) > 0, 1.0, -1.0)
    signs[:2] = [[1], [-1]]
    return X, X @ X.T, signs


@given(st.integers(0, 999), st.sampled_from([2, 10, 200]), st.sampled_from([1e-3, 1.0, 1e2, 1e4]))
def test_hinge_closes_the_duality_gap(seed, rank, C):
    _, gram, signs = problem(seed, 40, rank)
    coef, intercept = solver.solve_hinge(gram, signs, C)
    norms = (coef * (gram @ coef)).sum(axis=0) / 2
    primal = norms + C * np.maximum(0, 1 - signs * (gram @ coef + intercept)).sum(axis=0)
    np.testing.assert_allclose(
        primal, (signs * coef).sum(axis=0) - norms, rtol=1e-2 if C > 100 else 1e-3
    )
    np.testing.assert_allclose(coef.sum(axis=0), 0, atol=1e-4 * C)


@pytest.mark.parametrize("name", ["admm", "cvxopt"])
@pytest.mark.parametrize(
    ("n", "rank", "C"), [(60, 300, 1), (60, 300, 1e4), (60, 5, 10), (320, 20, 50)]
)
def test_hinge_equals_libsvm(name, n, rank, C):
    _, gram, signs = problem(0, n, rank)
    coef, intercept = solver.solve_hinge(gram, signs, C, solver=name)
    for y, ours in zip(signs.T, (gram @ coef + intercept).T):
        theirs = SVC(kernel="precomputed", C=C, tol=1e-7).fit(gram, y).decision_function(gram)
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_zero_cost_hides_a_label_and_stacks_are_separate():
    _, gram, signs = problem(1, 30, 80)
    cost = np.ones_like(signs)
    cost[20:] = 0
    coef, intercept = solver.solve_hinge(np.stack([gram, 3 * gram]), signs, cost)
    for factor, u, b in zip((1, 3), coef, intercept):
        alone, own = solver.solve_hinge(factor * gram[:20, :20], signs[:20], 1.0)
        np.testing.assert_allclose(np.r_[u, b], np.r_[alone, np.zeros((10, 3)), own], atol=1e-4)


@pytest.mark.parametrize("C", [0.1, 1e3])
def test_logistic_equals_scikit_learn(C):
    X, gram, signs = problem(2, 40, 60)
    coef, intercept = solver.solve_logistic(gram, signs, C)
    model = LogisticRegression(alpha=1 / C, tol=1e-12, solver="newton-cholesky").fit(X, signs[:, 0])
    np.testing.assert_allclose(
        (gram @ coef + intercept)[:, 0], model.decision_function(X), atol=1e-4
    )


def test_leaving_a_person_out_equals_refitting():
    """With unequal noise and a covariate, both fitted anew without that person."""
    X, gram, signs = problem(3, 30, 50)
    rng, people = np.random.default_rng(0), np.arange(30) % 7
    fixed, weights = np.c_[np.ones(30), rng.normal(size=30)], rng.uniform(0.5, 2, 30)
    ours = ridge.Ridge(gram, np.diag(1 / weights), np.diag(weights), fixed).smoother(people) @ signs
    for own in people == np.arange(7)[:, None]:
        both, known = np.c_[X, signs], {"sample_weight": weights[~own]}
        left = both - LinearRegression().fit(fixed[~own], both[~own], **known).predict(fixed)
        model = Ridge(alpha=1.0).fit(left[~own, :50], left[~own, 50:], **known)
        np.testing.assert_allclose(ours[own], model.predict(left[own, :50]), atol=1e-4)


def test_blocks_of_a_penalised_kernel_equal_those_of_the_formula():
    rng = np.random.default_rng(0)
    X, D, values = rng.normal(size=(12, 20)), rng.normal(size=(12, 3)), rng.normal(size=(4, 2, 5))
    kernel = Kernel(X @ X.T).times(0.3).penalised(D, 2.0).times(4)
    whole = 4 * np.linalg.inv(np.linalg.inv(0.3 * X @ X.T) + D @ D.T / 2)
    assert kernel.matrix == pytest.approx(whole)
    rows, columns, choice = np.array([7, 1, 2]), np.arange(3, 7), np.array([4, 4, 0])
    part, vectors = whole[np.ix_(rows, columns)], values[:, 0].T
    assert kernel.block(rows, columns) == pytest.approx(part)
    for own in (values, values[:, 0, :2]):
        assert kernel.product(rows, columns, own) == pytest.approx(np.tensordot(part, own, 1))
    assert kernel.paired(rows, columns, vectors, choice) == pytest.approx(
        np.diag(part @ vectors[choice].T)
    )
