"""Two LAPACK routines that numpy lacks, used only where they pay.

numpy and scipy each bring a BLAS, whose idle threads fight over the CPUs for up to a tenth of a
second after each call. Small matrices therefore stay with numpy.
"""

import numpy as np
from numpy.typing import NDArray as Array

_LARGE = 500


def inverse(matrix: Array) -> Array:
    """Of positive definite matrices; of a large one through Cholesky, in a third of the time."""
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
