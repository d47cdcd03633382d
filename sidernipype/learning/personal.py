"""Each person's held-out runs, decoded from their other runs and from other people.

Two ridge regressions give an output for a held-out map: one fitted to the person's other runs, and
one fitted to everybody else. The decision is a weighted mean of the two. The weights come from how
well each does in other people, and from how well the borrowed one does in this person's training runs.

Both outputs are a matrix times the labels, and the matrices do not depend on the labels. So one
factorisation serves all folds and permutations, and a label is hidden by putting the mean in its place.
Values are (maps, c, P), with a separate problem in each of the P columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sidernipype.learning.arrays import Array, Groups, one_hot, times
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.learning.kernels import Kernel, KernelName
from sidernipype.learning.noise import plain_ridge, trust_in_covariance
from sidernipype.learning.nuisance import fixed_effects

_TINY = 1e-12
#: The factor on the kernel of the fit to other people, as `sider` has it within people.
_LENT_SIZE = 0.5
#: How far a person's slope on the borrowed output is expected to differ, as a share of the common one.
_SLOPE_SPREAD = 0.5


class Decided(NamedTuple):
    #: With each map judged beside the others of its run, and on its own.
    decisions: Array
    single: Array
    #: (maps, P) the share of each decision that is borrowed.
    borrowed: Array


@dataclass(frozen=True)
class _Person:
    rows: Array
    #: Codes of the maps that are held out together, and of the runs.
    parts: Array
    runs: Array
    #: (m, m) from labels to held-out outputs; and from values to those less their training mean.
    smoother: Array
    centering: Array
    #: The maps' variance between runs, over that within them.
    run_noise: float

    @classmethod
    def of(cls, design: Design, gram: Array, rows: Array, parts: Array, size: float) -> Self:
        own, gram, parts = design.take(rows), gram[np.ix_(rows, rows)], parts[rows]
        ridge, (within, between, _) = plain_ridge(gram, own, size), own.levels.variances(gram)
        return cls(
            rows, parts, own.runs, ridge.smoother(parts), ridge.centering(parts), between / within
        )


class Personal:
    """fold: labelled maps only. parts: for the target's, which of a person's are held out together."""

    def __init__(
        self,
        fold: Fold,
        parts: Array,
        borrows: bool,
        C: float = 1.0,
        kernel: KernelName = "linear",
        gamma: float | None = None,
    ) -> None:
        self.fold, self.n = fold, len(parts)
        gram, by_person = (
            Kernel(fold.gram).using(kernel, gamma, len(fold)).matrix,
            fold.levels.by_person,
        )
        for _ in range(2):
            gram = (gram - by_person.filled(gram)).T
        size = C * fold.size * trust_in_covariance(gram, fold.levels, fixed_effects(fold))
        owners = fold.people[: self.n]
        self.people = [
            _Person.of(fold, gram, np.flatnonzero(owners == person), parts, size)
            for person in np.unique(owners)
        ]
        #: (target maps, maps) from other families' labels to the borrowed outputs.
        self.lender = None
        if borrows and np.ptp(fold.families):
            lender = plain_ridge(gram, fold, _LENT_SIZE * size).smoother(fold.families)[: self.n]
            self.lender = lender - by_person.filled(lender.T).T
            for person in self.people:
                self.lender[person.rows] = person.centering @ self.lender[person.rows]

    def __call__(self, targets: Array, lent: Array) -> Decided:
        """targets: each person's as they train on them. lent: as others see them; one column will do."""
        decisions, single = np.empty((2, self.n, *targets.shape[1:]))
        shares = np.empty((self.n, targets.shape[2]))
        for person, (borrowed, others) in zip(self.people, self._from_others(lent)):
            labels = targets[person.rows]
            own = times(person.smoother, labels)
            for test in one_hot(person.parts).T > 0:
                mean = labels[~test].mean(axis=0)
                # The outputs for the training runs, with the held-out labels hidden from them too.
                inner = own[~test] - times(
                    person.smoother[np.ix_(~test, test)], labels[test] - mean
                )
                ours = _moments(
                    labels[~test] - mean, inner, borrowed[~test] - borrowed[~test].mean(axis=0)
                )
                share = _share(ours.sum(axis=1), others.sum(axis=1), self.n) * (
                    self.lender is not None
                )
                yy, y_own, y_borrowed = (ours + others)[:3]
                slopes = np.maximum((1 - share) * y_own + share * y_borrowed, 0) / (yy + _TINY)

                outputs, rows = (1 - share) * own[test] + share * borrowed[test], person.rows[test]
                single[rows], shares[rows] = self._decided(outputs, mean, slopes), share
                outputs = outputs - self._run_offsets(person, test, outputs, labels[~test])
                decisions[rows] = self._decided(outputs, mean, slopes)
        return Decided(decisions, single, shares)

    def _from_others(self, lent: Array) -> Iterator[tuple[Array, Array]]:
        """For each person: their borrowed outputs, and the other people's `_moments` without their labels."""
        if self.lender is None:
            yield from ((np.zeros((len(p.rows), 1, 1)), np.zeros((5, 1, 1))) for p in self.people)
            return
        borrowed, families = times(self.lender, lent), self.fold.families
        labels, own = np.empty((2, *borrowed.shape))
        for person in self.people:
            labels[person.rows] = times(person.centering, lent[person.rows])
            own[person.rows] = times(person.smoother, lent[person.rows])
        everybody = _moments(labels, own, borrowed)
        # How much each map's label adds to the borrowed outputs' products with the labels, and with themselves.
        to_labels, to_outputs = (times(self.lender.T, values) for values in (labels, borrowed))
        for person in self.people:
            family = np.flatnonzero(families == families[person.rows[0]])
            columns, hidden, theirs = self.lender[:, family], lent[family], family[family < self.n]
            # The family's rows of these columns are zero, because nobody borrows from their own family.
            others = everybody - _moments(labels[theirs], own[theirs], borrowed[theirs])
            others[2] -= (to_labels[family] * hidden).sum(axis=0)
            others[4] -= (
                (2 * to_outputs[family] - times(columns.T @ columns, hidden)) * hidden
            ).sum(axis=0)
            yield borrowed[person.rows], others

    def _run_offsets(self, person: _Person, test: Array, outputs: Array, trained: Array) -> Array:
        """The part of each held-out run's mean output that is taken for noise.

        That is all of it if every training run has an even mix, and none if the label belongs to the run.
        """
        k, runs = self.fold.n_classes, Groups(person.runs[~test])
        means, even = runs.filled(trained), 2 / k - 1 if k else trained.mean(axis=0)
        between, within = ((own**2).sum(axis=(0, 1)) for own in (means - even, trained - means))
        signal = between * (runs.sizes.mean() - 1) + _TINY
        kept = np.minimum(signal / (within * person.run_noise + _TINY), 1)
        held = Groups(person.runs[test])
        return (1 - kept) * held.filled(outputs) * (held.sizes[held.codes, None, None] > 1)

    def _decided(self, outputs: Array, mean: Array, slopes: Array) -> Array:
        """Put each threshold midway between the classes, so that neither a rare nor a middle one is masked."""
        if (k := self.fold.n_classes) is None:
            return outputs + mean
        if k == 2:
            return outputs + slopes * mean
        return (outputs - slopes * (1 - mean) / 2) / (k * np.maximum((1 + mean) / 2, 1e-3))


