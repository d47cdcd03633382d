"""FEAT's registrations, applied without FSL."""

from collections.abc import Callable
from typing import Any

import numpy as np
from fsl.data.constants import FSL_FNIRT_DISPLACEMENT_FIELD
from fsl.data.image import Image
from fsl.transform import fnirt, nonlinear
from numpy.typing import NDArray as Array

from sidernipype.images.grids import Volume
from sidernipype.images.resampling import trilinear


def to_standard(
    native: str, standard: str, matrix: str | None = None, warp: str | None = None
) -> tuple[Volume, Callable[[Array], Array]]:
    """The standard grid, and a function that takes values on the native grid to it.

    As with FSL's applywarp, the matrix comes before the warp. Both are in FSL's own coordinates.
    """
    source, reference = Image(native), Image(standard)
    native_grid, grid = Volume.of(source.nibImage), Volume.of(reference.nibImage)
    back = np.linalg.inv(np.loadtxt(matrix)) if matrix else np.eye(4)
    affine = source.getAffine("fsl", "voxel") @ back
    if warp:
        field: Any = fnirt.fromFnirt(
            fnirt.readFnirt(warp, source, reference, **_intent(warp)), "fsl", "fsl"
        )
        absolute = (
            field.data if field.absolute else nonlinear.convertDeformationType(field, "absolute")
        )
        x, y, z = absolute.T
    else:
        affine = affine @ reference.getAffine("voxel", "fsl")
        z, y, x = np.indices(grid.shape[::-1], np.float32, sparse=True)
    rows = affine[:3].astype(np.float32)
    voxels = np.reshape([a * x + b * y + (c * z + shift) for a, b, c, shift in rows], (3, -1))
    # FSL takes nothing from beyond the outermost voxel centres.
    last = np.array(native_grid.shape, np.float32)[:, None] - 1
    inside = np.flatnonzero(((voxels > -1e-4) & (voxels < last + 1e-4)).all(axis=0))
    interpolate = trilinear(native_grid.shape, voxels.take(inside, axis=1))

    def move(values: Array) -> Array:
        moved = np.zeros(grid.size, np.float32)
        moved[inside] = interpolate @ values
        return moved

    return grid, move


def _intent(warp: str) -> dict[str, int]:
    """convertwarp does not always mark its output as the displacement field that it is."""
    return {"intent": Image(warp).intent or FSL_FNIRT_DISPLACEMENT_FIELD}
