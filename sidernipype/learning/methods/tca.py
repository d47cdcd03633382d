"""Transfer component analysis."""

import numpy as np

from sidernipype.learning.arrays import Array
from sidernipype.learning.domains import mmd_columns
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel, KernelName
from sidernipype.learning.method import Count, Method, Paper, Positive
from sidernipype.learning.subspace import TRADE_OFF_GRID, Classifier, Subspace


def transfer_components(space: Subspace, columns: Array, n_components: int, mu: float) -> Kernel:
    """The leading eigenvectors of (K L K + μI)⁻¹ K H K, for L = E Eᵀ of unit Frobenius norm."""
    discrepancy = space.along(columns) / max(float(np.linalg.norm(columns.T @ columns)), 1e-300)
    return space.leading(space.variance, discrepancy + mu * space.identity, n_components)


def tca(
    fold: Fold,
    *,
    n_components: Count = 30,
    mu: Positive = 1.0,
    C: Positive = 1.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    classifier: Classifier = "svm",
) -> Fit:
    """Pan et al. (2011): much variance for little discrepancy between sources and target."""
    space = Subspace(fold)
    features = transfer_components(space, mmd_columns(fold), n_components, mu)
    return space.classify(features, C, kernel, gamma, classifier)


PAN_2011 = Paper(
    "Pan SJ, Tsang IW, Kwok JT, Yang Q",
    2011,
    "Domain adaptation via transfer component analysis",
    "IEEE Transactions on Neural Networks",
    "10.1109/TNN.2010.2091281",
)
METHOD = Method(
    tca,
    "transfer component analysis, then a support vector machine",
    PAN_2011,
    TRADE_OFF_GRID,
    sources="required",
    adapts=True,
    blind=True,
)
