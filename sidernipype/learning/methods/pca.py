"""Principal component analysis of the target."""

from sidernipype.learning.fold import Count, Fit, Fold, Positive
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.subspace import Subspace


def pca(
    fold: Fold,
    *,
    n_components: Count = 30,
    C: Positive = 1.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
) -> Fit:
    """The directions of unit length with the most variance."""
    space = Subspace(fold)
    length = space.columns[space.seen] + 1e-5 * space.identity
    return space.classify(space.leading(space.variance, length, n_components), C, kernel, gamma)
