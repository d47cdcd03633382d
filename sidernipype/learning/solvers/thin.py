"""Square matrices over all maps that are never written out, because a few columns describe them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sidernipype.learning.arrays import Array


@dataclass(frozen=True)
class Thin:
    """A matrix as blocks on its diagonal plus left · rightᵀ, which is quicker to multiply by."""

    blocks: sparse.csr_array
    left: Array
    right: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks.shape

    @property
    def T(self) -> Thin:
        return Thin(self.blocks, self.right, self.left)

    def __matmul__(self, values: Array) -> Array:
        product = self.blocks @ values
        product += self.left @ (self.right.T @ values)
        return product

    def row_squares(self) -> Array:
        """(n,) the sum of each row's squared entries."""
        crossed = 2 * (self.blocks @ self.right) + self.left @ (self.right.T @ self.right)
        return self.blocks.power(2).sum(axis=1) + np.vecdot(self.left, crossed)


def without_groups(factor: Array, blocks: list[Array]) -> sparse.csr_array:
    """The inverse of each group's block of I − factor · factorᵀ. blocks: the rows (groups, size) of each size."""
    entries = []
    for rows in blocks:
        inverses = np.linalg.inv(
            np.eye(rows.shape[1], dtype=factor.dtype) - factor[rows] @ factor[rows].mT
        )
        entries.append(
            [own.ravel() for own in np.broadcast_arrays(inverses, rows[:, :, None], rows[:, None])]
        )
    values, *places = map(np.concatenate, zip(*entries))
    return sparse.csr_array((values, places))


def row_squares(smoother: Array | Thin) -> Array:
    return (
        smoother.row_squares()
        if isinstance(smoother, Thin)
        else np.einsum("ij,ij->i", smoother, smoother)
    )
