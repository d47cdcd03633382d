"""SIDeR: a kernel machine penalised for depending on experiment and subject (Zhou et al. 2020)."""

from dataclasses import replace
from typing import Literal

from sidernipype.learning.covariates import Units, default_columns, find_units, published_columns
from sidernipype.learning.fold import Array, Fit, Fold, Positive, Weight
from sidernipype.learning.kernels import Kernel, KernelName, base_kernel
from sidernipype.learning.machine import Loss, evaluate, fit_kernel, solve
from sidernipype.learning.scoring import class_weights
from sidernipype.learning.solver import Ridge, Solver
from sidernipype.learning.sources import borrow

#: The variance of a person's own intercept: large, next to the kernel's mean diagonal of 1.
_FREE_INTERCEPT = 50.0
#: Below this imbalance a person has the usual mix, and their offset does not blur the threshold.
_USUAL_MIX = 0.05


def sider(
    fold: Fold,
    *,
    C: Positive = 1.0,
    hsic_weight: Weight = 100.0,
    loss: Literal["auto"] | Loss = "auto",
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    solver: Solver = "admm",
) -> Fit:
    """Minimise ½‖f‖² + C·loss + ½λ̃‖Dᵀf‖² (eq. 13), where `hsic_weight` is λ̃.

    The published preset is Algorithm 1, on all training maps alike, with the hinge loss. The
    default has the square loss, and fits the target to what the trusted sources leave unexplained.
    """
    base = base_kernel(fold, kernel, gamma)
    if fold.published:
        deformed = published_kernel(base, fold, hsic_weight)
        return fit_kernel(deformed, fold, C, "hinge" if loss == "auto" else loss, solver)
    person = find_units(fold)
    if hsic_weight:
        base = base.penalised(*default_columns(fold, person, hsic_weight)).scaled(fold.n_train)
    loss = "square" if loss == "auto" or fold.n_classes is None else loss
    return _fit_target(base, fold, person, C, loss, solver)


def published_kernel(base: Kernel, fold: Fold, hsic_weight: float) -> Kernel:
    return base.penalised(published_columns(fold), 1 / hsic_weight) if hsic_weight else base


def _fit_target(
    kernel: Kernel, fold: Fold, person: Units, C: float, loss: Loss, solver: Solver
) -> Fit:
    def training_gram(rows: Array) -> Array:
        """A person with an uneven mix gets an intercept, or their offset would pass for a label."""
        units = person.codes[rows]
        uneven = (units[:, None] == units) & (person.skew[units] > 1e-9)
        return kernel.matrix[rows[:, None], rows] + _FREE_INTERCEPT * uneven

    def ridge_on(rows: Array) -> Ridge:
        return Ridge(training_gram(rows), C, fold.design.people[rows])

    rows = fold.target_train
    targets, ridge = fold.targets[rows], ridge_on(rows)
    coef, offset, trust = borrow(kernel.matrix, fold, ridge, ridge_on)
    labels, n_classes = fold.labels[rows], fold.n_classes or 0
    if loss == "square":
        own, intercept = ridge.solve((targets - offset).reshape(len(rows), -1))
        if n_classes:  # put the threshold midway between the classes, as they fall in new people
            unseen = targets - ridge.residuals(own).reshape(targets.shape)
            usual = person.imbalance[person.codes[rows]] < _USUAL_MIX
            usual |= ~usual.any()
            weights = class_weights(labels[usual], n_classes)[:, None]
            intercept -= (weights * unseen[usual]).sum(axis=0).ravel()
    else:
        cost = C * len(rows) * class_weights(labels, n_classes)[:, None]
        own, intercept = solve(training_gram(rows), targets, cost, loss, offset, solver)
    coef[rows] += own
    return replace(evaluate(kernel, fold, coef, intercept), notes={"trust": trust})
