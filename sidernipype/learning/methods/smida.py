"""Semi-supervised maximum independence domain adaptation."""

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.method import Count, Method, Positive, Weight
from sidernipype.learning.methods.mida import YAN_2018, independent_components
from sidernipype.learning.subspace import TRADE_OFF_GRID, Subspace


def smida(
    fold: Fold,
    *,
    n_components: Count = 30,
    mu: Positive = 1.0,
    label_weight: Weight = 1.0,
    C: Positive = 1.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
) -> Fit:
    """Yan et al. (2018): MIDA that also depends on the labels."""
    space = Subspace(fold)
    features = independent_components(space, n_components, mu, label_weight)
    return space.classify(features, C, kernel, gamma)


METHOD = Method(
    smida,
    "semi-supervised maximum independence domain adaptation, then a support vector machine",
    YAN_2018,
    TRADE_OFF_GRID,
    sources="used",
    adapts=True,
)
