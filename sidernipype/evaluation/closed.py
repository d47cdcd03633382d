"""A ridge regression whose held-out outputs are one matrix times the labels.

That makes a cross-validation with all of its permutations about as costly as one fit. It serves the
spheres of a searchlight, the regions of a large atlas, and the test of a very large study.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from sidernipype.evaluation.permutations import Relabelling
from sidernipype.learning.arrays import Array, Groups, dots, span, square, times
from sidernipype.learning.fitting import through_prior
from sidernipype.learning.fold import Fold
from sidernipype.learning.kernels import Kernel
from sidernipype.learning.scoring import Scorer
from sidernipype.learning.solvers.ridge import left_out_errors, rows_by_size
from sidernipype.learning.solvers.thin import Thin, row_squares, without_groups
from sidernipype.learning.sources import lent_decisions, source_rows, trust_in
from sidernipype.learning.whitening import Whitening

#: Outputs are computed for about this many targets at a time, which then fit in the CPU's cache.
_VALUES_AT_ONCE = 1 << 17
#: Below this many maps, the full matrix is quicker however few the voxels are.
_THIN_FROM = 200


class Fitted(NamedTuple):
    """The fits to m sets of voxels."""

    #: For each repeat, m matrices (n, n) from whitened targets to held-out outputs.
    smoothers: list[Any]
    #: For each source, (n, c, 1) what it adds to the outputs at a trust of 1. Then m is 1.
    gains: Sequence[Array] = ()


class ClosedForm:
    """fold: labelled maps, the target's first. repeats: the people of each fold; by default one family each.

    Maps and labels are whitened, and the covariates are regressed out in each fold. An output is measured
    from the training mean, so it does not follow a fold's mix of labels, and the same folds serve every
    permutation. Sources are borrowed from as `sider` does, and need the default folds.
    """

    def __init__(
        self, fold: Fold, repeats: list[list[Array]] | None, n_permutations: int, seed: int
    ) -> None:
        self._everyone, self._fold = fold, (target := fold.labelled_target)
        self._whitening = Whitening(target)
        self._sources = [(own, Whitening(_alone(fold, own))) for own in source_rows(fold)]
        self._targets = self.whitened(fold.targets[:, :, 0])
        self._leaves_one = not repeats
        self._groups = [
            np.argmax([np.isin(target.people, people) for people in folds], axis=0)
            for folds in repeats or []
        ] or [target.families]
        unexplained = np.eye(len(target)) - self._whitening.explained
        self._centering = [
            left_out_errors(unexplained, own).astype(np.float32) for own in self._groups
        ]
        self._scorer = Scorer(target)
        # The first column has the true labels, and the others the permutations.
        self._labels = np.c_[target.labels, Relabelling(target).draw(n_permutations, seed)[0]]
        self._step = max(_VALUES_AT_ONCE // target.targets.size, 16)
        # With many conditions, the targets of all permutations would not fit the memory.
        is_small = target.targets.size * n_permutations < 100 * _VALUES_AT_ONCE
        self._kept = list(self._batches()) if is_small else None

    def whitened(self, values: Array) -> Array:
        """(maps, ...) values, with each experiment whitened on its own."""
        whitened = np.zeros(values.shape, np.float32)
        for rows, whitening in [(self._everyone.target_train, self._whitening), *self._sources]:
            whitened[span(rows)] = whitening(values[span(rows)])
        return whitened

    def whitened_gram(self) -> Array:
        """The Gram matrix of all voxels, once they are whitened."""
        return self.whitened(self.whitened(self._everyone.gram).T)

    def _batches(self) -> Iterator[Array]:
        """Whitened targets (n, c, P), at unit length."""
        for part in gen_batches(self._labels.shape[1], self._step):
            own = self._whitening(replace(self._fold, labels=self._labels[:, part]).targets)
            yield own / np.sqrt(dots(own, own) + 1e-30)

    def fit(self, gram: Array) -> Fitted:
        """To one whitened Gram matrix of all maps, with the sources' help."""
        smoothers, gains = self._smoothers(square(gram, self._everyone.target_train)[None]), []
        for own, whitening in self._sources:
            (inverse,) = whitening.inverses((theirs := square(gram, own))[None])
            kernel = Kernel(gram).times(float(whitening.factors(np.trace(theirs))))
            lent = lent_decisions(
                kernel, self._everyone, own, inverse, inverse @ self._targets[own]
            )
            gains.append((lent - smoothers[0][0] @ lent)[:, :, None])
        return Fitted(smoothers, gains)

    def fit_spheres(self, members: Array) -> Fitted:
        """To whitened voxels (m, V, n). With far fewer voxels than maps, no n × n matrix is made."""
        _, n_voxels, n = members.shape
        if not (self._leaves_one and n > _THIN_FROM + 2 * n_voxels):
            return Fitted(self._smoothers(members.mT @ members))
        blocks, free, thin = rows_by_size(self._groups[0]), self._whitening.free, []
        centering = without_groups(free, blocks)
        for own in members:
            inner = (own @ own.T).astype(float)
            inner[np.diag_indices(n_voxels)] += 1 / self._whitening.factors(np.trace(inner))
            # The inverse that `_smoothers` forms is I − factor · factorᵀ.
            factor = np.c_[
                own.T @ np.linalg.inv(np.linalg.cholesky(inner)).T.astype(np.float32), free
            ]
            left = (errors := without_groups(factor, blocks)) @ factor
            left[:, n_voxels:] -= centering @ free
            thin.append(Thin(centering - errors, left, factor))
        return Fitted([thin])

    def _smoothers(self, grams: Array) -> list[Array]:
        inverses = self._whitening.inverses(grams)
        return [
            centering - left_out_errors(inverses, own)
            for centering, own in zip(self._centering, self._groups)
        ]

    def scores(self, fitted: Fitted) -> Array:
        """(m,) the score of the true labels."""
        targets, scores = self._targets[self._everyone.target_train], []
        lent = self._lent(targets, fitted) if fitted.gains else 0
        for own, groups in zip(fitted.smoothers, map(Groups, self._groups)):
            outputs = np.dstack([one @ targets for one in own]) + lent
            decisions = self._whitening.read(outputs)
            if targets.shape[1] > 1:
                # Put each threshold halfway to the class's usual output, or a middle class would be masked.
                # That output is measured without the labels of the fold.
                terms = targets[:, :, None] * outputs
                caused = targets[:, :, None] * np.dstack([one.T @ targets for one in own])
                products = terms.sum(axis=0) - groups.sums(terms + caused)
                squares = (targets**2).sum(axis=0) - groups.sums(targets**2) + 1e-12
                slopes = np.maximum(products / squares[:, :, None], 0)[groups.codes]
                decisions -= slopes * (1 - self._fold.targets.mean(axis=0)) / 2
            scores.append(self._scorer(decisions[..., None])[:, 0])
        return np.mean(scores, axis=0)

    def _lent(self, targets: Array, fitted: Fitted) -> Array:
        """(n, c, 1) what the sources add. The trust for each family is chosen with its labels hidden."""
        families = Groups(self._fold.families).codes
        others = (families[:, None] != np.unique(families))[:, None]
        hidden = targets[:, :, None] * others
        alone = times(fitted.smoothers[0][0], hidden) * others
        trusts = (
            trust_in(hidden, alone, own * others, others.shape[2] - 1) for own in fitted.gains
        )
        lent = [own * trust[families, None, None] for own, trust in zip(fitted.gains, trusts)]
        return np.sum(lent, axis=0)

    def statistics(self, fitted: Fitted) -> Array:
        """(m, 1 + P) the test's statistic, for the true labels and then for each permutation.

        It is the product of the held-out outputs with the labels, over its standard error. An accuracy has
        so few values that the best of many spheres often ties with a real effect.
        """
        repeats, parts = fitted.smoothers, []
        mean = repeats[0] if len(repeats) == 1 else np.mean(repeats, axis=0)
        # A noisy map has a large row and column, and makes the product vary more if its label is far from the
        # mean. Without this, a small and noisier group would pass for an effect. The floor keeps the rounding
        # errors of constant voxels from being scaled up to look like data.
        rows = np.maximum([row_squares(own) for own in mean], 1e-6)
        columns = np.maximum([row_squares(own.T) for own in mean], 1e-6)
        length = np.linalg.norm(self._targets[self._everyone.target_train]) + 1e-30
        gains = [own / length for own in fitted.gains]
        for unit in self._kept or self._batches():
            spreads = times(rows, unit**2) * times(columns, unit**2)
            variances = 2 * spreads.sum(axis=1) / rows.sum(axis=1)[:, None]
            parts.append([self._statistic(unit, *own, gains) for own in zip(mean, variances)])
        return np.hstack(parts)

    def _statistic(
        self, unit: Array, smoother: Array, variance: Array, gains: list[Array]
    ) -> Array:
        """unit: (n, c, P) targets. variance: (P,) of the product without sources. gains: in the targets' scale."""
        outputs = times(smoother, unit)
        if gains:
            trusts = (trust_in(unit, outputs, own, self._fold.n_families) for own in gains)
            lent = np.sum([own * trust for own, trust in zip(gains, trusts)], axis=0)
            outputs, variance = outputs + lent, variance + dots(unit**2, lent**2)
        return dots(outputs, unit) / np.sqrt(variance + 1e-30)


