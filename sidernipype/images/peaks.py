"""The peaks of a map's significant clusters."""

import warnings
from collections.abc import Iterator

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from nilearn.reporting import get_clusters_table
from numpy.typing import NDArray as Array
from scipy import ndimage

from sidernipype.images.grids import Features, Grid, Volume


def peaks(values: Array, p_values: Array, grid: Grid, index: Array, most: int = 50) -> pd.DataFrame:
    """The peak of each of the strongest clusters with p ≤ 0.05; on a surface, of each such vertex."""
    table = pd.DataFrame({"value": values, "p_fwe": p_values}, index)[p_values <= 0.05]
    if not isinstance(grid, Volume):
        strongest = table.sort_values("value", key=abs, ascending=False).head(most)
        if isinstance(grid, Features):
            return strongest.rename(index=lambda n: grid.names[n]).reset_index(names="feature")
        return strongest.assign(size=1).reset_index(names="vertex")
    full, rows = np.zeros(grid.size), []
    full[table.index] = table["value"]
    for image in _clusters(grid.unravel(full), grid, most):
        with warnings.catch_warnings(action="ignore"):  # It warns of a plateau that is not convex.
            place = get_clusters_table(image, 1e-30).loc[0, ["X", "Y", "Z"]].to_numpy(float)
        voxel = apply_affine(np.linalg.inv(grid.affine), place).round().astype(int)
        own = table.loc[np.ravel_multi_index(voxel, grid.shape, order="F")]
        rows.append((*place.round(1), *own, np.count_nonzero(image.dataobj)))
    return pd.DataFrame(rows, columns=["x", "y", "z", *table, "size"])


def _clusters(volume: Array, grid: Volume, most: int) -> Iterator[nib.Nifti1Image]:
    """The strongest clusters, each as a small image of its absolute values.

    nilearn searches a whole image for each of its clusters, which for 50 clusters at 2 mm takes
    about as long as an analysis.
    """
    found = []
    for labels, _ in map(ndimage.label, (volume > 0, volume < 0)):
        for number, box in enumerate(ndimage.find_objects(labels), 1):
            found.append((np.abs(volume[box]) * (labels[box] == number), box))
    for values, box in sorted(found, key=lambda cluster: -cluster[0].max())[:most]:
        first, last = np.array([(side.start - 1, side.stop) for side in box]).T
        yield nib.Nifti1Image(np.pad(values, 1), grid.box(first, last).affine)
