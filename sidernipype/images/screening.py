"""Subjects in other units, or far from all others, found on a sample of one experiment's voxels.

A sample is (maps, some voxels), with zero for no data. `people` numbers each map's subject, and
`known` marks the labelled maps, which set the standard.
"""

import numpy as np
from numpy.typing import NDArray as Array

#: Maps this many times larger or smaller than the median subject's are in other units.
OTHER_UNITS = 10
#: A subject this many times further from the median map than the median subject is named.
FAR = 3
#: Variances within this factor of the median subject's are about the usual one.
_USUAL = 1.3
#: In fewer voxels or features than this, a subject can seem very large or small by chance.
_FEWEST_VOXELS = 20


def sizes(sample: Array, people: Array, known: Array) -> Array:
    """(maps,) the root mean square of each subject's maps, over the median subject's."""
    if np.count_nonzero(sample.any(axis=0)) < _FEWEST_VOXELS:
        return np.ones(len(sample))
    squares = (sample**2).sum(axis=1) / np.maximum(np.count_nonzero(sample, axis=1), 1)
    counts = np.bincount(people, squares > 0)
    means = np.bincount(people, squares) / np.maximum(counts, 1)
    usual = np.median(means[np.unique(people[known])])
    return np.sqrt(np.where(counts > 0, means / usual, 1) if usual else np.ones(len(means)))[people]


def units(sample: Array, people: Array, known: Array) -> Array:
    """(maps,) as `sizes`, with every voxel counting alike, since features may differ in their units."""
    scale = np.sqrt(np.mean(sample[known] ** 2, axis=0))
    return sizes(sample / np.where(scale > 0, scale, np.inf), people, known)


def distances(sample: Array, people: Array, known: Array) -> Array:
    """(maps,) each subject's distance from the median map, over the median subject's."""
    covered = sample[known] != 0
    mean = sample[known].sum(axis=0) / np.maximum(covered.sum(axis=0), 1)
    filled = np.where(covered, sample[known], mean)
    middle = np.median(filled, axis=0)
    scale = np.median(np.abs(filled - middle), axis=0) * (covered.mean(axis=0) > 0.5)
    scores = (sample - middle) * (sample != 0) / np.where(scale > 0, scale, np.inf)
    return sizes(scores, people, known)


def scaling_weights(distances: Array, people: Array, labels: Array) -> Array:
    """How much each labelled map counts in a voxel's mean and deviation.

    If noisy subjects set each voxel's scale, their standardised maps become correlated, and a noisier
    group could be decoded by that alone. So where people differ in their labels, a subject's weight is
    one over their variance, unless that is about the usual one. Where everybody has every label, only
    subjects who are far from the rest count for less.
    """
    everybody_has_all = len(set(zip(people, labels))) == len(set(people)) * len(set(labels))
    variances = np.maximum(distances, 1 / FAR) ** 2
    usual = (
        np.where(distances > FAR, 1, variances)
        if everybody_has_all
        else np.clip(variances, 1 / _USUAL, _USUAL)
    )
    return (usual / variances).astype(np.float32)


def unevenly_covered(shares: Array) -> Array:
    """(V,) where the classes' shares of maps with data (classes, V) differ by more than a third."""
    return np.ptp(shares, axis=0) > 1 / 3 + 1e-9
