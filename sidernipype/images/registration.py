"""FEAT's registrations, applied without FSL."""

from collections.abc import Callable
from typing import Any

import numpy as np
from fsl.data.constants import FSL_FNIRT_DISPLACEMENT_FIELD
from fsl.data.image import Image
from fsl.transform import fnirt, nonlinear
from nibabel.affines import apply_affine
from numpy.typing import NDArray as Array
from scipy.ndimage import map_coordinates

from sidernipype.images.grids import Volume


def to_standard(
    native: str, standard: str, matrix: str | None = None, warp: str | None = None
) -> tuple[Volume, Callable[[Array], Array]]:
    """The standard grid, and a function that takes values on the native grid to it.

    As with FSL's applywarp, the matrix comes before the warp. Both are in FSL's own coordinates.
    """
    source, reference = Image(native), Image(standard)
    native_grid, grid = Volume.of(source.nibImage), Volume.of(reference.nibImage)
    if warp:
        field: Any = fnirt.fromFnirt(
            fnirt.readFnirt(warp, source, reference, **_intent(warp)), "fsl", "fsl"
        )
        absolute = (
            field.data if field.absolute else nonlinear.convertDeformationType(field, "absolute")
        )
        points = absolute.reshape(-1, 3, order="F")
    else:
        points = apply_affine(
            reference.getAffine("voxel", "fsl"), grid.voxels(np.arange(grid.size))
        )
    back = np.linalg.inv(np.loadtxt(matrix)) if matrix else np.eye(4)
    voxels = apply_affine(source.getAffine("fsl", "voxel") @ back, points)
    # FSL takes nothing from beyond the outermost voxel centres.
    inside = ((voxels > -1e-6) & (voxels < np.array(native_grid.shape) - 1 + 1e-6)).all(axis=1)
    voxels = voxels[inside]

    def move(values: Array) -> Array:
        moved = np.zeros(grid.size, np.float32)
        moved[inside] = map_coordinates(
            native_grid.unravel(values), voxels.T, order=1, mode="nearest"
        )
        return moved

    return grid, move


def _intent(warp: str) -> dict[str, int]:
    """convertwarp does not always mark its output as the displacement field that it is."""
    return {"intent": Image(warp).intent or FSL_FNIRT_DISPLACEMENT_FIELD}
