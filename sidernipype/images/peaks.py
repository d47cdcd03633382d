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
from scipy.spatial import KDTree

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
        table["region"] = _region_names(table.index.to_numpy(int), mask, regions)
    return table.reset_index(drop=True)


def _region_names(voxels: Array, mask: Mask, regions: dict[str, Array]) -> list[str]:
    """The regions that each voxel is in; or else the nearest, if one is within 8 mm."""
    positions = np.concatenate(list(regions.values()))
    names, numbers = (
        np.repeat(np.array(list(regions), object), list(map(len, regions.values()))),
        mask.index[positions],
    )
    found = [", ".join(names[numbers == voxel]) for voxel in voxels]
    if isinstance(mask.grid, Volume) and not all(found):
        distances, nearest = KDTree(mask.grid.positions(numbers)).query(mask.grid.positions(voxels))
        found = [
            own or f"near {names[n]}" * int(mm <= 8)
            for own, mm, n in zip(found, distances, nearest)
        ]
    return found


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
