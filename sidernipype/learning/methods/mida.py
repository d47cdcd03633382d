"""Maximum independence domain adaptation."""

from sidernipype.learning.domains import label_kernel
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel, KernelName
from sidernipype.learning.method import Count, Method, Paper, Positive
from sidernipype.learning.subspace import TRADE_OFF_GRID, Subspace
from sidernipype.learning.units import published_columns


def independent_components(
    space: Subspace, n_components: int, mu: float, label_weight: float = 0.0
) -> Kernel:
    """The leading eigenvectors of K (μH + γ H K_y H − H L H) K, for L = D Dᵀ."""
    gain = mu * space.variance - space.along(published_columns(space.fold))
    if label_weight:
        gain += label_weight * space.between(label_kernel(space.fold))
    return space.leading(gain, None, n_components)


def mida(
    fold: Fold,
    *,
    n_components: Count = 30,
    mu: Positive = 1.0,
    C: Positive = 1.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
) -> Fit:
    """Yan et al. (2018): variance, less the dependence on experiment and subject."""
    space = Subspace(fold)
    return space.classify(independent_components(space, n_components, mu), C, kernel, gamma)


YAN_2018 = Paper(
    "Yan K, Kou L, Zhang D",
    2018,
    "Learning domain-invariant subspace using domain features and independence maximization",
    "IEEE Transactions on Cybernetics",
    "10.1109/TCYB.2016.2633306",
)
METHOD = Method(
    mida,
    "maximum independence domain adaptation, then a support vector machine",
    YAN_2018,
    TRADE_OFF_GRID,
    sources="used",
    adapts=True,
    blind=True,
)
