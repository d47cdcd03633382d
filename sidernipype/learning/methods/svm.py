"""A plain support vector machine, which stands beside every result."""

from sidernipype.learning.fold import Fit, Fold, Positive
from sidernipype.learning.kernels import KernelName, base_kernel
from sidernipype.learning.solvers.machine import fit_kernel


def svm(
    fold: Fold, *, C: Positive = 10.0, kernel: KernelName = "linear", gamma: Positive | None = None
) -> Fit:
    """On the scaled kernel, C = 10 is about the hard margin that C = 1 gives on raw voxels."""
    return fit_kernel(base_kernel(fold, kernel, gamma), fold, C)
