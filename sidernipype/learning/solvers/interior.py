"""The SVM dual through cvxopt's interior-point method."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sidernipype.learning.arrays import Array


def low_rank_factor(gram: Array) -> Array | None:
    """Z with Z Zᵀ = K, if it has less than half as many columns as rows."""
    from scipy.linalg.lapack import dpstrf

    triangle, order, rank, _ = dpstrf(gram, tol=1e-5 * np.diag(gram).mean(), lower=True)
    return np.tril(triangle[:, :rank])[np.argsort(order)] if 0 < rank < len(gram) / 2 else None


def interior_point(
    gram: Array,
    linear: Array,
    low: Array,
    high: Array,
    factor: Array | None = None,
    max_steps: int = 100,
) -> tuple[Array, float, tuple[float, float]]:
    """min ½uᵀKu − linearᵀu with Σu = 0, low ≤ u ≤ high. Returns u, b, the primal and dual cost.

    With a `factor` of K, each step takes time linear in the number of maps.
    """
    from cvxopt import matrix, solvers, spmatrix

    free = np.flatnonzero(high > low)
    n, unit = len(free), min(1.0, float((high - low).max()))
    if factor is None:
        quadratic, steps, tol = matrix(gram[np.ix_(free, free)] * unit), None, 1e-11
    else:
        (quadratic, steps), tol = _through_factor(factor[free] * np.sqrt(unit)), 1e-8
    answer = solvers.coneqp(
        quadratic,
        matrix(-linear[free]),
        spmatrix([1.0] * n + [-1.0] * n, range(2 * n), [*range(n)] * 2),
        matrix(np.concatenate([high[free], -low[free]]) / unit),
        A=matrix(np.ones((1, n))),
        b=matrix(0.0),
        kktsolver=steps,
        options={"show_progress": False, "abstol": tol, "reltol": tol, "maxiters": max_steps},
    )
    coef = np.zeros(len(linear))
    coef[free] = np.ravel(answer["x"]) * unit
    costs = answer["primal objective"] * unit, answer["dual objective"] * unit
    return coef, answer["y"][0], costs


def _through_factor(factor: Array) -> tuple[Callable, Callable]:
    """The product with Z Zᵀ and the solver of the Newton equations, in the form cvxopt calls them."""
    n, rank = factor.shape
    extended, ridge = np.c_[factor, np.ones(n)], np.diag(np.r_[np.ones(rank), 0])

    def multiply(x: Any, y: Any, alpha: float = 1.0, beta: float = 0.0) -> None:
        np.asarray(y)[:] = alpha * factor @ (factor.T @ np.asarray(x)) + beta * np.asarray(y)

    def prepare(scaling: dict[str, Any]) -> Callable:
        above, below = np.reshape(scaling["di"], (2, n))
        # The floor keeps the small system solvable; cvxopt's own residuals correct for it.
        diagonal = above**2 + below**2 + 1e-10
        weighted = extended / diagonal[:, None]
        system = extended.T @ weighted + ridge

        def solve(*vectors: Any) -> None:
            x, y, z = (np.asarray(vector)[:, 0] for vector in vectors)
            right = x + above**2 * z[:n] - below**2 * z[n:]
            small = np.linalg.solve(system, weighted.T @ right - np.r_[np.zeros(rank), y])
            x[:], y[:] = (right - extended @ small) / diagonal, small[-1]
            z[:] = np.r_[above * (x - z[:n]), below * (-x - z[n:])]

        return solve

    return multiply, prepare
