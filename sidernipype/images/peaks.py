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

from sidernipype.images.grids import Features, Volume
from sidernipype.images.mask import Mask


def peaks(
    values: Array, p_values: Array, mask: Mask, regions: dict[str, Array], most: int = 50
) -> pd.DataFrame:
    """The peak of each of the strongest clusters with p ≤ 0.05; on a surface, of each such vertex.

    regions: positions in the mask, by name. With any, peaks are named, and a cluster also has up to
    three further peaks, at least 8 mm apart. Those have no size.
    """
    grid = mask.grid
    table = pd.DataFrame({"value": values, "p_fwe": p_values}, mask.index)[p_values <= 0.05]
    if isinstance(grid, Volume):
        table = _cluster_peaks(table, grid, most, bool(regions))
    else:
        table = table.sort_values("value", key=abs, ascending=False).head(most)
        if isinstance(grid, Features):
            return table.rename(index=lambda n: grid.names[n]).reset_index(names="feature")
        table = table.assign(vertex=table.index, size=1)[["vertex", *table, "size"]]
    if regions:
        places = np.searchsorted(mask.index, table.index)
        inside = np.array([np.isin(places, own) for own in regions.values()])
        table["region"] = [", ".join(np.array(list(regions))[own]) for own in inside.T]
    return table.reset_index(drop=True)


def _cluster_peaks(table: pd.DataFrame, grid: Volume, most: int, in_full: bool) -> pd.DataFrame:
    """From the table of significant voxels to that of the peaks. Both have the voxels' numbers as their index."""
    full, rows = np.zeros(grid.size), {}
    full[table.index] = table["value"]
    for cluster, image in enumerate(_clusters(grid.unravel(full), grid, most), 1):
        with warnings.catch_warnings(action="ignore"):  # It warns of a plateau that is not convex.
            places = get_clusters_table(image, 1e-30)[["X", "Y", "Z"]].to_numpy(float)
        for rank, place in enumerate(places if in_full else places[:1]):
            voxel = apply_affine(np.linalg.inv(grid.affine), place).round().astype(int)
            number = np.ravel_multi_index(voxel, grid.shape, order="F")
            size = np.nan if rank else np.count_nonzero(image.dataobj)
            rows[number] = (*place.round(1), *table.loc[number], size, cluster)
    columns = ["x", "y", "z", *table, "size", "cluster"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns)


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
