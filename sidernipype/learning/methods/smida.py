"""Semi-supervised maximum independence domain adaptation."""

from sidernipype.learning.fold import Count, Fit, Fold, Positive, Weight
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.methods.mida import independent_components
from sidernipype.learning.subspace import Subspace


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
