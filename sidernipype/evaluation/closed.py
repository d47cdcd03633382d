"""A ridge regression whose held-out outputs are one matrix times the labels.

That makes a cross-validation with all of its permutations about as costly as one fit. It serves the
spheres of a searchlight, the regions of a large atlas, and the test of many conditions.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from sklearn.utils import gen_batches

from sidernipype.evaluation.permutations import Relabelling
from sidernipype.learning.arrays import Array, Groups, dots, times
from sidernipype.learning.fold import Fold
from sidernipype.learning.noise import noisiness
from sidernipype.learning.nuisance import basis_of, fixed_effects, residuals
from sidernipype.learning.scoring import Scorer
from sidernipype.learning.solvers.ridge import left_out_errors, rows_by_size

#: Outputs are computed for about this many targets at a time, which then fit in the CPU's cache.
_VALUES_AT_ONCE = 1 << 17
#: Below this many maps, the full matrix is quicker however few the voxels are.
_THIN_FROM = 200
#: The covariates' slopes are free but for this share, so that the only person of a site can be left out.
_BOUND = 1e-4


@dataclass(frozen=True)
class _Thin:
    """A matrix as blocks on its diagonal plus left · rightᵀ, which is quicker to multiply by."""

    blocks: sparse.csr_array
    left: Array
    right: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks.shape

    @property
    def T(self) -> "_Thin":
        return _Thin(self.blocks, self.right, self.left)

    def __matmul__(self, values: Array) -> Array:
        product = self.blocks @ values
        product += self.left @ (self.right.T @ values)
        return product


def _without_groups(factor: Array, blocks: list[Array]) -> sparse.csr_array:
    """The inverse of each group's block of I − factor · factorᵀ. blocks: the rows (groups, size) of each size."""
    entries = []
    for rows in blocks:
        inverses = np.linalg.inv(
            np.eye(rows.shape[1], dtype=factor.dtype) - factor[rows] @ factor[rows].mT
        )
        entries.append(
            [own.ravel() for own in np.broadcast_arrays(inverses, rows[:, :, None], rows[:, None])]
        )
    values, *places = map(np.concatenate, zip(*entries))
    return sparse.csr_array((values, places))


