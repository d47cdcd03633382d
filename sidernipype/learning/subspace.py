"""Methods that learn a subspace and then fit an SVM in it. Each is one eigenproblem."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval
from scipy import linalg

from sidernipype.learning.domains import (
    label_kernel,
    laplacian,
    mmd_columns,
    nearest_neighbor,
    self_label,
)
from sidernipype.learning.fold import Array, Count, Fit, Fold, Positive, Weight
from sidernipype.learning.kernels import Kernel, KernelName, base_kernel
from sidernipype.learning.solvers.machine import fit_kernel
from sidernipype.learning.units import published_columns, seen_maps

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


def jda(
    fold: Fold,
    *,
    n_components: Count = 30,
    mu: Positive = 1.0,
    n_rounds: Count = 10,
    C: Positive = 1.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    classifier: Classifier = "svm",
) -> Fit:
    """Long et al. (2013): TCA that also matches each class, with guesses for missing labels."""
    space = Subspace(fold)
    classify = partial(space.classify, C=C, kernel=kernel, gamma=gamma, classifier=classifier)

    def fit_with(labels: Array | None) -> Fit:
        return classify(transfer_components(space, mmd_columns(fold, labels), n_components, mu))

    return self_label(fold, fit_with, fit_with(None), n_rounds)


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
