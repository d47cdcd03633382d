"""A support vector machine on maps from which each person's mean map was subtracted."""

from scipy import sparse

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel, KernelName
from sidernipype.learning.method import DECADES, Method, Positive
from sidernipype.learning.methods.svm import CORTES_1995
from sidernipype.learning.solvers.admm import Solver
from sidernipype.learning.solvers.machine import fit_kernel
from sidernipype.learning.units import find_units


def svm_centered(
    fold: Fold,
    *,
    C: Positive = 1.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    solver: Solver = "admm",
) -> Fit:
    """Subtract each person's mean map. From a person who cannot be adapted to, subtract the training mean."""
    units = find_units(fold)
    groups = units.indicators(units.usable)
    means = groups @ sparse.diags_array(1 / units.sizes[units.usable])
    typical = fold.train & (units.usable[units.codes] | ~units.usable.any())
    centered = Kernel(fold.gram).centered_on(typical).centered(groups, means)
    chosen = centered.using(kernel, gamma, fold.n_train)
    return fit_kernel(
        chosen.scaled(fold.n_train) if fold.preset.scales_kernel else chosen, fold, C, solver=solver
    )


METHOD = Method(
    svm_centered,
    "a support vector machine after subtracting each subject's mean map",
    CORTES_1995,
    {"C": DECADES},
    conditions_each="several",
    adapts=True,
    centers=True,
    batched=True,
    regresses=True,
    blind=True,
)