class ClosedForm:
    """fold: the target's labelled maps. repeats: the people of each fold; by default one family each.

    Each level of the maps is weighted by what it tells of the label, noisy people count for less, and
    the covariates are regressed out in each fold. An output is measured from the training mean, so it
    does not follow a fold's mix of labels, and the same folds serve every permutation.
    """

    def __init__(
        self, fold: Fold, repeats: list[list[Array]] | None, n_permutations: int, seed: int
    ) -> None:
        levels, fixed, eye = fold.levels, fixed_effects(fold), np.eye(len(fold))
        weights = levels.emphasis(residuals(fold.targets[:, :, 0], basis_of(fixed)), fold.gram)
        basis = basis_of(levels.weigh(fixed, weights))
        weighing = residuals(levels.weigh(eye, weights), basis)
        self._scale = (
            noisiness(weighing @ fold.gram @ weighing.T, levels.by_person)[:, None] ** -0.5
        )
        free = basis_of(self._scale * np.c_[np.ones(len(fold)), basis])
        #: (n, n) what maps are multiplied by, before their Gram matrix is taken.
        self.weighing = residuals(self._scale * weighing, free).astype(np.float32)

        self._free = ((1 - _BOUND) ** 0.5 * free).astype(np.float32)
        self._explained, self._leaves_one = self._free @ self._free.T, not repeats
        self._groups = [
            np.argmax([np.isin(fold.people, people) for people in folds], axis=0)
            for folds in repeats or []
        ] or [fold.families]
        self._centering = [
            left_out_errors(eye - self._explained, own).astype(np.float32) for own in self._groups
        ]
        self._fold, self._scorer = fold, Scorer(fold)
        # The first column has the true labels, and the others the permutations.
        self._labels = np.c_[fold.labels, Relabelling(fold).draw(n_permutations, seed)[0]]
        self._step = max(_VALUES_AT_ONCE // fold.targets.size, 16)
        # With many conditions, the targets of all permutations would not fit the memory.
        self._kept = (
            list(self._batches())
            if fold.targets.size * n_permutations < 100 * _VALUES_AT_ONCE
            else None
        )

    def weighed(self, gram: Array) -> Array:
        """The Gram matrix of the maps after `weighing`."""
        return self.weighing @ gram @ self.weighing.T

    def _batches(self) -> Iterator[tuple[Array, Array]]:
        """Weighted targets (n, c, P), and their deviations at unit length."""
        for part in gen_batches(self._labels.shape[1], self._step):
            targets = replace(self._fold, labels=self._labels[:, part]).targets
            scaled, own = (
                self._scale[:, :, None] * values
                for values in (targets - targets.mean(axis=0), self._fold.deviations(targets))
            )
            yield (
                scaled.astype(np.float32),
                (own / np.sqrt(dots(own, own) + 1e-30)).astype(np.float32),
            )

    def smoothers(self, grams: Array) -> list[Array]:
        """For each repeat, (m, n, n) from weighted targets to held-out outputs. grams: (m, n, n), weighed."""
        n = grams.shape[-1]
        sizes = n / np.maximum(np.einsum("mii->m", grams), 1e-20)
        inverses = (grams * sizes[:, None, None]).astype(np.float32, order="C", copy=False)
        np.einsum("mii->mi", inverses)[:] += 1
        # LAPACK's Cholesky in single precision takes a quarter of numpy's time.
        for own in inverses:
            upper = lapack.spotri(lapack.spotrf(own.T)[0], overwrite_c=True)[0]
            np.add(upper, upper.T, out=own)
        np.einsum("mii->mi", inverses)[:] /= 2
        inverses -= self._explained
        return [
            centering - left_out_errors(inverses, own)
            for centering, own in zip(self._centering, self._groups)
        ]

    def smoothers_of(self, members: Array) -> list[Any]:
        """As `smoothers`, from weighed voxels (m, V, n). With far fewer voxels than maps, no n × n matrix is made."""
        _, n_voxels, n = members.shape
        if not (self._leaves_one and n > _THIN_FROM + 2 * n_voxels):
            return self.smoothers(members.mT @ members)
        blocks, thin = rows_by_size(self._groups[0]), []
        centering = _without_groups(self._free, blocks)
        for own in members:
            inner = (own @ own.T).astype(float)
            inner[np.diag_indices(n_voxels)] += max(np.trace(inner), 1e-20) / n
            # The inverse that `smoothers` forms is I − factor · factorᵀ.
            factor = np.c_[
                own.T @ np.linalg.inv(np.linalg.cholesky(inner)).T.astype(np.float32), self._free
            ]
            left = (errors := _without_groups(factor, blocks)) @ factor
            left[:, n_voxels:] -= centering @ self._free
            thin.append(_Thin(centering - errors, left, factor))
        return [thin]

    def scores(self, smoothers: list[Array]) -> Array:
        """(m,) the score of the true labels."""
        targets = self._fold.targets[:, :, 0]
        scaled, scores = (self._scale * (targets - targets.mean(axis=0))).astype(np.float32), []
        for own, groups in zip(smoothers, map(Groups, self._groups)):
            outputs = np.dstack([one @ scaled for one in own])
            decisions = outputs / self._scale[:, :, None]
            if targets.shape[1] > 1:
                # Put each threshold halfway to the class's usual output, or a middle class would be masked.
                # That output is measured without the labels of the fold.
                terms = scaled[:, :, None] * (outputs + np.dstack([one.T @ scaled for one in own]))
                products = terms.sum(axis=0) / 2 - groups.sums(terms)
                squares = (scaled**2).sum(axis=0) - groups.sums(scaled**2) + 1e-12
                slopes = np.maximum(products / squares[:, :, None], 0)[groups.codes]
                decisions -= slopes * (1 - targets.mean(axis=0))[:, None] / 2
            scores.append(self._scorer(decisions[..., None])[:, 0])
        return np.mean(scores, axis=0)

    def agreements(self, smoothers: list[Array]) -> Array:
        """(m, 1 + P) the correlation of held-out outputs with the labels: the true ones, then each permutation.

        It is the statistic of the test. An accuracy has so few values that the best of many spheres
        often ties with a real effect.
        """
        mean = smoothers[0] if len(smoothers) == 1 else np.mean(smoothers, axis=0)
        parts = []
        for scaled, unit in self._kept or self._batches():
            outputs = (times(smoother, scaled) for smoother in mean)
            parts.append([dots(own, unit) / np.sqrt(dots(own, own) + 1e-30) for own in outputs])
        return np.hstack(parts)


def searchlight(
    closed: ClosedForm, voxels: Array, spheres: Iterable[Array]
) -> tuple[Array, Array, Array]:
    """Each sphere's score and statistic, and the highest statistic under each permutation.

    voxels: (n, V). spheres: batches (spheres, size) of voxel numbers, padded with −1.
    """
    padded = np.pad((closed.weighing @ voxels.astype(np.float32, copy=False)).T, ((0, 1), (0, 0)))
    scores, observed, highest = [np.empty(0)], [np.empty(0)], np.array(-np.inf)
    for batch in spheres:
        smoothers = closed.smoothers_of(padded[batch])
        scores.append(closed.scores(smoothers))
        agreements = closed.agreements(smoothers)
        observed.append(agreements[:, 0].copy())
        highest = np.maximum(highest, agreements[:, 1:].max(axis=0))
    return np.concatenate(scores), np.concatenate(observed), highest
