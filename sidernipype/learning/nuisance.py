"""Covariates are regressed out of the maps before any method sees them.

The regression is fitted to the training maps and reads no label. Its residuals are what a method
is given, for the maps to predict too.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sidernipype.learning.arrays import Array, times
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel

#: A level gets a slope of its own only if it has at least this share of a covariate's variance.
_LEAST_SHARE = 0.02


def covariate_columns(design: Design, train: Array) -> Array:
    """(n, d) regressors, centred on the training maps, with a slope for each experiment and level.

    People differ far more than a person's maps do. A single slope would fit the differences between
    people, and what it missed within a person would be mistaken for signal.
    """
    blocks = [np.empty((len(train), 0))]
    for experiment in np.unique(design.experiments[train]) if design.covariates.size else []:
        own = design.experiments == experiment
        known, values = train[own], design.covariates[own]
        parts = design.take(own).levels.split(values)
        parts -= parts[:, known].mean(axis=1, keepdims=True)
        variances = parts[:, known].var(axis=1)
        kept = variances > _LEAST_SHARE * variances.sum(axis=0) + 1e-12
        largest = variances.argmax(axis=0)
        parts[largest, :, np.arange(values.shape[1])] += (parts * ~kept[:, None]).sum(axis=0).T
        blocks.append(np.zeros((len(train), kept.sum())))
        blocks[-1][own] = parts.transpose(1, 0, 2)[:, kept]
    return np.hstack(blocks)


def fixed_effects(design: Design, train: Array | None = None) -> Array:
    """(n, d) a constant, each experiment's mean, and the covariates. By default all maps train."""
    train = np.ones(len(design.people), bool) if train is None else train
    experiments = design.experiments[:, None] == np.unique(design.experiments[train])
    means = (experiments - experiments[train].mean(axis=0)) * experiments.any(axis=1)[:, None]
    return np.c_[np.ones(len(train)), means[:, means.any(axis=0)], covariate_columns(design, train)]


def basis_of(columns: Array) -> Array:
    """Orthonormal columns with the same span."""
    vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, lengths > 1e-8 * lengths.max(initial=1)]


def residuals(values: Array, basis: Array) -> Array:
    """What orthonormal columns (n, d) leave unexplained of values (n, ...)."""
    return values - times(basis, times(basis.T, values))


def unexplained_share(design: Design, covariates: Array) -> float:
    """The share of the label's variance that the covariates do not explain, in the worst contrast."""
    labels = basis_of(design.targets[:, :, 0] - design.targets[:, :, 0].mean(axis=0))
    left = residuals(labels, basis_of(fixed_effects(replace(design, covariates=covariates))))
    return float(np.linalg.eigvalsh(left.T @ left).min())


def _with_gaps_filled(fold: Fold) -> Fold:
    """Estimate a new map's missing covariates from the map itself, by least squares."""
    values = fold.covariates
    if not (gaps := np.isnan(values)).any():
        return fold
    rows = fold.target_train
    mean = values[rows].mean(axis=0)
    slopes = np.linalg.pinv(values[rows] - mean, rcond=1e-8).T
    products = (fold.gram[:, rows] - fold.gram[np.ix_(rows, rows)].mean(axis=0)) @ slopes
    guess = mean + products @ np.linalg.pinv(slopes.T @ products[rows], rcond=1e-9)
    return replace(fold, covariates=np.where(gaps, guess, values))


def fit_without_covariates(method: Callable[[Fold], Fit], fold: Fold) -> Fit:
    """Run a method on the residual maps. The published preset has a penalty for this instead."""
    if not (fold.preset.regresses_covariates and fold.covariates.size):
        return method(fold)
    fold = _with_gaps_filled(fold)
    if not (columns := covariate_columns(fold, fold.train)).size:
        return method(fold)
    # Each column of `slopes` has weights on the maps. Their weighted sum is a covariate's effect.
    trained = columns * fold.train[:, None]
    slopes = np.linalg.pinv(trained, rcond=1e-8).T
    voxels = fold.all_voxels
    if voxels is not None:
        voxels = voxels.take(fold.rows, axis=1)
        effects = voxels @ slopes.astype(voxels.dtype)
        voxels -= effects @ columns.T.astype(voxels.dtype)
    gram = Kernel(fold.gram).centered(columns, slopes).matrix
    fit = method(replace(fold, all_gram=gram, rows=np.arange(len(gram)), all_voxels=voxels))
    # A shared model is applied to maps from which nothing was regressed out. So its weights are
    # changed, as little as possible, until a covariate affects it as it affects these decisions.
    own = columns[fold.target_train].any(axis=0)
    wanted = slopes[:, own].T @ fit.unadapted[:, :, 0]
    if fit.dual is not None:
        dual = fit.dual - slopes @ (columns.T @ fit.dual)
        products = slopes[:, own].T @ fold.gram
        step = np.linalg.lstsq(products @ slopes[:, own], wanted - products @ dual, rcond=1e-9)[0]
        return replace(fit, dual=dual + slopes[:, own] @ step)
    if fit.weights is not None:
        step = np.linalg.lstsq(effects[:, own].T, wanted - effects[:, own].T @ fit.weights)[0]
        return replace(fit, weights=fit.weights + step)
    return fit
