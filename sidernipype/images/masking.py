"""From the maps of an analysis to its grid, its mask and its matrix."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray as Array

from sidernipype.datasets.choosing import leave_out
from sidernipype.datasets.maps import people_of
from sidernipype.datasets.selection import Selection
from sidernipype.errors import DataError, UserError, listing, raise_together
from sidernipype.images.grids import Grid, Surface, Volume, sampler
from sidernipype.images.matrix import Matrix
from sidernipype.images.reading import MapFile, files_of, read_map
from sidernipype.images.store import Store
from sidernipype.images.threads import in_order

#: The SIDeR paper's mask keeps the voxels that are empty in fewer maps than this.
_PUBLISHED_MOST_EMPTY = 10


def mask_maps(
    selection: Selection,
    store: Store,
    folder: Path,
    mask: Path | None,
    published: bool,
    n_threads: int,
) -> tuple[Selection, Matrix]:
    """Leave out empty maps, and write the rest as a matrix on the target's grid and mask."""
    maps, used = selection.maps, selection.used
    empty = used.index[[not store.records[file].n_values for file in files_of(used)]]
    maps = leave_out(maps, maps.index.to_series().isin(empty), "the map is empty: all zero or NaN")
    selection = replace(selection, maps=maps)
    files, used = files_of(selection.used), selection.used
    labelled = used[used["_label"] != ""]
    if not (labelled["_source"] == "").any():
        raise DataError(
            f"Every labelled map of '{selection.target}' is empty. Check the first-level model."
        )
    sizes = labelled.groupby("_source").size().tolist()
    refuse_copies(store, files)
    grid = common_grid(store, files[: sizes[0]], list(people_of(used)[: sizes[0]]))
    index, coverage = find_mask(store, files[: sizes[0]], grid, mask, published)
    write_rows(store, files, grid, index, folder / "maps.float32", n_threads)
    return selection, Matrix(folder / "maps.float32", grid, index, sizes, len(files), coverage)


def refuse_copies(store: Store, files: list[MapFile]) -> None:
    """A copy in another fold would hand over its label."""
    alike = defaultdict(list)
    for file in files:
        alike[store.records[file].digest].append(file.path)
    raise_together(
        [
            DataError(f"{listing(paths)}: the same data is listed twice. Keep one of them.")
            for paths in alike.values()
            if len(paths) > 1
        ]
    )


def common_grid(store: Store, files: list[MapFile], people: list[str]) -> Grid:
    """The commonest grid of the target's maps, unless they look like each person's own."""
    grids = Counter(store.records[file].grid for file in files)
    lattices: list[Volume] = []
    for grid in grids:
        if isinstance(grid, Volume) and not any(grid.shares_lattice(other) for other in lattices):
            lattices.append(grid)
            if len(lattices) > max(2, len(set(people)) / 2):
                raise DataError(
                    f"Nearly every subject's maps have a grid of their own, as {files[0].path} does: "
                    "they are in native space. Bring them to a template first."
                )
    return max(grids, key=lambda grid: (grids[grid], grid.size))


def read_regions(path: Path, grid: Grid, index: Array) -> tuple[Array, Array]:
    """A mask's or an atlas's values at `index`, and all the values that it has besides zero.

    For two hemispheres, the path is the left one's.
    """
    right = ""
    if isinstance(grid, Surface) and len(grid.sizes) == 2 and "hemi-L" in path.name:
        right = str(path.with_name(path.name.replace("hemi-L", "hemi-R")))
    own, values = read_map(MapFile(str(path), right))
    return sampler(own, grid, index, path, nearest=True)(values), np.setdiff1d(values, 0)


def _samplers(
    store: Store, grid: Grid, index: Array
) -> Callable[[MapFile], Callable[[Array], Array]]:
    names = {record.grid: file.path for file, record in store.records.items()}
    by_grid = cache(lambda own: sampler(own, grid, index, names[own]))
    return lambda file: by_grid(store.records[file].grid)


def find_mask(
    store: Store, files: list[MapFile], grid: Grid, mask: Path | None, published: bool
) -> tuple[Array, dict[str, int]]:
    """The voxels with data in most of the target's maps, or in any of them within a given mask.

    Also counts the voxels that were lost for lack of data, and those kept with gaps.
    """
    everywhere = np.arange(grid.size)
    counts, sampler_for = np.zeros(grid.size, np.int32), _samplers(store, grid, everywhere)
    for file in files:
        covered = store.covered(file)
        same = store.records[file].grid == grid
        counts += covered if same else sampler_for(file)(covered.astype(np.float32)) > 0
    possible, keep = counts > 0, counts > len(files) / 2
    if mask is not None:
        possible = read_regions(mask, grid, everywhere)[0] != 0
        keep = possible & (counts > 0)
    elif published:
        keep &= len(files) - counts < _PUBLISHED_MOST_EMPTY
    if not keep.any():
        raise DataError(
            f"The mask {mask} holds no voxel of the maps. Give one in their space."
            if mask
            else "No voxel has data in most of the target's maps. Use unthresholded maps in one space."
        )
    gaps = keep & (counts < len(files))
    return np.flatnonzero(keep), {"lost": int((possible & ~keep).sum()), "gaps": int(gaps.sum())}


def write_rows(
    store: Store, files: list[MapFile], grid: Grid, index: Array, path: Path, n_threads: int
) -> None:
    """The float32 matrix of maps by voxels, a row at a time."""
    sampler_for, outside = _samplers(store, grid, index), list[UserError]()
    rows = in_order(lambda file: sampler_for(file)(store.values(file)), files, n_threads)
    with open(path, "wb") as out:
        for values, file in zip(rows, files):
            out.write(values.data)
            if not values.any():
                outside.append(
                    DataError(f"{file.path} has no data in the target's mask. Check its space.")
                )
    raise_together(outside)
