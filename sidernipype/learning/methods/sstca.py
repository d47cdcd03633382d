"""Semi-supervised transfer component analysis."""

from typing import Annotated

from annotated_types import Interval

from sidernipype.learning.domains import label_kernel, laplacian, mmd_columns
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.method import Count, Method, Positive, Weight
from sidernipype.learning.methods.tca import PAN_2011
from sidernipype.learning.subspace import TRADE_OFF_GRID, Subspace


def sstca(
    fold: Fold,
    *,
    n_components: Count = 30,
    mu: Positive = 1.0,
    label_weight: Annotated[float, Interval(ge=0, le=1)] = 0.5,
    manifold_weight: Weight = 1.0,
    n_neighbors: Count = 5,
    C: Positive = 1.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
) -> Fit:
    """Pan et al. (2011): TCA that also depends on the labels and keeps neighbours close."""
    space = Subspace(fold)
    gain = label_weight * space.between(label_kernel(fold)) + (1 - label_weight) * space.variance
    smoothness = space.between(laplacian(space.kernel.matrix, fold, n_neighbors))
    cost = space.along(mmd_columns(fold)) + manifold_weight / len(gain) ** 2 * smoothness
    features = space.leading(gain, cost + mu * space.identity, n_components)
    return space.classify(features, C, kernel, gamma)


METHOD = Method(
    sstca,
    "semi-supervised transfer component analysis, then a support vector machine",
    PAN_2011,
    TRADE_OFF_GRID,
    sources="required",
    adapts=True,
)
