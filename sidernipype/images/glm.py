"""From a run's time series to z-values, as nilearn's `FirstLevelModel` gives them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.utils import gen_batches

#: Autocorrelations are cut to this many steps, so that voxels share their whitened design.
_STEPS = 100
_VOXELS_AT_ONCE = 2000


def z_values(series: Array, design: Array, columns: list[int]) -> Iterator[Array]:
    """For each of these columns of the design (n, p), the (V,) z-values of series (n, V) under AR(1) noise.

    nilearn's `run_glm` loops over the voxels in Python, which takes most of its time.
    """
    from nilearn.glm import ARModel

    t, steps = np.zeros((len(columns), series.shape[1])), _autocorrelations(series, design)
    for step in np.unique(steps[np.isfinite(steps)]):
        model, own = ARModel(design, step / _STEPS), np.flatnonzero(steps == step)
        for part in gen_batches(len(own), _VOXELS_AT_ONCE):
            fit = model.fit(series.take(own[part], axis=1))
            variances = np.diag(fit.cov)[columns, None] * fit.dispersion
            t[:, own[part]] = fit.theta[columns] / np.sqrt(np.maximum(variances, 1e-50))
    dof = len(design) - np.linalg.matrix_rank(design)
    return (t_to_z(own, dof) for own in t)


def _autocorrelations(series: Array, design: Array) -> Array:
    """(V,) the residuals' correlation with themselves one volume later, in steps. NaN for a constant voxel."""
    n, inverse, parts = len(design), np.linalg.pinv(design), []
    for part in gen_batches(series.shape[1], _VOXELS_AT_ONCE):
        left = series[:, part].astype(float)
        left -= left[0]
        left -= design @ (inverse @ left)
        lagged, squares = (
            np.einsum("nv,nv->v", left[1:], left[:-1]),
            np.einsum("nv,nv->v", left, left),
        )
        parts.append(lagged / (n - 1) / np.where(squares > 0, squares / n, np.nan))
    return np.trunc(_STEPS * np.concatenate(parts))


def t_to_z(t: Array, dof: float) -> Array:
    """Through the survival function of |t|, which keeps its precision in the tails."""
    from scipy.special import ndtri, stdtr

    return np.sign(t) * -ndtri(np.maximum(stdtr(dof, -np.abs(t.astype(float))), 1e-300))
