"""Principal component analysis of the target."""

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.method import Count, Method, Positive
from sidernipype.learning.methods.sider import ZHOU_2020
from sidernipype.learning.subspace import SUBSPACE_GRID, Subspace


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


METHOD = Method(
    pca,
    "principal components of the target, then a support vector machine",
    ZHOU_2020,
    SUBSPACE_GRID,
    adapts=True,
    blind=True,
)
