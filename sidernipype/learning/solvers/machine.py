"""The last step of nearly every method: fit a kernel to the labels."""

from typing import Literal

import numpy as np

from sidernipype.learning.arrays import Array
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel
from sidernipype.learning.solvers.admm import Solver, bordered_inverse, solve_hinge, solve_logistic

Loss = Literal["hinge", "square", "logistic"]


def solve(
    gram: Array,
    targets: Array,
    cost: Array | float,
    loss: Loss,
    offset: Array | float = 0.0,
    solver: Solver = "admm",
) -> tuple[Array, Array]:
    """Targets (n, c, P) to coefficients (n, c·P) and intercepts (1, c·P)."""

    def flat(values: Array | float) -> Array:
        return np.broadcast_to(values, targets.shape).reshape(len(targets), -1)

    if loss == "square":
        inverse, share = bordered_inverse(gram, 1 / float(cost))
        return inverse @ flat(targets - offset), share @ flat(targets - offset)
    if loss == "logistic":
        return solve_logistic(gram, flat(targets), flat(cost), flat(offset))
    tol = (
        1e-6 if targets.shape[2] == 1 else 1e-3
    )  # A permutation's score needs only the decisions' signs.
    return solve_hinge(gram, flat(targets), flat(cost), flat(offset), solver, tol)


def evaluate(kernel: Kernel, fold: Fold, coef: Array, intercept: Array) -> Fit:
    """The fit of coefficients on the training maps, (n_train, c·P)."""
    shape = (len(fold), *fold.targets.shape[1:])
    decisions = (kernel.matrix[:, : fold.n_train] @ coef + intercept).reshape(shape)
    if kernel.to_dual is None:
        return Fit(decisions)
    first = np.zeros(shape[:2])
    first[: fold.n_train] = coef[:, :: shape[2]]
    return Fit(decisions, kernel.to_dual(first))


def fit_kernel(
    kernel: Kernel, fold: Fold, C: float, loss: Loss = "hinge", solver: Solver = "admm"
) -> Fit:
    """Fit all training maps alike. Numbers are always fitted with the square loss."""
    cost = C if fold.costs is None else C * fold.costs[:, None, :]
    gram = kernel.matrix[: fold.n_train, : fold.n_train]
    loss = loss if fold.n_classes else "square"
    return evaluate(kernel, fold, *solve(gram, fold.targets, cost, loss, solver=solver))
