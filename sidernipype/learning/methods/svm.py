"""A plain support vector machine, which stands beside every result."""

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName, base_kernel
from sidernipype.learning.method import DECADES, Method, Paper, Positive
from sidernipype.learning.solvers.admm import Solver
from sidernipype.learning.solvers.machine import fit_kernel


def svm(
    fold: Fold,
    *,
    C: Positive = 10.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    solver: Solver = "admm",
) -> Fit:
    """On the scaled kernel, C = 10 is about the hard margin that C = 1 gives on raw voxels."""
    return fit_kernel(base_kernel(fold, kernel, gamma), fold, C, solver=solver)


CORTES_1995 = Paper(
    "Cortes C, Vapnik V",
    1995,
    "Support-vector networks",
    "Machine Learning",
    "10.1007/BF00994018",
)
METHOD = Method(
    svm,
    "a plain support vector machine",
    CORTES_1995,
    {"C": DECADES},
    batched=True,
    regresses=True,
    blind=True,
)
