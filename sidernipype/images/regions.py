"""Sets of the mask's voxels: an atlas's regions, and a searchlight's spheres."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray as Array
from scipy import sparse

from sidernipype.images.atlases import read_atlases
from sidernipype.images.grids import Grid, Volume
from sidernipype.images.resampling import sampler
from sidernipype.utils.errors import DataError, UsageError
from sidernipype.utils.names import loose, space_in

_MOST_SPHERE_VOXELS = 5000


def atlas_regions(paths: list[Path], grid: Grid, index: Array) -> dict[str, Array]:
    """Each region's positions in `index`. A region outside the mask has none."""
    regions: dict[str, Array] = {}
    for atlas in read_atlases(paths, grid):
        # The number of the atlas's voxel at each of ours, from 1; 0 beyond its edge.
        numbers = np.arange(1, atlas.grid.size + 1, dtype=np.int32)
        theirs = sampler(atlas.grid, grid, index, atlas.path, nearest=True)(numbers)
        shape = (atlas.grid.size + 1, len(index))
        ours = sparse.csr_array((np.ones(len(index), bool), (theirs, np.arange(len(index)))), shape)
        own = {name: np.sort(ours[places + 1].indices) for name, places in atlas.regions}
        if not any(map(len, own.values())):
            raise DataError(
                f"--atlas {atlas.path} is empty wherever the maps have data. Check that it is in their space."
            )
        regions |= own
    return regions


def check_same_space(atlas: Path, space: str) -> None:
    if space and loose(own := space_in(atlas.name)) not in ("", loose(space)):
        raise DataError(f"{atlas} is in {own} and the maps are in {space}. Use an atlas in theirs.")


def spheres(
    grid: Grid, index: Array, radius: float, centres: slice, batch: int
) -> tuple[range, Iterator[Array]]:
    """The stretch of `index` that these spheres reach, and their (batch, size) positions in it, padded with −1."""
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
    offsets = np.indices(tuple(2 * reach + 1)).reshape(3, -1).T - reach
    offsets = offsets[np.linalg.norm(offsets @ axes.T, axis=1) <= radius + 1e-6]
    lookup, voxels = np.full(np.array(grid.shape) + 2 * reach, -1), grid.voxels(index) + reach
    # The last axis rises with the index, so the spheres lie in a slab.
    slab = voxels[centres, 2] if len(voxels[centres]) else voxels[:1, 2]
    near = range(*np.searchsorted(voxels[:, 2], [slab[0] - reach[2], slab[-1] + reach[2] + 1]))
    lookup[tuple(voxels[near].T)] = np.arange(len(near))
    voxels = voxels[centres]
    return near, (
        lookup[tuple((voxels[start : start + batch, None] + offsets).T)].T
        for start in range(0, len(voxels), batch)
    )
