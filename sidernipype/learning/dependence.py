"""How much a set of values depends on where they came from."""

import numpy as np
from numpy.typing import ArrayLike

from sidernipype.learning.arrays import Array, one_hot
from sidernipype.learning.kernels import Kernel, KernelName


def _kernel(values: ArrayLike, kernel: KernelName, gamma: float | None) -> Array:
    rows = np.asarray(values, float)
    rows = rows.reshape(len(rows), -1)
    if kernel not in ("linear", "rbf"):
        raise ValueError(f"kernel must be 'linear' or 'rbf', not {kernel!r}.")
    return Kernel(rows @ rows.T).using(kernel, gamma, len(rows)).matrix


def hsic(
    X: ArrayLike,
    covariates: ArrayLike,
    *,
    kernel: KernelName = "linear",
    gamma: float | None = None,
) -> float:
    """The Hilbert-Schmidt independence criterion, tr(KHLH) / (n − 1)² (eq. 1 of Zhou et al.).

    X: (n, features) or (n,). covariates: (n, d) or (n,) numbers, under a linear kernel.
    """
    columns = np.asarray(covariates, float)
    columns = (columns - columns.mean(axis=0)).reshape(len(columns), -1)
    return float((_kernel(X, kernel, gamma) @ columns * columns).sum() / (len(columns) - 1) ** 2)


def mmd(
    source: ArrayLike,
    target: ArrayLike,
    *,
    kernel: KernelName = "linear",
    gamma: float | None = None,
) -> float:
    """The squared maximum mean discrepancy between two samples (eq. 2 of Zhou et al.)."""
    first, second = np.asarray(source), np.asarray(target)
    contrast = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    return float(contrast @ _kernel(np.concatenate([first, second]), kernel, gamma) @ contrast)


def explained_share(decisions: Array, groups: Array) -> float:
    """HSIC of decisions (n, c) with their groups, scaled to the share of variance they explain."""
    columns, centered = one_hot(groups), decisions - decisions.mean(axis=0)
    between = ((columns.T @ centered) ** 2 / columns.sum(axis=0)[:, None]).sum()
    return float(between / max((centered**2).sum(), np.finfo(float).tiny))
