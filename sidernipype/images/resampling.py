"""Values on one grid to chosen voxels of another. Zero means no data."""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from nilearn.image import resample_img
from nilearn.image.resampling import BoundingBoxError
from numpy.typing import NDArray as Array
from scipy import sparse

from sidernipype.images.grids import Features, Grid, Surface, Volume
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.names import tight

VOXELS = "voxels"
#: So many fit in the CPU's cache.
_PLACES_AT_ONCE = 8192
_HEMISPHERES = {
    "CortexLeft": "CIFTI_STRUCTURE_CORTEX_LEFT",
    "CortexRight": "CIFTI_STRUCTURE_CORTEX_RIGHT",
}


def sampler(
    source: Grid, target: Grid, index: Array, name: object, *, nearest: bool = False
) -> Callable[[Array], Array]:
    """A function from values on `source` to values at `index` of `target`. `name` is for messages.

    Interpolation averages only the neighbours that have data, and needs them to be the majority.
    """
    if source == target:
        return lambda values: values[index]
    if isinstance(source, Volume) and isinstance(target, Volume):
        return _volume_sampler(source, target, index, nearest)
    if isinstance(source, Features) and isinstance(target, Features):
        return itemgetter(_by_name(source, [target.names[i] for i in index], name))
    theirs, ours, moves = parts_of(source), parts_of(target), []
    if len(theirs) == len(ours) == 1 and "" in {*theirs, *ours}:  # A surface may not name its side.
        theirs = dict(zip(ours, theirs.values()))
    for key in ours.keys() & theirs.keys():
        rows = np.flatnonzero(np.isin(index, ours[key].positions))
        places = ours[key].places[np.searchsorted(ours[key].positions, index[rows])]
        if key == VOXELS and len(rows):
            moves.append(
                (
                    theirs[key],
                    rows,
                    _volume_sampler(theirs[key].whole, ours[key].whole, places, nearest),
                )
            )
        elif theirs[key].whole == ours[key].whole:
            moves.append((theirs[key], rows, itemgetter(places)))
    # A mask or an atlas may be of one structure. A map must have most of them.
    if sum(len(rows) for _, rows, _ in moves) <= (0 if nearest else len(index) / 2):
        raise DataError(
            f"{name} is not on the same surface or in the same format as the target's maps "
            f"({source.size} values against {target.size}). Resample it to theirs."
        )

    def sample(values: Array) -> Array:
        sampled = np.zeros(len(index), values.dtype)
        for part, rows, move in moves:
            whole = np.zeros(part.whole.size, values.dtype)
            whole[part.places] = values[part.positions]
            sampled[rows] = move(whole)
        return sampled

    return sample


def _by_name(source: Features, wanted: list[str], owner: object) -> Array:
    numbers = {tight(name): n for n, name in enumerate(source.names)}
    exact = {name: n for n, name in enumerate(source.names)}
    if absent := [name for name in wanted if name not in exact and tight(name) not in numbers]:
        raise DataError(
            f"{owner} lacks {len(absent)} of the target's features: {listing(absent, 5)}. Choose "
            "those that all tables have with --features."
        )
    return np.array([exact[name] if name in exact else numbers[tight(name)] for name in wanted])


class Part(NamedTuple):
    """A grid's values at `positions` lie at `places` of one whole surface or volume."""

    whole: Any
    places: Array
    positions: Array


