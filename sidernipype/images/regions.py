"""Sets of the mask's voxels: an atlas's regions, and a searchlight's spheres."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray as Array

from sidernipype.datasets.tables import read_table
from sidernipype.images.grids import Grid, Volume
from sidernipype.images.masking import read_regions
from sidernipype.utils.errors import DataError, UsageError
from sidernipype.utils.names import space_in

_MOST_REGIONS = 5000
_MOST_SPHERE_VOXELS = 5000


def atlas_regions(paths: list[Path], grid: Grid, index: Array, space: str) -> dict[str, Array]:
    """Each region's positions in `index`. A region outside the mask has none.

    A file with one value is a mask, named after the file. A table beside a label image, with the
    columns `index` and `name`, names its regions.
    """
    regions: dict[str, Array] = {}
    for path in paths:
        stem = path.name.split(".")[0]
        if space and (own := space_in(stem)) not in ("", space):
            raise DataError(
                f"--atlas {path} is in {own} and the maps are in {space}. Use one in theirs."
            )
        values, labels = read_regions(path, grid, index)
        if not values.any():
            raise DataError(
                f"--atlas {path} is empty wherever the maps have data. Check that it is in their space."
            )
        if len(labels) > _MOST_REGIONS or (
            len(labels) > 1 and np.abs(labels - labels.round()).max() > 1e-3
        ):
            raise DataError(
                f"--atlas {path} is not a mask or up to {_MOST_REGIONS} whole labels. Threshold it."
            )
        names = _names(path.with_name(f"{stem}.tsv"))
        for label in labels:
            number = str(round(label))
            name = (
                stem
                if len(labels) == 1
                else names.get(number, f"{stem} {number}" if paths[1:] else number)
            )
            regions[f"{name} ({len(regions) + 1})" if name in regions else name] = np.flatnonzero(
                values == label
            )
    return regions


def _names(path: Path) -> dict[str, str]:
    return (
        dict(read_table(path, ["index", "name"])[["index", "name"]].to_numpy())
        if path.exists()
        else {}
    )


def spheres(grid: Grid, index: Array, radius: float, centres: slice, batch: int) -> Iterator[Array]:
    """(batch, size) positions in `index` within `radius` mm of each centre, padded with −1."""
    if not isinstance(grid, Volume):
        raise UsageError(
            "--searchlight needs volumes: a surface map has no distances. Use --atlas."
        )
    axes = grid.affine[:3, :3]
    reach = np.floor(radius * np.linalg.norm(np.linalg.inv(axes), axis=1) + 1e-6).astype(int)
    if 4.19 * radius**3 / abs(np.linalg.det(axes)) > _MOST_SPHERE_VOXELS:
        raise UsageError(
            f"--searchlight {radius:g}: a sphere may hold {_MOST_SPHERE_VOXELS} voxels. Use a smaller one."
        )
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    offsets = offsets[np.linalg.norm(offsets @ axes.T, axis=1) <= radius + 1e-6]
    lookup, voxels = np.full(np.array(grid.shape) + 2 * reach, -1), grid.voxels(index) + reach
    lookup[tuple(voxels.T)] = np.arange(len(index))
    voxels = voxels[centres]
    return (
        lookup[tuple((voxels[start : start + batch, None] + offsets).T)].T
        for start in range(0, len(voxels), batch)
    )
