"""From the maps of an analysis to its grid, its mask and its matrix."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array

from sidernipype.config.presets import Preset
from sidernipype.datasets.maps import MapFile, MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.images import screening
from sidernipype.images.atlases import read_mask
from sidernipype.images.grids import Grid, Volume
from sidernipype.images.mask import Mask
from sidernipype.images.matrix import Matrix
from sidernipype.images.resampling import sampler
from sidernipype.images.store import Store
from sidernipype.utils.errors import DataError, UserError, listing, raise_together
from sidernipype.utils.progress import tracked
from sidernipype.utils.threads import in_order

#: The SIDeR paper's mask keeps the voxels that are empty in fewer maps than this.
_PUBLISHED_MOST_EMPTY = 10
_SAMPLED_VOXELS = 2000
#: A thresholded map has data in less than this share of the voxels that any map has.
_LEAST_COVERED = 0.7


def without_empty(selection: Selection, store: Store) -> Selection:
    maps, used = selection.maps, selection.used
    empty = used.frame.index[[not store.records[file].n_values for file in used.files]]
    maps = maps.leave_out(maps.frame.index.isin(empty), "the map is empty: all zero or NaN")
    if not len((selection := replace(selection, maps=maps)).labelled_target):
        raise DataError(
            f"Every labelled map of '{selection.target}' is empty. Check the first-level model."
        )
    return selection


def mask_maps(
    selection: Selection,
    store: Store,
    folder: Path,
    mask: Path | None,
    preset: Preset,
    n_threads: int,
) -> tuple[Selection, Matrix]:
    """Write the maps as a matrix on the target's grid and mask."""
    maps = selection.maps
    files, used = selection.used.files, selection.used
    labelled = used[used.labelled]
    sizes = labelled.frame.groupby("source").size().tolist()
    refuse_copies(store, files)
    for own in used.split("source").values():
        refuse_thresholded(store, own.files)
    grid = common_grid(store, selection.labelled_target)
    groups = _label_groups(selection) if preset.robust_scaling else None
    index, coverage = find_mask(store, files[: sizes[0]], grid, mask, groups)
    sample = write_rows(store, files, grid, index, folder / "maps.npy", n_threads)
    far, weights = _screen(sample, used)
    distances = pd.Series(far, used.frame.index, float).reindex(maps.frame.index, fill_value=1.0)
    selection = replace(selection, maps=maps.assign(distance=distances))
    Mask(grid, index).write(folder)
    scaling = weights[: len(labelled)].tolist() if preset.robust_scaling else None
    return selection, Matrix(folder, list(used.path), sizes, coverage, scaling)


def _screen(sample: Array, maps: MapTable) -> tuple[Array, Array]:
    """Refuse subjects in other units. Returns each map's distance and its weight in the scaling."""
    people, labels = pd.factorize(maps.people)[0], maps.label.to_numpy()
    sizes, far, weights = np.ones((3, len(maps)), np.float32)
    for rows in maps.frame.groupby("source").indices.values():
        own = sample[rows], people[rows], maps.labelled.to_numpy()[rows]
        sizes[rows], far[rows] = screening.units(*own), screening.distances(*own)
        rows = rows[own[2]]
        weights[rows] = screening.scaling_weights(far[rows], people[rows], labels[rows])
    if (wrong := np.abs(np.log(sizes)) > np.log(screening.OTHER_UNITS)).any():
        theirs = np.flatnonzero(people == people[first := wrong.argmax()])
        worst = theirs[(np.abs(sample[theirs]).max(axis=1) * np.log(sizes[first])).argmax()]
        raise DataError(
            f"The maps of subject {listing(maps.subject[wrong])} seem to be in other units: "
            f"{maps.subject.iloc[first]}'s are {sizes[first]:.3g} times the size of the median "
            f"subject's, as in {maps.names.iloc[worst]}. Give everybody the same kind of "
            "statistic, or leave them out."
        )
    return far, weights


def _label_groups(selection: Selection) -> Array:
    """A number for each map's class; for a number, for its lower and its upper half."""
    labels = selection.labelled_target.label
    if not selection.conditions:
        labels = labels.astype(float) > labels.astype(float).median()
    return pd.factorize(labels)[0]


def refuse_copies(store: Store, files: list[MapFile]) -> None:
    """A copy in another fold would hand over its label."""
    alike = defaultdict(list)
    for file in files:
        alike[store.records[file].digest].append(file.name)
    raise_together(
        [
            DataError(f"{listing(paths)}: the same data is listed twice. Keep one of them.")
            for paths in alike.values()
            if len(paths) > 1
        ]
    )


