"""Where a map has no data, when its file does not say so with an exact zero or NaN."""

from itertools import count
from math import gcd

import numpy as np
from numpy.typing import NDArray as Array
from scipy import ndimage

from sidernipype.images.grids import Grid, Volume

#: Zero means no data everywhere in this package. A true zero is stored as this number.
TRUE_ZERO = np.float32(1e-30)
#: Values this small beside the map's largest are rounding error.
_ROUNDING = 1e-9
#: What a spline leaves outside the brain is smaller than this, beside the map's large values.
_RINGING = 5e-3
_SAMPLED = 5000


def _sample(values: Array) -> Array:
    """The sizes of some of the values that are not zero, in rising order."""
    # A stride that shared a factor with the grid's width would stay in a few of its slices.
    stride = next(n for n in count(len(values) // _SAMPLED + 1) if gcd(n, len(values) or 1) == 1)
    sizes = np.abs(values[::stride])
    return np.sort(sizes[sizes > 0])


def without_background(values: Array, grid: Grid, step: float) -> Array:
    """Finite values, with zero for a background that is only nearly zero.

    step: the distance between two values that the file can store, or 0.
    """
    if not len(sizes := _sample(values)):
        return values
    rounding = max(_ROUNDING * sizes[-1], 0.501 * step)
    ringing = _RINGING * sizes[int(0.995 * len(sizes))]
    if step and rounding > ringing and isinstance(grid, Volume):
        # These integers are so coarse that many values inside the brain are stored as zero too.
        outside = _reaching_the_edge(grid.unravel(np.abs(values) <= rounding))
        return np.where(outside, np.float32(0), np.where(values == 0, TRUE_ZERO, values))
    if sizes[0] <= rounding:
        values = np.where(np.abs(values) > rounding, values, np.float32(0))
    # In a clean map about 1% of the values are as small as ringing.
    real = sizes[sizes > rounding]
    if not isinstance(grid, Volume) or np.count_nonzero(real <= ringing) <= 0.2 * len(real):
        return values
    # A map with heavy tails has many small values too, but they do not enclose it.
    present, small = grid.unravel(values != 0), grid.unravel(np.abs(values) <= ringing)
    if small[present & ~ndimage.binary_erosion(present)].mean() < 2 / 3:
        return values
    return np.where(_reaching_the_edge(small), np.float32(0), values)


def _reaching_the_edge(small: Array) -> Array:
    """Flat: the voxels that a path of small values links to the outside of the volume."""
    labels = ndimage.label(np.pad(small.T, 1, constant_values=True))[0]
    return (labels[1:-1, 1:-1, 1:-1] == 1).ravel()


def looks_cut(present: Array) -> bool:
    """Whether a map's values stop abruptly on their way to zero, as they do at a threshold."""
    if len(sizes := _sample(present)) < 10:
        return bool(len(sizes))
    least, low, middle = sizes[[0, len(sizes) // 20, len(sizes) // 2]]
    if present.min() < 0 < present.max():
        return bool(least > 0.2 * middle)
    # Values of one sign may be far from zero by nature, but then they thin out towards their least.
    return bool(low - least <= 0.25 * (middle - least))
