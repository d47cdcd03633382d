"""Small array functions that the rest of `learning` and `evaluation` share."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray


#: Up to this size, a dense matrix of who is in which group is faster than a sparse one.
_DENSE_ENTRIES = 20_000


def decide(decisions: Array, n_classes: int | None) -> Array:
    """(n, c, ...) decisions to (n, ...) predictions."""
    if n_classes is None:
        return decisions[:, 0]
    return (decisions[:, 0] > 0).view(np.uint8) if n_classes == 2 else decisions.argmax(axis=1)


def codes_of(values: object) -> Array:
    """Number the distinct values in the order of their text, whatever the order of the rows."""
    return np.unique(np.asarray(values).astype(str), return_inverse=True)[1]


def group_codes(*columns: Array) -> Array:
    """Number the distinct combinations of non-negative integer columns, in sorted order."""
    combined = np.zeros(len(columns[0]), int)
    for column in columns:
        combined = combined * (column.max(initial=0) + 1) + column
    return np.unique(combined, return_inverse=True)[1]


def one_hot(codes: Array) -> Array:
    return (codes[:, None] == np.unique(codes)).astype(float)


class Groups:
    """Sums and means of the rows that share a code. Groups are numbered in the codes' order."""

    def __init__(self, codes: Array) -> None:
        self.codes = (np.bincount(codes) > 0).cumsum()[codes] - 1
        self.sizes, n = np.bincount(self.codes), len(codes)
        self._members: Any
        self._typed: dict[np.dtype, Any] = {}
        if n * len(self.sizes) < _DENSE_ENTRIES:
            self._members = np.arange(len(self.sizes))[:, None] == self.codes
        else:
            self._members = sparse.csc_array((np.ones(n, bool), self.codes, np.arange(n + 1)))

    def sums(self, values: Array) -> Array:
        """(n, ...) to (groups, ...)."""
        kind = np.result_type(values.dtype, np.float32)
        if kind not in self._typed:
            self._typed[kind] = self._members.astype(kind)
        return times(self._typed[kind], values)

    def means(self, values: Array) -> Array:
        """(n, ...) to (groups, ...)."""
        sums = self.sums(values)
        return (sums.T / self.sizes.astype(sums.dtype)).T

    def filled(self, values: Array) -> Array:
        """Each row replaced by the mean of its group's rows."""
        return self.means(values)[self.codes]


def group_means(values: Array, groups: Array) -> Array:
    """Each row replaced by the mean of its group's rows."""
    return Groups(groups).filled(values)


def span(positions: Array) -> Array | slice:
    """Neighbouring positions as a slice, which gives a view in place of a copy."""
    if len(positions) and (positions[1:] - positions[:-1] == 1).all():
        return slice(positions[0], positions[-1] + 1)
    return positions


def block(matrix: Array, rows: Array, columns: Array) -> Array:
    """These rows and columns. It may be a view, which must not be changed."""
    own, chosen = matrix[span(rows)], span(columns)
    return own[:, chosen] if isinstance(chosen, slice) else own.take(columns, axis=1)


def square(matrix: Array, rows: Array) -> Array:
    return block(matrix, rows, rows)


def times(matrix: Array, values: Array) -> Array:
    """A matrix (m, n) times values (n, ...)."""
    if values.ndim < 3:
        return matrix @ values
    flat = values.reshape(len(values), prod(values.shape[1:]))
    return (matrix @ flat).reshape(matrix.shape[0], *values.shape[1:])


def dots(first: Array, second: Array) -> Array:
    """Two arrays (n, c, P) to the (P,) sums of their products. One of them may have a single column."""
    return np.einsum("ncp,ncp->p", first, second)
