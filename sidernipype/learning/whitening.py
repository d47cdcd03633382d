"""`sider`'s model of the noise, applied to maps and labels so that a plain ridge regression fits them."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from sidernipype.learning.arrays import Array
from sidernipype.learning.fold import Fold
from sidernipype.learning.noise import kernel_size, noise_scales, slack_of
from sidernipype.learning.nuisance import basis_of, fixed_effects, residuals

#: The covariates' slopes are free but for this share, so that the only person of a site can be left out.
_BOUND = 1e-4


class Whitening:
    """Scales each level of each person to the same noise, and regresses out the mean and the covariates.

    fold: the labelled maps of one experiment, with all of their voxels. The same whitening then serves
    any part of the voxels, and any permutation of the labels.
    """

    def __init__(self, fold: Fold) -> None:
        self._levels = levels = fold.levels
        variances, fixed = levels.variances(fold.gram), fixed_effects(fold)
        slack = slack_of(fold, variances)
        self._weights = noise_scales(fold.gram, levels, slack)[:, :, None] ** -0.5
        self._size = kernel_size(fold.gram, fold)
        self._basis = basis_of(levels.weigh(fixed, self._weights))
        #: (n, d) the whitened mean and covariates, as orthogonal columns.
        self.free = ((1 - _BOUND) ** 0.5 * self._basis).astype(np.float32)
        labels = levels.split(residuals(fold.targets[:, :, 0], basis_of(fixed)))
        told = labels.mT @ labels / (slack * np.maximum(levels.freedom, 1))[:, None, None]
        #: (3, c, c) each level's share in what is known of each contrast.
        self._shares = told @ np.linalg.pinv(told.sum(axis=0), rcond=1e-6, hermitian=True)

    def __call__(self, values: Array) -> Array:
        """(n, ...) maps or targets, whitened in single precision."""
        flat = values.reshape(len(values), -1)
        centered = np.subtract(flat, flat.mean(axis=0), out=np.empty(flat.shape, np.float32))
        weighed = self._levels.weigh(centered, self._weights)
        return residuals(weighed, self._basis.astype(np.float32)).reshape(values.shape)

    def read(self, outputs: Array) -> Array:
        """(n, c, m) whitened outputs in the labels' units. Each contrast is read at the levels where it varies."""
        parts = self._levels.split(outputs) / self._weights[..., None]
        return (self._shares[:, None] @ parts).sum(axis=0)

    def factors(self, traces: Array) -> Array:
        """The factor on each whitened Gram matrix, from its trace."""
        return self._size * len(self.free) / np.maximum(traces, 1e-20)

    def inverses(self, grams: Array) -> Array:
        """(m, n, n) from whitened Gram matrices to the matrices that turn targets into coefficients."""
        factors = self.factors(np.einsum("mii->m", grams))
        inverses = (grams * factors[:, None, None]).astype(np.float32, order="C", copy=False)
        np.einsum("mii->mi", inverses)[:] += 1
        # LAPACK's Cholesky in single precision takes a quarter of numpy's time.
        for own in inverses:
            upper = lapack.spotri(lapack.spotrf(own.T)[0], overwrite_c=True)[0]
            np.add(upper, upper.T, out=own)
        np.einsum("mii->mi", inverses)[:] /= 2
        inverses -= self.explained
        return inverses

    @cached_property
    def explained(self) -> Array:
        """(n, n) from whitened values to their fit to the mean and the covariates."""
        return self.free @ self.free.T
