"""Two LAPACK routines that numpy lacks, used only for large matrices.

numpy and scipy each bring their own BLAS, and after a call its idle threads keep the CPUs busy for
up to a tenth of a second. Switching between the two is therefore slow, and small matrices stay with numpy.
"""

import numpy as np
from numpy.typing import NDArray as Array

_LARGE = 500


def inverse(matrix: Array) -> Array:
    """The inverse of positive definite matrices. For a large one, Cholesky takes a third of the time."""
    if matrix.ndim == 2 and len(matrix) > _LARGE:
        from scipy.linalg import lapack

        triangle, failed = lapack.dpotrf(matrix.T)
        if not failed:
            upper = lapack.dpotri(triangle, overwrite_c=True)[0]
            return upper.T + np.triu(upper, 1)
    return np.linalg.inv(matrix)


def solve_triangular(triangle: Array, values: Array, *, lower: bool) -> Array:
    if len(triangle) <= _LARGE:
        return np.linalg.inv(triangle) @ values
    from scipy import linalg

    return linalg.solve_triangular(triangle, values, lower=lower, check_finite=False)