def _moments(labels: Array, own: Array, borrowed: Array) -> Array:
    """(5, c, P) sums over maps: the labels' products with all three, and the two outputs' squares."""
    y, h, g = np.broadcast_arrays(labels, own, borrowed)
    pairs = (y, y), (y, h), (y, g), (h, h), (g, g)
    return np.stack([np.einsum("ncp,ncp->cp", *pair) for pair in pairs])


def _share(ours: Array, others: Array, n: int) -> Array:
    """(P,) the borrowed output's share, where each output counts by its slope over its noise."""
    moments = ours + others
    yy = moments[0] + _TINY
    slopes = np.maximum(moments[1:3] / yy, 0)
    noise = np.maximum(moments[3:] - slopes**2 * yy, 0) / n + _TINY
    # Fits that share training data have about twice the usual variance of a slope.
    doubt = 2 * noise / yy
    # The person's own fit always counts. The borrowed one counts as far as there is evidence for it.
    own = np.sqrt(slopes[0] ** 2 + doubt[0])
    common = slopes[1] ** 3 / (slopes[1] ** 2 + 2 * doubt[1])
    # The person's training runs move their slope away from the common one.
    spread = (_SLOPE_SPREAD * common) ** 2 + doubt[1]
    personal = (common * noise[1] + ours[2] * spread) / (noise[1] + ours[0] * spread)
    weight = np.maximum(personal, 0) / noise[1]
    return weight / (weight + own / noise[0])
