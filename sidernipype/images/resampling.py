"""Values on one grid to chosen voxels of another, through nilearn. Zero means no data."""

from collections.abc import Callable
from functools import lru_cache

import nibabel as nib
import numpy as np
from nilearn.image import resample_img
from nilearn.image.resampling import BoundingBoxError
from numpy.typing import NDArray as Array

from sidernipype.images.grids import Grid, Volume
from sidernipype.utils.errors import DataError


def sampler(
    source: Grid, target: Grid, index: Array, name: object, *, nearest: bool = False
) -> Callable[[Array], Array]:
    """A function from values on `source` to values at `index` of `target`. `name` is for messages.

    Interpolation averages only the neighbours that have data, and needs them to be the majority.
    """
    if source == target or getattr(source, "sizes", 0) == getattr(target, "sizes", 1):
        return lambda values: values[index]
    if not (isinstance(source, Volume) and isinstance(target, Volume)):
        raise DataError(
            f"{name} is not on the same surface or in the same format as the target's maps "
            f"({source.size} values against {target.size}). Resample it to theirs."
        )
    voxels = target.voxels(index)
    box = target.box(voxels.min(axis=0), voxels.max(axis=0))
    inside = tuple((voxels - voxels.min(axis=0)).T)
    # nilearn gives nothing beyond the outermost voxel centres, so the source gets an empty border.
    padded = source.box(np.full(3, -1), np.array(source.shape))

    def resampled(values: Array, interpolation: str = "linear") -> Array:
        image = nib.Nifti1Image(np.pad(source.unravel(values), 1), padded.affine)
        try:
            return np.asarray(resample_img(image, box.affine, box.shape, interpolation).dataobj)[
                inside
            ]
        except BoundingBoxError:
            return np.zeros(len(index), values.dtype)

    if nearest or target.shares_lattice(source):
        # Resampling the voxels' numbers once gives a look-up table for every map.
        numbers = resampled(np.arange(1, source.size + 1, dtype=np.int32), "nearest")
        return lambda values: values[numbers - 1] * (numbers > 0)

    @lru_cache(maxsize=4)
    def correction(covered: bytes) -> Array:
        """Maps that follow each other mostly cover the same voxels, and so share this."""
        percent = resampled(np.frombuffer(covered, bool) * np.float32(100))
        return (percent >= 50) * (100 / np.maximum(percent, 50))

    return lambda values: resampled(values) * correction((values != 0).tobytes())
