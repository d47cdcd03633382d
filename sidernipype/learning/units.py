"""Which people the published SIDeR and the comparison methods may adapt to, and the paper's penalty.

These methods take a person's mean decision to be zero, which is right only if the person has the
usual mix of conditions. A *unit* is one person's maps in one experiment, and each gets an estimate
of how far its mix is from the usual one. Our default method needs no such rule; see `mixed`.

Labels are read only to count a training unit's maps of each condition, and the counts are sorted.
Renaming a person's conditions therefore changes nothing, and one kernel serves every permutation.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sidernipype.learning.arrays import Array, group_codes, one_hot
from sidernipype.learning.fold import Fold

#: An experiment is adapted to only if at least this share of its units have several conditions.
_MIXED_SHARE = 0.25
#: Above this imbalance, a unit's mean map shows its labels more than its offset, and is not used.
_MOST_IMBALANCE = 0.5


@dataclass(frozen=True)
class Units:
    codes: Array  # (maps,)
    imbalance: Array  # (units,) expected square of the mean label; infinite if unusable
    skew: Array  # (units,) 0 for an even mix, 1 for one condition; NaN if its experiment is not adapted to

    @property
    def usable(self) -> Array:
        return self.imbalance < _MOST_IMBALANCE

    @property
    def sizes(self) -> Array:
        return np.bincount(self.codes)

    def indicators(self, which: Array) -> sparse.csr_array:
        """(maps, chosen units), one where the map is in the unit."""
        inside = which[self.codes]
        columns = (which.cumsum() - 1)[self.codes[inside]]
        starts = np.concatenate([[0], inside.cumsum()])
        shape = (len(self.codes), which.sum())
        return sparse.csr_array((np.ones(len(columns)), columns, starts), shape=shape)


def find_units(fold: Fold) -> Units:
    """The units of a fold, with each one's imbalance.

    A training unit's imbalance follows from its labels. That of a unit to predict is estimated from
    the training units of about its size.
    """
    n = fold.n_train
    codes = group_codes(~fold.train, fold.experiments, fold.people)
    sizes = np.bincount(codes)
    imbalance, skews = np.full(len(sizes), np.inf), np.full(len(sizes), np.nan)
    skew, complete = _skew(codes[:n], fold.labels[:, 0], fold.n_classes)
    first = np.unique(codes, return_index=True)[1]
    kinds = np.where(fold.target, -1, fold.experiments)[first[: len(skew)]]
    for kind in np.unique(kinds):
        known = np.flatnonzero(kinds == kind)
        if np.mean(skew[known] < 1) < _MIXED_SHARE:
            continue
        typical = known[complete[known] & (sizes[known] >= np.median(sizes[known]))]
        usual = skew[typical].min() if len(typical) else 0.0
        imbalance[known] = (skew[known] - usual * complete[known]) ** 2
        skews[known] = skew[known]
        if kind == -1 and fold.adapt:
            new = np.arange(len(skew), len(sizes))
            new = new[strangers(fold)[first[new]] & (sizes[new] > 1)]
            imbalance[new] = _expected(sizes[new], sizes[known], imbalance[known])
    return Units(codes, imbalance, skews)


def _skew(codes: Array, labels: Array, n_classes: int | None) -> tuple[Array, Array]:
    """For each unit, how uneven its mix is, and whether it has every condition."""
    first = np.unique(codes, return_index=True)[1]
    varied = np.bincount(codes, labels != labels[first][codes]) > 0
    if n_classes is None:
        return 1.0 - varied, varied
    cells = np.bincount(codes * n_classes + labels, minlength=len(first) * n_classes)
    counts = np.sort(cells.reshape(-1, n_classes))
    mix = counts / counts.sum(axis=1, keepdims=True) - 1 / n_classes
    skew = np.sqrt((mix**2).sum(axis=1) * n_classes / (n_classes - 1))
    return np.where(varied, skew, 1.0), counts[:, 0] > 0


def _expected(sizes: Array, known_sizes: Array, known: Array) -> Array:
    """The imbalance to expect of units of these sizes, from the training units' sizes and imbalances.

    It is interpolated in 1/size, in which it is linear if maps go missing at random.
    """
    seen, which = np.unique(np.append(known_sizes, 1), return_inverse=True)
    means = np.bincount(which, np.append(known, 1.0)) / np.bincount(which)
    return np.interp(-1 / sizes, -1 / seen, means)


def strangers(fold: Fold) -> Array:
    """A mask of the maps of people who have no labelled map.

    Only these may be adapted to. With some of a person's labels known, a zero mean would give away the rest.
    """
    who = fold.people
    if fold.preset.transductive:
        who = group_codes(who, fold.experiments)
    return ~np.isin(who, who[fold.train])


def seen_maps(fold: Fold) -> Array:
    """The maps that a step without labels may read: training maps, and people adapted to."""
    if not len(fold.target_train):  # The target has no labels, so none can leak.
        return np.ones(len(fold), bool)
    units = find_units(fold)
    return fold.train | units.usable[units.codes]


def spanning_maps(fold: Fold) -> Array:
    """A mask of the maps that may enter a term over several people, such as an experiment's mean.

    Such a term links the held-out labels to the training labels, so it uses training maps alone. The
    papers use all maps, which is harmless only if everybody has the same mix of conditions.
    """
    rows = fold.target_train
    if fold.preset.transductive and fold.n_classes:
        mixes = one_hot(fold.people[rows]).T @ one_hot(fold.labels[rows, 0])
        if (mixes == mixes[:1]).all():
            return seen_maps(fold)
    return fold.train


def _centered(columns: Array, rows: Array) -> Array:
    return np.where(rows[:, None], columns - columns[rows].mean(axis=0), 0)


def published_columns(fold: Fold) -> Array:
    """H Dᵀ of Algorithm 1: one-hot experiment and subject, centred, and further covariates."""
    units, spanning = find_units(fold), spanning_maps(fold)
    inside = np.where(fold.train, ~np.isnan(units.skew[units.codes]), units.usable[units.codes])
    people = one_hot(fold.people) * inside[:, None]
    people = people[:, people.any(axis=0)]
    people -= np.outer(spanning, people.sum(axis=0)) / spanning.sum()
    given = fold.train | (strangers(fold) & fold.adapt)
    return np.hstack(
        [
            _centered(one_hot(fold.experiments), spanning),
            people,
            _centered(fold.covariates, fold.train),
            _centered(fold.verbatim, given),
        ]
    )
