"""Gram matrices, and the changes that methods make to them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from sidernipype.learning.arrays import Array, block, one_hot, span, times
from sidernipype.learning.fold import Fold
from sidernipype.learning.solvers.algebra import solve_triangular

KernelName = Literal["linear", "rbf"]


def block_product(voxels: Array, n_voxels: int) -> Array:
    """One centred block of X's columns times itself, in its own precision.

    With fewer voxels than maps, double precision is used, because rounding errors would raise the rank.
    """
    precise = voxels.astype(float) if n_voxels < len(voxels) else voxels
    return precise @ precise.T


def gram_of(products: Iterator[Array]) -> Array:
    """X Xᵀ, summed over blocks in double precision."""
    gram = next(products).astype(float)
    for product in products:
        gram += product
    return gram


def spread(gram: Array) -> Array:
    """Mean squared distance from the mean: the mean diagonal after centring. Never zero."""
    diagonal = np.einsum("...ii->...", gram) / gram.shape[-1]
    value = diagonal - gram.mean(axis=(-2, -1))
    return np.where(value > 1e-12 * np.abs(diagonal), value, 1.0)


def rbf(products: Array, row_norms: Array, column_norms: Array, gamma: float | Array) -> Array:
    """exp(−γ‖x − x'‖²) from inner products and squared norms."""
    return np.exp(gamma * (2 * products - row_norms[..., :, None] - column_norms[..., None, :]))


def default_gamma(gram: Array) -> Array:
    """One over the mean squared distance between maps."""
    return 0.5 / spread(gram)


@dataclass(frozen=True)
class Kernel:
    """A kernel matrix, with the function that turns its coefficients into weights on the original maps.

    `matrix @ u` equals `gram @ to_dual(u)` up to a constant. A non-linear kernel has no such function.

    The matrix is factor · (gram − removedᵀ · removed). Multiplying that out is the costliest step of a
    large fit, so a method that needs only some blocks of it asks for those.
    """

    gram: Array
    to_dual: Callable[[Array], Array] | None = lambda coef: coef
    factor: float = 1.0
    removed: Array | None = None

    @cached_property
    def matrix(self) -> Array:
        return self.block(everything := np.arange(len(self.gram)), everything)

    def block(self, rows: Array, columns: Array) -> Array:
        """These rows and columns of the matrix. It may be a view, which must not be changed."""
        own = block(self.gram, rows, columns)
        if self.removed is None:
            return own if self.factor == 1 else own * self.factor
        left = self.removed[:, span(rows)]
        # numpy takes half the time for a matrix times itself.
        lost = left.T @ (left if rows is columns else self.removed[:, span(columns)])
        return np.multiply(np.subtract(own, lost, out=lost), self.factor, out=lost)

    def product(self, rows: Array, columns: Array, values: Array) -> Array:
        """That block times values (columns, ...). For few values, the block itself is not made."""
        if self.removed is not None and values[0].size > min(len(rows), len(columns)):
            return times(self.block(rows, columns), values)
        own = times(block(self.gram, rows, columns), values)
        if self.removed is not None:
            own -= times(
                self.removed[:, span(rows)].T, times(self.removed[:, span(columns)], values)
            )
        return self.factor * own

    def paired(self, rows: Array, columns: Array, vectors: Array, choice: Array) -> Array:
        """Each row of that block times one of the vectors (any, columns): the one that `choice` names."""
        own = np.vecdot(block(self.gram, rows, columns), vectors[choice])
        if self.removed is not None:
            reduced = vectors @ self.removed[:, span(columns)].T
            own -= np.vecdot(self.removed[:, span(rows)].T, reduced[choice])
        return self.factor * own

    def _then(self, gram: Array, back: Callable[[Array], Array], **rest: Any) -> Self:
        earlier = self.to_dual
        to_dual = None if earlier is None else lambda coef: earlier(back(coef))
        return type(self)(gram, to_dual, **rest)

    def using(self, name: KernelName, gamma: float | None, n_train: int) -> Self:
        if name == "linear":
            return self
        norms = np.diag(self.matrix)
        width = gamma or default_gamma(self.matrix[:n_train, :n_train])
        return type(self)(rbf(self.matrix, norms, norms, width), None)

    def centered(self, groups: Array, means: Array) -> Self:
        """Subtract a mean from each map: map i loses Σ_g groups[i, g] Σ_j means[j, g] x_j."""
        products = means.T @ self.matrix
        half = products - 0.5 * (products @ means) @ groups.T
        if sparse.issparse(groups):
            change = groups @ -half
            matrix = change + change.T
        else:  # One product is faster than adding a transpose.
            matrix = np.c_[groups, half.T] @ -np.r_[half, groups.T]
        matrix += self.matrix
        return self._then(matrix, lambda coef: coef - means @ (groups.T @ coef))

    def centered_on(self, members: Array) -> Self:
        return self.centered(np.ones((len(members), 1)), members[:, None] / members.sum())

    def scaled(self, n_train: int) -> Self:
        """Give the training maps a mean centred diagonal of 1, so that C has one meaning."""
        return self.times(float(1 / spread(self.matrix[:n_train, :n_train])))

    def times(self, factor: float) -> Self:
        return self._then(
            self.gram, lambda coef: coef * factor, factor=self.factor * factor, removed=self.removed
        )

    def penalised(self, columns: Array | sparse.sparray, slack: Array | float) -> Self:
        """The kernel whose norm also holds Σ_j (d_jᵀ f)² / slack_j, for columns d_j of D.

        K̃ = K − K D (diag(slack) + Dᵀ K D)⁻¹ Dᵀ K. With slack 1/λ̃ and centred D this is the
        matrix of eq. 14 in Zhou et al. (2020).
        """
        if not columns.shape[1]:
            return self
        gram, factor = (self.gram, self.factor) if self.removed is None else (self.matrix, 1.0)
        products = np.asfortranarray(columns.T @ gram)
        inner = columns.T @ products.T
        # Raise a slack that is lost in the rounding of K, or the factorisation could fail.
        inner[np.diag_indices_from(inner)] += np.maximum(
            slack / factor, 1e-8 * np.diag(inner).max()
        )
        triangle = np.linalg.cholesky(inner)
        half = solve_triangular(triangle, products, lower=True)
        return self._then(
            gram,
            lambda coef: coef - columns @ solve_triangular(triangle.T, half @ coef, lower=False),
            factor=factor,
            removed=half,
        )

    def projected(self, directions: Array) -> Self:
        """The linear kernel of the features K @ directions."""
        features = self.matrix @ directions
        return self._then(features @ features.T, lambda coef: directions @ (features.T @ coef))


def experiment_centers(fold: Fold) -> tuple[Array, Array]:
    """Each map's experiment, one-hot, and each map's weight in each experiment's centre.

    An experiment without training maps is centred on all of them.
    """
    groups = one_hot(fold.experiments)
    members = groups * fold.train[:, None]
    members[:, ~members.any(axis=0)] = fold.train[:, None]
    return groups, members / members.sum(axis=0)


def base_kernel(fold: Fold, name: KernelName = "linear", gamma: float | None = None) -> Kernel:
    """Where every method starts: each experiment centred on its training maps, then scaled.

    The published preset takes the kernel as it is.
    """
    kernel = Kernel(fold.gram).using(name, gamma, fold.n_train)
    if not fold.preset.scales_kernel:
        return kernel
    return kernel.centered(*experiment_centers(fold)).scaled(fold.n_train)
