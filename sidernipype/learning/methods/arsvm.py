"""Adaptation regularisation: a classifier penalised for telling sources from target."""

from sidernipype.learning.arrays import Array
from sidernipype.learning.domains import mmd_columns, self_label, smoothed
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName, base_kernel
from sidernipype.learning.method import DECADES, Count, Method, Paper, Positive, Weight
from sidernipype.learning.solvers.machine import Loss, fit_kernel


def arsvm(
    fold: Fold,
    *,
    C: Positive = 1.0,
    mmd_weight: Positive = 1.0,
    conditional: bool = False,
    manifold_weight: Weight = 0.0,
    n_neighbors: Count = 10,
    n_rounds: Count = 10,
    loss: Loss = "hinge",
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
) -> Fit:
    """Long et al. (2014): ½‖f‖² + C·loss + ½·mmd_weight·MMD(f) + ½·manifold_weight·fᵀLf.

    The defaults leave out the manifold term and the discrepancy within classes, as Zhou et al. do.
    """
    base = base_kernel(fold, kernel, gamma)
    base = smoothed(base, fold.gram, fold, manifold_weight, n_neighbors)

    def fit_with(labels: Array | None) -> Fit:
        return fit_kernel(base.penalised(mmd_columns(fold, labels), 1 / mmd_weight), fold, C, loss)

    return self_label(fold, fit_with, fit_with(None), n_rounds if conditional else 0)


LONG_2014 = Paper(
    "Long M, Wang J, Ding G, Pan SJ, Yu PS",
    2014,
    "Adaptation regularization: a general framework for transfer learning",
    "IEEE Transactions on Knowledge and Data Engineering",
    "10.1109/TKDE.2013.111",
)
METHOD = Method(
    arsvm,
    "a support vector machine penalised for the mean discrepancy between sources and target",
    LONG_2014,
    {"C": DECADES, "mmd_weight": DECADES},
    sources="required",
    adapts=True,
)