def _alone(fold: Fold, rows: Array) -> Fold:
    """A source's maps, as if they were the target's."""
    return replace(fold.take(rows), target=np.ones(len(rows), bool))


def searchlight(
    closed: ClosedForm, voxels: Array, spheres: Iterable[Array]
) -> tuple[Array, Array, Array]:
    """Each sphere's score and statistic, and the highest statistic under each permutation.

    voxels: (n, V). spheres: batches (spheres, size) of voxel numbers, padded with −1.
    """
    padded = np.pad(closed.whitened(voxels).T, ((0, 1), (0, 0)))
    scores, observed, highest = [np.empty(0)], [np.empty(0)], np.array(-np.inf)
    for batch in spheres:
        scores.append(closed.scores(fitted := closed.fit_spheres(padded[batch])))
        statistics = closed.statistics(fitted)
        observed.append(statistics[:, 0].copy())
        highest = np.maximum(highest, statistics[:, 1:].max(axis=0))
    return np.concatenate(scores), np.concatenate(observed), highest


def closed_test(fold: Fold, n_permutations: int, seed: int) -> tuple[float, Array]:
    """The statistic of all voxels, and its value under each permutation. fold: labelled maps."""
    if fold.prior:  # The library is used without any of the analysis's people.
        fold = through_prior(fold, fold.prior.metric(np.empty(0, int)))
    closed = ClosedForm(fold, None, n_permutations, seed)
    (statistics,) = closed.statistics(closed.fit(closed.whitened_gram()))
    return float(statistics[0]), statistics[1:]
