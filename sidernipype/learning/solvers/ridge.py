"""The square loss with covariates and unequal noise, and its decisions for people left out.

Functions that take matrices of shape (..., n, n) solve a batch of problems.
"""

from functools import cached_property

import numpy as np

from sidernipype.learning.arrays import Array, times
from sidernipype.learning.solvers.admm import bordered_inverse

#: The prior variance of a covariate's slope. It is large enough to leave the slope free, but finite,
#: so that the system stays solvable when the only person of a site is left out.
_FREE = 1e4


def rows_by_size(groups: Array) -> list[Array]:
    """For each size that a group has, the rows (groups, size) of those groups."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def left_out_errors(inverse: Array, groups: Array, coef: Array | None = None) -> Array:
    """The matrix that turns targets into the errors of a fit to all other groups.

    coef: `inverse` times some targets, to get their errors in place of the matrix.
    """
    errors = np.empty_like(coef := inverse if coef is None else coef)
    for rows in rows_by_size(groups):
        blocks = inverse[..., rows[:, :, None], rows[:, None, :]]
        errors[..., rows, :] = np.linalg.inv(blocks) @ coef[..., rows, :]
    return errors


class Ridge:
    """Kernel ridge regression, t = K u + fixed·β + noise, with free slopes β.

    noise, precision: the noise's covariance, and the inverse of that.
    fixed: (n, d), whose first column is constant.
    """

    def __init__(self, gram: Array, noise: Array, precision: Array, fixed: Array) -> None:
        self.precision, self.fixed = precision, fixed
        self.variances = np.diagonal(noise, axis1=-2, axis2=-1).copy()
        system = gram + noise
        if fixed.shape[1] > 1:
            system += _FREE * fixed[:, 1:] @ fixed[:, 1:].T
        #: The coefficients u are this matrix times the targets.
        self.inverse = bordered_inverse(system, 0)[0]
        weighted = fixed.T @ precision
        prior = np.diag(np.arange(fixed.shape[1]) > 0) / _FREE
        #: (d, n) from values to their slopes, in a fit without the maps.
        self.slopes = np.linalg.solve(weighted @ fixed + prior, weighted)

    def unexplained(self, values: Array) -> Array:
        """Values (n, ...) less their fit to the fixed effects."""
        return values - times(self.fixed, times(self.slopes, values))

    @cached_property
    def _without_maps(self) -> Array:
        return self.precision - self.precision @ self.fixed @ self.slopes

    def centering(self, groups: Array) -> Array:
        """(n, n) from values to those less their fixed effects, as the other groups estimate them."""
        return left_out_errors(self._without_maps, groups)

    def smoother(self, groups: Array) -> Array:
        """(n, n) from targets to what the maps add to each prediction, with its group left out.

        Leaving out a patient lowers the share of patients in training, which biases the prediction against
        their label. That bias does not come from the maps, and is subtracted.
        """
        return self.centering(groups) - left_out_errors(self.inverse, groups)
