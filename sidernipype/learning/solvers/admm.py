"""The hinge and logistic losses for f = K u + b + offset with Σu = 0, for many columns of targets at once."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

import numpy as np

from sidernipype.learning.arrays import Array
from sidernipype.learning.kernels import spread
from sidernipype.learning.solvers import algebra
from sidernipype.learning.solvers.interior import interior_point, low_rank_factor

Solver = Literal["admm", "cvxopt"]
_RELAXATION = 1.7
_STEPS_PER_CHECK = 8
_CHECKS = 80
#: From this many maps on, it pays to look for a factor of low rank.
_FACTORED_FROM = 300


def bordered_inverse(gram: Array, ridge: float) -> tuple[Array, Array]:
    """A and a such that u = A t and b = aᵀt solve (K + ridge·I) u + b = t with Σu = 0."""
    inverse = algebra.inverse(gram + ridge * np.eye(gram.shape[-1]) if ridge else gram)
    sums = inverse.sum(axis=-1, keepdims=True)
    share = sums / sums.sum(axis=-2, keepdims=True)
    inverse -= sums * share.mT
    return inverse, share.mT


def solve_hinge(
    gram: Array,
    signs: Array,
    cost: Array | float,
    offset: Array | float = 0.0,
    solver: Solver = "admm",
    tol: float = 1e-6,
) -> tuple[Array, Array]:
    """The SVM dual: min ½uᵀKu − (y − offset)ᵀu with Σu = 0 and 0 ≤ y∘u ≤ cost.

    gram: (..., n, n). signs, cost, offset: broadcast to (..., n, P).
    tol: the largest residual of the optimality conditions, in units of the margin.
    Returns u (..., n, P) and b (..., 1, P). The rare problem that ADMM does not finish, such as
    a very large C on a kernel of low rank, goes to the interior-point method.
    """
    if gram.ndim > 2 and gram.shape[-1] > _FACTORED_FROM:  # Large problems are faster one by one.
        stacks = zip(gram, *np.broadcast_arrays(signs, cost, offset, gram[..., :1]))
        answers = [solve_hinge(one, y, c, shift, solver, tol) for one, y, c, shift, _ in stacks]
        return np.stack([coef for coef, _ in answers]), np.stack([b for _, b in answers])
    scale = spread(gram)[..., None, None]
    gram = gram / scale
    edge, linear, _ = np.broadcast_arrays(signs * cost * scale, signs - offset, gram[..., :1])
    low, high = np.minimum(edge, 0), np.maximum(edge, 0)
    factor_of = cache(lambda *stack: low_rank_factor(gram[stack]) if solver == "admm" else None)
    if solver == "admm":
        factor = factor_of() if gram.shape[-1] > _FACTORED_FROM else None
        coef, done = _admm(partial(_resolvent, gram, factor), linear, low, high, tol)
    else:
        coef, done = np.zeros(edge.shape), np.zeros(edge[..., 0, :].shape, bool)
    rounding = 1e-6 * np.abs(coef)
    intercept = _intercept(linear - gram @ coef, coef + rounding < high, coef - rounding > low)
    for *stack, column in np.argwhere(~done):
        at: tuple = (*stack, slice(None), column)
        problem = gram[*stack], linear[at], low[at], high[at]
        coef[at], intercept[at], _ = interior_point(*problem, factor_of(*stack))
    return coef / scale, intercept


def _resolvent(gram: Array, factor: Array | None, rho: float, dtype: type) -> Callable:
    """A function that multiplies by ρA, for the A of `bordered_inverse`, and by the over-relaxation."""
    if factor is None:
        return (_RELAXATION * rho * bordered_inverse(gram, rho)[0]).astype(dtype).__matmul__
    centered = factor - factor.mean(axis=0)
    solved = np.linalg.solve(centered.T @ centered + rho * np.eye(factor.shape[1]), centered.T)
    left: Array = np.c_[centered, np.ones(len(gram))].astype(dtype)
    right: Array = np.r_[solved, np.full((1, len(gram)), 1 / len(gram))].astype(dtype)
    return lambda values: _RELAXATION * (values - left @ (right @ values))


def _admm(
    resolvent: Callable, linear: Array, low: Array, high: Array, tol: float
) -> tuple[Array, Array]:
    """Each step is one matrix product and one clip to the box. Also returns which columns converged.

    A column that has converged is no longer updated, and the step size ρ adapts to the solution.
    """
    dtype = np.float32 if tol >= 1e-4 else np.float64
    coef, done = np.zeros(linear.shape), np.zeros(linear[..., 0, :].shape, bool)
    active = np.arange(linear.shape[-1])
    floor = 1 / float((high - low).max())
    rho, step = max(1.0, 0.3 * floor), None
    state, low, high = (np.ascontiguousarray(a, dtype) for a in (coef, low, high))
    for check in range(_CHECKS):
        if step is None:
            step = resolvent(rho, dtype)
            pull = step((linear[..., active] / rho).astype(dtype))
        for _ in range(_STEPS_PER_CHECK):
            boxed = np.minimum(np.maximum(state, low), high)
            change = step(boxed + boxed - state)
            change += pull
            change -= _RELAXATION * boxed
            state = state + change
        coef[..., active] = boxed
        done[..., active] = np.abs(change).max(axis=-2) * max(rho, 1, floor) < tol * _RELAXATION
        going = ~done[..., active].reshape(-1, len(active)).all(axis=0)
        if not going.any():
            break
        if not going.all():
            active = active[going]
            state, low, high, pull = (a.compress(going, -1) for a in (state, low, high, pull))
        if check % 6 == 5:
            boxed = np.clip(state, low, high)
            ratio = np.sqrt(3 * np.linalg.norm(state - boxed) / (np.linalg.norm(boxed) + 1e-30))
            wanted = float(np.clip(rho * ratio, max(rho / 8, 1e-3), rho * 8))
            if not 0.5 < wanted / rho < 2:
                state, rho, step = boxed + (state - boxed) * (rho / wanted), wanted, None
    return coef, done


def _intercept(residual: Array, may_rise: Array, may_fall: Array) -> Array:
    """The middle of the range of intercepts that the optimality conditions allow."""
    lower = np.where(may_rise, residual, -np.inf).max(axis=-2, keepdims=True)
    upper = np.where(may_fall, residual, np.inf).min(axis=-2, keepdims=True)
    return (np.where(np.isinf(lower), upper, lower) + np.where(np.isinf(upper), lower, upper)) / 2


def solve_logistic(
    gram: Array, signs: Array, cost: Array | float, offset: Array | float = 0.0
) -> tuple[Array, Array]:
    """Newton's method on ½uᵀKu + Σ cost·log(1 + exp(−y f)), column by column."""
    signs, cost, offset = np.broadcast_arrays(signs, cost, offset)
    n = len(gram)
    extended, solution = np.c_[gram, np.ones(n)], np.zeros((n + 1, signs.shape[1]))
    system = np.eye(n + 1)
    system[n] = 1 - system[n]
    for y, c, shift, x in zip(signs.T, cost.T, offset.T, solution.T):
        for _ in range(100):
            wrong = 0.5 - 0.5 * np.tanh(0.5 * y * (extended @ x + shift))
            system[:n] = np.eye(n, n + 1) + (c * wrong * (1 - wrong) + 1e-14)[:, None] * extended
            step = np.linalg.solve(system, np.append(c * y * wrong - x[:n], -x[:n].sum()))
            x += step
            if np.abs(extended @ step).max() < 1e-7:
                break
        else:
            warnings.warn("The logistic fit stopped early; lower C.", RuntimeWarning, stacklevel=2)
    return solution[:n], solution[n:]
