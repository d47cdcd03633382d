"""Masks and atlases, as they were meant before they were scaled or resampled."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array

from sidernipype.datasets.hemispheres import right_of, side_of
from sidernipype.datasets.maps import MapFile
from sidernipype.images.formats import opened
from sidernipype.images.grids import Grid, Surface
from sidernipype.images.reading import finite, read_map
from sidernipype.images.region_names import is_region, region_names, stem_of
from sidernipype.images.resampling import sampler
from sidernipype.utils.errors import DataError

_MOST_REGIONS = 5000


class Atlas(NamedTuple):
    path: Path
    grid: Grid
    #: Each region's name and its voxels or vertices.
    regions: list[tuple[str, Array]]


def _with_right_hemispheres(paths: list[Path], grid: Grid | None) -> list[Path]:
    """A left hemisphere's file stands for both, unless the maps have only one."""
    if isinstance(grid, Surface) and len(grid.sizes) == 1:
        return paths
    rights = [right for right in map(right_of, paths) if right and right.exists()]
    return list(dict.fromkeys(paths + rights))


def _whole_labels(values: Array) -> Array | None:
    """The values as whole numbers, if they are such but for the error of storing them."""
    labels = np.rint(values)
    wrong = np.count_nonzero(np.abs(values - labels) > 0.25)
    return labels if wrong < 0.01 * np.count_nonzero(labels) else None


def _binary(values: Array) -> Array | None:
    """Where a mask is, if the image has one full value and any others come from resampling."""
    if len(np.unique(values[values != 0])) == 1:
        return values != 0
    for full in (1, 100, 255):
        if 0.9 * full < values.max() < 1.5 * full and values.min() > -full / 2:
            inside = values >= full / 2
            return inside if np.mean(np.abs(values[inside] / full - 1) < 0.1) > 0.25 else None
    return None


def read_mask(path: Path, grid: Grid) -> Array:
    """Whether each place of `grid` is in the mask."""
    inside = np.zeros(grid.size, bool)
    for half in _with_right_hemispheres([path], grid):
        own, values = read_map(MapFile(str(half)))
        if (labels := _whole_labels(values)) is not None:
            values = labels
        elif (binary := _binary(values)) is not None:
            values = binary
        values = np.abs(values.astype(np.float32))
        inside |= (
            sampler(own, grid, np.arange(grid.size), half, nearest=True)(values)
            > 1e-6 * values.max()
        )
    return inside


def read_atlases(paths: list[Path], grid: Grid | None = None) -> list[Atlas]:
    """With a distinct name for each region. `grid` is the maps', if it is known."""
    paths = _with_right_hemispheres(paths, grid)
    atlases = [_read_atlas(path, among_others=len(paths) > 1) for path in paths]
    counts, taken = Counter(name for atlas in atlases for name, _ in atlas.regions), set[str]()
    for atlas in atlases:
        for number, (name, places) in enumerate(atlas.regions):
            if counts[name] > 1 and side_of(atlas.path):
                name = f"{name} ({side_of(atlas.path)})"
            taken.add(name := f"{name} ({len(taken) + 1})" if name in taken else name)
            atlas.regions[number] = name, places
    return atlases


def _read_atlas(path: Path, among_others: bool) -> Atlas:
    with opened(str(path)) as stack:
        volumes = (finite(stack.read(index)) for index in range(len(stack.names)))
        if len(stack.names) > 1:
            places, names = _volume_places(volumes, path), dict(enumerate(stack.names, 1))
        else:
            names = stack.labels
            # FreeSurfer and the HCP give the medial wall a label too.
            places = _labelled_places(next(volumes), path)
            places = {k: own for k, own in places.items() if k not in names or is_region(names[k])}
    stem = stem_of(path)
    if len(places) == 1:
        return Atlas(path, stack.grid, [(stem, own) for own in places.values()])
    names = region_names(path, list(places)) or names
    regions = [
        (names.get(k) or f"{stem} " * among_others + str(k), own) for k, own in places.items()
    ]
    return Atlas(path, stack.grid, regions)


def _labelled_places(values: Array, path: Path) -> dict[int, Array]:
    if not values.any():
        raise DataError(f"--atlas {path} is empty. Give a label image or a mask.")
    labels = _whole_labels(values)
    if labels is None and (binary := _binary(values)) is not None:
        labels = binary
    places = np.flatnonzero(values if labels is None else labels)
    groups = {} if labels is None else pd.Series(places).groupby(labels[places].astype(int)).indices
    if not 0 < len(groups) <= _MOST_REGIONS:
        raise DataError(
            f"--atlas {path} is not a mask or up to {_MOST_REGIONS} whole labels. Threshold it, or "
            "if it was resampled, do that again with the nearest neighbour."
        )
    return {int(label): places[rows] for label, rows in groups.items()}


def _volume_places(volumes: Iterable[Array], path: Path) -> dict[int, Array]:
    """Each volume is a region: where it has at least half of its largest value."""
    places, extents, most_labels = {}, set(), 0
    for number, values in enumerate(volumes, 1):
        places[number] = np.flatnonzero((values > 0) & (values >= values.max() / 2))
        extents.add(np.count_nonzero(values))
        if len(extents) == 1 and (labels := _whole_labels(values)) is not None:
            most_labels = max(most_labels, len(np.unique(labels[labels != 0])))
    if len(extents) == 1 and most_labels > 1:
        raise DataError(
            f"--atlas {path} holds {len(places)} parcellations. Save the one that you want on its own."
        )
    return places