def refuse_thresholded(store: Store, files: list[MapFile]) -> None:
    """Maps whose values stop short of zero, and that lack much of what the others cover."""
    cut = [file for file in files if store.records[file].looks_cut]
    for grid in {store.records[file].grid for file in cut}:
        covered = (store.covered(file) for file in files if store.records[file].grid == grid)
        most = _LEAST_COVERED * reduce(np.logical_or, covered).sum()
        sparse = [f.path for f in cut if (r := store.records[f]).grid == grid and r.n_values < most]
        if sparse:
            raise DataError(
                f"{listing(sparse, 3)}: these maps are thresholded, so the mask would keep only what "
                "every condition activates. Use the unthresholded maps."
            )


def common_grid(store: Store, maps: MapTable) -> Grid:
    """The commonest grid of these maps, unless they name no template and look like each person's own."""
    grids = Counter(store.records[file].grid for file in maps.files)
    lattices: list[Volume] = []
    for grid in () if maps.space.any() else grids:
        if isinstance(grid, Volume) and not any(grid.shares_lattice(other) for other in lattices):
            lattices.append(grid)
            if len(lattices) > max(2, maps.people.nunique() / 2):
                raise DataError(
                    f"Nearly every subject's maps have a grid of their own, as {maps.path.iloc[0]} does: "
                    "they are in native space. Bring them to a template first. If they are in one, "
                    "name it with --space."
                )
    return max(grids, key=lambda grid: (grids[grid], grid.size))


def _samplers(
    store: Store, grid: Grid, index: Array
) -> Callable[[MapFile], Callable[[Array], Array]]:
    names = {record.grid: file.path for file, record in store.records.items()}
    by_grid = cache(lambda own: sampler(own, grid, index, names[own]))
    return lambda file: by_grid(store.records[file].grid)


def find_mask(
    store: Store, files: list[MapFile], grid: Grid, mask: Path | None, groups: Array | None
) -> tuple[Array, dict[str, int]]:
    """The voxels with data in most of the target's maps, or in any of them within a given mask.

    groups: each map's class, or None for the SIDeR paper's mask. A voxel is dropped where the
    classes differ much in how many of their maps cover it.
    Also counts the voxels that were lost for lack of data, and those kept with gaps.
    """
    everywhere = np.arange(grid.size)
    codes = np.zeros(len(files), int) if groups is None else groups
    by_group = np.zeros((codes.max() + 1, grid.size), np.int32)
    sampler_for = _samplers(store, grid, everywhere)
    for file, code in zip(files, codes):
        covered = store.covered(file)
        same = store.records[file].grid == grid
        by_group[code] += covered if same else sampler_for(file)(covered * np.float32(100)) > 0
    counts = by_group.sum(axis=0)
    possible, keep = counts > 0, counts > len(files) / 2
    if mask is not None:
        possible = read_mask(mask, grid)
        keep = possible & (counts > 0)
    elif groups is None:
        keep &= len(files) - counts < _PUBLISHED_MOST_EMPTY
    partial = np.flatnonzero(keep & (counts < len(files)))
    shares = by_group[:, partial] / np.bincount(codes)[:, None]
    keep[uneven := partial[screening.unevenly_covered(shares)]] = False
    if len(uneven) and not keep.any():
        raise DataError(
            "The conditions' maps cover different voxels, and have none in common. Use "
            "unthresholded maps in one space."
        )
    if not keep.any():
        raise DataError(
            f"The mask {mask} holds no voxel of the maps. Give one in their space."
            if mask
            else "No voxel has data in most of the target's maps. Use unthresholded maps in one space."
        )
    lost, gaps = int((possible & ~keep).sum()) - len(uneven), len(partial) - len(uneven)
    return np.flatnonzero(keep), {"lost": lost, "uneven": len(uneven), "gaps": gaps}


def write_rows(
    store: Store, files: list[MapFile], grid: Grid, index: Array, path: Path, n_threads: int
) -> Array:
    """Write the float32 matrix of maps by voxels, a row at a time. Returns a sample of its columns."""
    sample, step = [], -(-len(index) // _SAMPLED_VOXELS)
    sampler_for, outside = _samplers(store, grid, index), list[UserError]()
    rows = in_order(lambda file: sampler_for(file)(store.values(file)), tracked(files), n_threads)
    header = {
        "descr": np.dtype(np.float32).str,
        "fortran_order": False,
        "shape": (len(files), len(index)),
    }
    with open(path, "wb") as out:
        np.lib.format.write_array_header_1_0(out, header)
        for values, file in zip(rows, files):
            out.write(values.data)
            sample.append(values[::step].astype(float))
            if not values.any():
                outside.append(
                    DataError(f"{file.path} has no data in the target's mask. Check its space.")
                )
    raise_together(outside)
    return np.array(sample)
