"""One model of people and runs, for labels, covariates, maps and decisions alike.

Anything that is known for each map is the sum of three parts: one that varies within a run, one
that varies between a person's runs, and one that varies between people. A design says how much of
the label lies at each of these levels.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from sidernipype.learning.arrays import Array, Groups, times


@dataclass(frozen=True)
class Levels:
    """Maps in runs, and runs in people. Both are (n,) codes, and no two people share a run."""

    people: Array
    runs: Array

    @classmethod
    def unrelated(cls, n: int) -> Self:
        return cls(np.arange(n), np.arange(n))

    @cached_property
    def by_run(self) -> Groups:
        return Groups(self.runs)

    @cached_property
    def by_person(self) -> Groups:
        return Groups(self.people)

    def split(self, values: Array) -> Array:
        """(n, ...) to (3, n, ...): the part within runs, between runs, and each person's mean."""
        run, person = self.by_run.filled(values), self.by_person.filled(values)
        return np.stack([values - run, run - person, person])

    @cached_property
    def loadings(self) -> Array:
        """(3, n, 3): each part's variance, if the map, its run or its person adds a variance of 1."""
        run, person = (1 / np.bincount(codes)[codes] for codes in (self.runs, self.people))
        share = person / run
        squares = self.by_person.filled(share)
        none = np.zeros(len(run))
        rows = [
            [1 - run, none, none],
            [run - person, 1 - 2 * share + squares, none],
            [person, squares, 1 + none],
        ]
        return np.array(rows).transpose(0, 2, 1)

    @cached_property
    def freedom(self) -> Array:
        """(3,) the degrees of freedom of each level."""
        return -np.diff([len(self.runs), len(self.by_run.sizes), len(self.by_person.sizes), 0])

    def moments(self, labels: Array, outputs: Array) -> Array:
        """(3, 3, people, ...) each person's Σyy, Σyd and Σdd at each level, from (n, ...) values."""
        run, person = self.by_run, self.by_person
        runs_of = Groups(person.codes[np.unique(run.codes, return_index=True)[1]])
        sums = [(v, s := run.sums(v), runs_of.sums(s)) for v in (labels, outputs)]
        moments = np.empty((3, 3, len(person.sizes), *labels.shape[1:]))
        for own, (a, b) in zip(moments, combinations_with_replacement(sums, 2)):
            own[2] = ((a[2] * b[2]).T / person.sizes).T
            own[1] = runs_of.sums(((a[1] * b[1]).T / run.sizes).T)
            own[0] = person.sums(a[0] * b[0]) - own[1]
            own[1] -= own[2]
        return moments

    def components(self, squares: Array) -> Array:
        """The variance that a map, a run and a person add, from each level's sum of squares (3, ...).

        A component is negative if values that belong together differ more than others do, as the labels
        within a balanced run do. A component that the design cannot separate is counted as the map's.
        """
        present = np.flatnonzero(self.freedom)
        solved, weights = np.r_[0, present[1:]], np.zeros((3, 3))
        expected = self.loadings.sum(axis=1)[np.ix_(present, solved)]
        weights[np.ix_(solved, present)] = np.linalg.inv(expected)
        return times(weights, squares)

    def traces(self, gram: Array) -> Array:
        """(3,) each level's sum of squares over all voxels, from the maps' Gram matrix."""
        run, person = (
            groups.means(gram)[groups.codes, np.arange(len(gram))].sum()
            for groups in (self.by_run, self.by_person)
        )
        return np.array([np.trace(gram) - run, run - person, person - gram.sum() / len(gram)])

    def variances(self, gram: Array) -> Array:
        """(3,) the maps' variance at each level, summed over voxels.

        A higher level never gets less than a lower one. A level at which the maps do not vary gets the
        variance of the next one that does.
        """
        traces = self.traces(gram)
        varies = (self.freedom > 0) & (traces > 1e-6 * traces.sum() + 1e-12)
        variances = np.where(varies, traces / np.maximum(self.freedom - [0, 0, 1], 1), 0)
        return np.maximum(np.maximum.accumulate(variances), variances[varies.argmax()] or 1)

    def emphasis(self, labels: Array, gram: Array) -> Array:
        """(3,) how informative each level is about centred labels (n, c), where the best level has 1.

        It is the labels' sum of squares at that level, over the maps'.
        """
        traces = self.traces(gram)
        signal = (self.split(labels) ** 2).sum(axis=(1, 2))
        ratio = signal / np.maximum(traces, 1e-6 * traces.sum() + 1e-300)
        return np.round(ratio / max(ratio.max(), 1e-300), 9)

    def weighing(self, weights: Array) -> Array:
        """(n, n) the matrix that `weigh` multiplies by. weights: (3, n), the same for a person's maps."""
        matrix, (first, second) = np.diag(weights[0]), self._pairs
        steps = np.diff(weights, axis=0) / [
            own.sizes[own.codes] for own in (self.by_run, self.by_person)
        ]
        matrix[first, second] += (
            steps[0, first] * (self.runs[first] == self.runs[second]) + steps[1, first]
        )
        return matrix

    @cached_property
    def _pairs(self) -> tuple[Array, ...]:
        """The positions of every two maps of one person."""
        return np.nonzero(self.people[:, None] == self.people)

    def weigh(self, values: Array, weights: Array) -> Array:
        """The sum of the three parts, each times its weight: a number, or one for each map."""
        within, between, beyond = weights.astype(values.dtype)
        total = within * values
        for groups, step in ((self.by_run, between - within), (self.by_person, beyond - between)):
            if np.any(step):
                total += step * groups.filled(values)
        return total
