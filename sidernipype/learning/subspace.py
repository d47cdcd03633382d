"""Methods that learn a subspace and then fit an SVM in it. Each is one eigenproblem."""

from typing import Literal

import numpy as np
from scipy import linalg

from sidernipype.learning.arrays import Array
from sidernipype.learning.domains import nearest_neighbor
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel, KernelName, base_kernel
from sidernipype.learning.method import DECADES
from sidernipype.learning.solvers.machine import fit_kernel
from sidernipype.learning.units import seen_maps

Classifier = Literal["svm", "nearest"]


class Subspace:
    """Features K W, with W the leading solutions of an eigenproblem on the maps that may be seen."""

    def __init__(self, fold: Fold) -> None:
        self.fold, self.seen = fold, seen_maps(fold)
        self.kernel = base_kernel(fold).scaled(fold.n_train)
        self.columns = self.kernel.matrix[:, self.seen]
        centered = self.columns[self.seen] - self.columns[self.seen].mean(axis=0)
        self.variance = centered.T @ centered  # K H K
        self.identity = np.eye(self.seen.sum())

    def between(self, matrix: Array) -> Array:
        """K M K."""
        return self.columns.T @ matrix @ self.columns

    def along(self, columns: Array) -> Array:
        """K E Eᵀ K."""
        products = self.columns.T @ columns
        return products @ products.T

    def leading(self, gain: Array, cost: Array | None, n: int) -> Kernel:
        """Project on the n leading eigenvectors of cost⁻¹ gain, as unit directions among voxels."""
        size = len(gain)
        values, vectors = linalg.eigh(gain, cost, subset_by_index=(max(size - n, 0), size - 1))
        vectors = vectors[:, values > 1e-9 * np.abs(values).max()]
        lengths = np.sqrt((self.columns[self.seen] @ vectors * vectors).sum(axis=0))
        directions = np.zeros((len(self.seen), vectors.shape[1]))
        directions[self.seen] = vectors / lengths
        return self.kernel.projected(directions)

    def classify(
        self,
        features: Kernel,
        C: float,
        kernel: KernelName,
        gamma: float | None,
        classifier: Classifier = "svm",
    ) -> Fit:
        if classifier == "nearest":
            return nearest_neighbor(features.matrix, self.fold)
        n = self.fold.n_train
        return fit_kernel(features.using(kernel, gamma, n).scaled(n), self.fold, C)


#: The candidates of a search, without and with a trade-off `mu`.
SUBSPACE_GRID: dict[str, list] = {"n_components": [10, 30, 100], "C": DECADES}
TRADE_OFF_GRID = SUBSPACE_GRID | {"mu": [0.01, 0.1, 1.0, 10.0]}
