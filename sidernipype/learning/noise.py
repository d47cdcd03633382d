"""What the Gram matrix tells of the noise, and the ridge regression that allows for it."""

import numpy as np

from sidernipype.learning.arrays import Array, Groups
from sidernipype.learning.design import Design
from sidernipype.learning.levels import Levels
from sidernipype.learning.nuisance import basis_of, fixed_effects, residuals
from sidernipype.learning.solvers.ridge import Ridge

#: Limits on the factor on the kernel. On real maps, the best factor falls from about 5 for
#: a few dozen maps to about 1.5 for hundreds.
_LEAST, _MOST, _MOST_TIMES_MAPS = 0.2, (1.5, 5.0), 400
#: More maps than this take time, and hardly change the answer.
_ENOUGH_MAPS = 400
#: Limits on a person's noise over the median person's, so that nobody gets all the weight.
_QUIETEST, _NOISIEST = 0.1, 1e4
#: Conditions within people are decoded better with a kernel of this share of the size.
_SIZE_WITHIN = 0.5


def trust_in_covariance(gram: Array, levels: Levels, fixed: Array) -> float:
    """The factor on the kernel, which sets how strongly the ridge regularises.

    A weakly regularised fit divides the effect by the covariance of the noise. That helps where voxels
    share noise, as in real maps. Where they do not, the sample covariance is mere chance, and the plain
    difference of means does better. Ledoit and Wolf's rule for this choice is about the number of
    dimensions over the effective number, less 1. Both numbers are estimated from the eigenvalues of the
    Gram matrix, taken as a Wishart matrix: the first from their mean inverse, the second from their
    variance.
    """
    kept = levels.people <= np.sort(levels.people)[:_ENOUGH_MAPS][-1]
    gram, levels = gram[np.ix_(kept, kept)], Levels(levels.people[kept], levels.runs[kept])
    weights = levels.variances(gram) ** -0.5
    basis = basis_of(levels.weigh(fixed[kept], weights))
    for _ in range(2):
        gram = residuals(levels.weigh(gram, weights), basis).T
    values = np.linalg.eigvalsh(gram)[basis.shape[1] :]
    if len(values) < 3 or values[-1] <= 0:
        return 1.0
    values /= values.mean()
    effective = (len(values) + 1) / max(values.var(), 1e-9)
    dimensions = float(np.count_nonzero(values > 1e-6))
    if dimensions == len(values):
        dimensions = (len(values) + 1) / max(1 - 1 / np.mean(1 / values), 1e-9)
    most = np.clip(_MOST_TIMES_MAPS / len(gram), *_MOST)
    return float(np.clip(3 * (dimensions / effective - 1), _LEAST, most))


def kernel_size(gram: Array, design: Design) -> float:
    """The factor on the kernel for decoding new people, over the maps' variance within runs."""
    share = _SIZE_WITHIN if design.n_classes and not design.between else 1
    return share * trust_in_covariance(gram, design.levels, fixed_effects(design))


def slack_of(design: Design, variances: Array) -> Array:
    """(3,) the variance of the error that a ridge allows within runs, between runs and between people.

    It is larger at a level where the maps vary more. For a rating that is predicted within people, each
    person's own baseline may not show in the maps, so more error is allowed between people.
    """
    slack, labels = variances / variances[0], design.labels[:, :1]
    if not (design.n_classes or design.between):
        labels = (labels - labels.mean()) / (labels.std() or 1)
        within, _, between = design.levels.variances(labels @ labels.T)
        slack[2] *= between / within
    return slack


def noisiness(gram: Array, people: Groups, counts: Array | None = None) -> Array:
    """(n,) the mean squared distance of each person's maps from the mean map, over the median person's.

    The mean map is found in a few rounds, with noisy people counting for less.
    counts: how many equal maps each row stands for.
    """
    counts = np.ones(len(gram), int) if counts is None else counts
    relative = np.ones(len(gram))
    for _ in range(3):
        weights = counts / relative / np.sum(counts / relative)
        products = gram @ weights
        products -= weights @ products / 2
        relative = _relative(people.filled(np.diag(gram) - 2 * products), counts)
    return _supported(relative, gram - products[:, None] - products, people, counts)


def noise_scales(gram: Array, levels: Levels, slack: Array) -> Array:
    """(3, n) the errors' variance at each level: its `slack`, times each person's noise.

    With equal noise for everybody, a ridge would favour the class of the less noisy people.
    """
    people = levels.by_person
    if len(people.sizes) == 1:
        return slack[:, None] * np.ones(len(gram))
    # Each map's product with each person's mean map, and those of the mean maps with each other.
    with_means = people.means(gram)
    of_means = people.means(with_means.T)
    within = _noise_within(gram, people, with_means, of_means)
    between = noisiness(of_means, Groups(np.arange(len(of_means))), people.sizes)[people.codes]
    return slack[:, None] * [within, within, between]


def ridge_with(gram: Array, design: Design, slack: Array) -> Ridge:
    """A ridge with the design's covariates, and with `noise_scales` for its errors."""
    levels = design.levels
    scales = noise_scales(gram, levels, slack)
    return Ridge(gram, levels.weighing(scales), levels.weighing(1 / scales), fixed_effects(design))


def plain_ridge(gram: Array, design: Design, size: float) -> Ridge:
    """A ridge with the design's covariates, which allows more error where the maps vary more.

    size: the kernel's, over the variance within runs. No label is read.
    """
    variances = design.levels.variances(gram)
    return ridge_with(gram * size / variances[0], design, variances / variances[0])


def _noise_within(gram: Array, people: Groups, with_means: Array, of_means: Array) -> Array:
    """(n,) as `noisiness`, of the maps less their person's mean. It is 1 for a person's only map."""
    sizes, relative, own = people.sizes[people.codes], np.ones(len(gram)), people.codes
    if not (several := sizes > 1).any():
        return relative
    centered = gram - with_means[own]
    centered -= (with_means.T - of_means[own]).take(own, axis=1)
    relative[several] = _relative(
        people.filled(np.diag(centered))[several] / (1 - 1 / sizes[several])
    )
    return _supported(relative, centered, people, np.ones(len(gram), int))


def _relative(squares: Array, counts: Array | int = 1) -> Array:
    ordered = np.sort(squares.repeat(counts))
    median = (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
    return np.clip((squares + 1e-12) / (abs(median) + 1e-12), _QUIETEST, _NOISIEST)


def _supported(relative: Array, centered: Array, people: Groups, counts: Array) -> Array:
    """Shrink relative variances (n,) towards 1, by as much of their spread as could be chance.

    With few independent voxels, that is much of it. Their number is estimated from how strongly the maps
    of different people correlate, in the centred Gram matrix, which is overwritten.
    """
    squares = people.sums(np.abs(np.diag(centered)) * counts)
    centered[people.codes[:, None] == people.codes] = 0
    alike = counts @ np.square(centered, out=centered) @ counts
    chance = 3 * alike / (squares @ (squares.sum() - squares) + 1e-24)
    logs = np.log(relative)
    spread = np.maximum(logs.repeat(counts).var(), logs**2 / 4)
    return np.exp(logs * np.maximum(1 - chance / (spread + 1e-12), 0))