def parts_of(grid: Grid) -> dict[str, Part]:
    """Each surface that a grid has values on, by its CIFTI name, and its voxels."""
    if isinstance(grid, Volume):
        return {VOXELS: Part(grid, np.arange(grid.size), np.arange(grid.size))}
    if isinstance(grid, Surface):
        starts = np.cumsum([0, *grid.sizes])
        names = (_HEMISPHERES.get(name, "") for name in grid.structures)
        return {
            name: Part(Surface((n,)), np.arange(n), start + np.arange(n))
            for name, n, start in zip(names, grid.sizes, starts)
        }
    if not isinstance(axis := getattr(grid, "axis", None), nib.cifti2.BrainModelAxis):
        return {}
    parts = {
        name: Part(Surface((n,)), axis.vertex[axis.name == name], np.flatnonzero(axis.name == name))
        for name, n in axis.nvertices.items()
    }
    if len(positions := np.flatnonzero(axis.volume_mask)):
        volume = Volume(axis.volume_shape, tuple(axis.affine.ravel().tolist()))
        places = np.ravel_multi_index(axis.voxel[positions].T, volume.shape, order="F")
        parts[VOXELS] = Part(volume, places, positions)
    return parts


def _volume_sampler(
    source: Volume, target: Volume, index: Array, nearest: bool
) -> Callable[[Array], Array]:
    if nearest or target.shares_lattice(source):
        numbers = _nearest_numbers(source, target, index)
        return lambda values: values[numbers - 1] * (numbers > 0)
    places = nib.affines.apply_affine(np.linalg.inv(source.affine), target.positions(index))
    matrix = trilinear(source.shape, places.round(6).T)

    @lru_cache(maxsize=4)
    def correction(covered: bytes) -> Array:
        """Maps that follow each other mostly cover the same voxels, and so share this."""
        percent = matrix @ (np.frombuffer(covered, bool) * np.float32(100))
        return (percent >= 50) * (100 / np.maximum(percent, 50))

    return lambda values: matrix @ values * correction((values != 0).tobytes())


def _nearest_numbers(source: Volume, target: Volume, index: Array) -> Array:
    """For each voxel, the number from 1 of the source's nearest; 0 beyond its edge."""
    voxels = target.voxels(index)
    box = target.box(voxels.min(axis=0), voxels.max(axis=0))
    # nilearn gives nothing beyond the outermost voxel centres, so the source gets an empty border.
    padded = source.box(np.full(3, -1), np.array(source.shape))
    numbers = np.pad(source.unravel(np.arange(1, source.size + 1, dtype=np.int32)), 1)
    try:
        image = resample_img(
            nib.Nifti1Image(numbers, padded.affine), box.affine, box.shape, "nearest"
        )
    except BoundingBoxError:
        return np.zeros(len(index), np.int32)
    return np.asarray(image.dataobj)[tuple((voxels - voxels.min(axis=0)).T)]


def trilinear(shape: tuple[int, ...], places: Array) -> sparse.csr_array:
    """The matrix that interpolates a volume's flat values at (3, n) voxel coordinates, with zeros beyond its edge.

    It gives what nilearn's linear resampling does, in a tenth of the time for each map.
    """
    n = places.shape[1]
    weights, columns = np.empty((n, 8), np.float32), np.empty((n, 8), np.int32)
    sizes, strides = np.array(shape)[:, None], np.cumprod([1, *shape[:2]])
    corners = (strides * (sizes[:, 0] > 1)) @ np.indices((2, 2, 2)).reshape(3, -1)
    for start in range(0, n, _PLACES_AT_ONCE):
        part = slice(start, start + _PLACES_AT_ONCE)
        # The first of the two nearest voxels along each axis. Beyond the edge, their weights fall to zero.
        first = np.minimum(
            np.maximum(places[:, part], 0).astype(np.int32),
            np.maximum(sizes - 2, 0),
            dtype=np.int32,
        )
        beyond = (places[:, part] - first).astype(np.float32)
        shares = np.maximum(1 - np.abs([beyond, (beyond - 1)]), 0)
        shares[1, sizes[:, 0] == 1] = 0
        x, y, z = shares.swapaxes(0, 1)
        np.multiply(x[:, None, None] * y[:, None], z, out=weights[part].T.reshape(2, 2, 2, -1))
        np.add(corners[:, None], strides @ first, out=columns[part].T, casting="unsafe")
    starts = np.arange(0, weights.size + 1, 8, dtype=np.int32)
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), (n, np.prod(shape)))
