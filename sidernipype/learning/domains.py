"""The few matrices from which the comparison methods are made."""

from collections.abc import Callable

import numpy as np

from sidernipype.learning.arrays import Array, decide, one_hot
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel
from sidernipype.learning.units import seen_maps, spanning_maps


def mmd_columns(fold: Fold, labels: Array | None = None) -> Array:
    """Columns e with (eᵀf)² the discrepancy of sources and target.

    The first compares all their maps. With labels for every map, one more compares each class.
    """
    spanning, target = spanning_maps(fold)[:, None], fold.target[:, None]
    members = spanning if labels is None else np.c_[spanning, one_hot(labels) * spanning]
    sides = members * ~target, members * target
    counts = [side.sum(axis=0) for side in sides]
    difference = sides[0] / np.maximum(counts[0], 1) - sides[1] / np.maximum(counts[1], 1)
    return difference * (np.minimum(*counts) > 0)


def laplacian(gram: Array, fold: Fold, n_neighbors: int) -> Array:
    """The normalised Laplacian of the graph that joins maps to their nearest, by cosine."""
    seen = np.flatnonzero(seen_maps(fold))
    norms = np.sqrt(np.maximum(np.diag(gram)[seen], 1e-300))
    cosine = gram[np.ix_(seen, seen)] / np.outer(norms, norms)
    np.fill_diagonal(cosine, -np.inf)
    cut = np.sort(cosine, axis=1)[:, -min(n_neighbors, len(seen) - 1), None]
    weights = np.where(cosine >= cut, np.maximum(cosine, 0), 0)
    weights = np.maximum(weights, weights.T)
    degrees = np.sqrt(np.maximum(weights.sum(axis=1), 1e-300))
    result = np.zeros_like(gram)
    result[np.ix_(seen, seen)] = np.eye(len(seen)) - weights / np.outer(degrees, degrees)
    return result


def label_kernel(fold: Fold) -> Array:
    """H K_y H over the training maps, where K_y is one for maps of the same class."""
    classes = np.zeros((len(fold), len(np.unique(fold.labels))))
    classes[fold.train] = one_hot(fold.labels[:, 0])
    classes[fold.train] -= classes[fold.train].mean(axis=0)
    return classes @ classes.T


def nearest_neighbor(gram: Array, fold: Fold) -> Fit:
    """Decide by the cosine with the nearest training map of each class."""
    norms = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    cosine = (gram / np.outer(norms, norms))[:, : fold.n_train]
    best = np.stack(
        [
            cosine[:, fold.labels[:, 0] == c].max(axis=1, initial=-1)
            for c in range(fold.n_classes or 0)
        ],
        axis=1,
    )
    return Fit((best if fold.n_classes != 2 else np.diff(best))[:, :, None])


def self_label(fold: Fold, fit_with: Callable[[Array], Fit], first: Fit, n_rounds: int) -> Fit:
    """Refit with guesses for the missing labels, until they settle."""
    fit, labels, spanning = first, None, spanning_maps(fold)
    for _ in range(n_rounds):
        guess = decide(fit.decisions, fold.n_classes)[:, 0]
        guess[fold.train] = fold.labels[:, 0]
        if labels is not None and (guess == labels)[spanning].all():
            break
        labels, fit = guess, fit_with(guess)
    return fit


def psd_factor(matrix: Array) -> Array:
    """Z with Z Zᵀ equal to a positive semi-definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    keep = values > 1e-7 * values.max()
    return vectors[:, keep] * np.sqrt(values[keep])


def smoothed(kernel: Kernel, graph: Array, fold: Fold, weight: float, n_neighbors: int) -> Kernel:
    """Add weight · fᵀ L f to the norm, for the Laplacian of the maps' neighbours in `graph`."""
    if not weight:
        return kernel
    return kernel.penalised(psd_factor(laplacian(graph, fold, n_neighbors)), 1 / weight)
