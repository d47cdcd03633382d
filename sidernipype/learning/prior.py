"""What `sider` expects of the weights before it has seen a label, as a kernel x A xᵀ.

Let W be how people differ, and B how conditions tend to. A linear discriminant has weights W⁻¹δ for a
difference δ, so it expects them to vary as W⁻¹ B W⁻¹. It also shrinks the sample's covariance towards W.
A ridge regression does both with

    A⁻¹ = W + κ W B⁻¹ W.

Without a library, W and B are the identity, but for how people differ in the level of their whole map.
A differs from a multiple of the identity only along r directions, so the kernel follows from the Gram
matrix and each map's r coordinates. No label of the target enters, so one kernel serves all permutations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from sidernipype.learning.arrays import Groups, square
from sidernipype.learning.design import Design
from sidernipype.learning.library import (
    MOST_DIRECTIONS,
    Library,
    LibraryMaps,
    Summary,
    orthonormal,
    unit_rows,
)

#: How much of W is the library's. The rest is the identity.
_OF_NOISE = 0.5
#: In B, the identity counts for as much as this many of the library's contrasts.
_UNSEEN_CONTRASTS = 12
#: How much more a contrast counts if its experiment activates what the target does.
#: The target's mean map itself stays out of B: it holds the held-out maps, so they would score higher than
#: new ones do.
_LIKENESS = 3.0
#: κ for each class, and at most.
_KAPPA_EACH, _KAPPA_MOST = 0.075, 1.0
#: The shift of a whole map is left with at most this share of the variance between people.
_MOST_SHIFT = 0.1
#: How many independent directions smooth maps have, however many voxels.
_DIRECTIONS_OF_VOXELS = 200
#: With a trusted library, the target's own covariance counts for this share of what it does without.
_RELIEF = 0.7
#: A library is ignored if it agrees with the target by fewer standard errors than the first, and is
#: trusted in full from the second on.
_DOUBTED, _TRUSTED = 4.0, 10.0
#: Up to this many maps, a kernel that all folds share is kept in memory.
_KEPT_UP_TO = 4000
#: Among a library's owners, these stand for nobody of the analysis, and for one of its own maps.
STRANGER, OURS = -1, -2


@dataclass(frozen=True)
class Frame:
    """What is known along the r directions, before the target's maps are."""

    #: (r,) a map that is the same everywhere, at unit length; and the target's mean map.
    shift: Array
    mean: Array
    n_voxels: int
    #: The library's experiments that have none of the analysis's people; None without a library.
    fixed: Summary | None = None
    #: The maps of its other experiments, and for each the row of a map of its person, or −1.
    shared: LibraryMaps | None = None
    owners: Array | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the directions span everything, so that the Gram matrix is not needed."""
        return len(self.shift) == self.n_voxels


def make_frame(
    mean: Array,
    units: Array | None = None,
    libraries: Sequence[tuple[Library, Array, Array | None]] = (),
) -> tuple[Array, Frame]:
    """The directions (r, V), by which a standardised map is multiplied for its coordinates; and the frame.

    mean: (V,) the target's mean map, in its standardised units. units: from `relative_units`.
    libraries: each with its directions on these voxels. And if it has its maps, for each the row of a map
        of its person; or STRANGER if there is none, and OURS if the map itself is one of the analysis's.
    """
    n_voxels, units = len(mean), np.ones(len(mean)) if units is None else units
    shift = np.full((1, n_voxels), n_voxels**-0.5, np.float32)
    if not libraries and not np.ptp(units):
        return shift, Frame(np.ones(1), np.zeros(1), n_voxels)
    length = np.linalg.norm(mean := mean * units)
    rows = np.vstack(
        [shift, mean / (length or 1), *(own for _, own, _ in libraries)], dtype=np.float32
    )
    coordinates, directions = orthonormal(rows, len(rows))
    frame, fixed = Frame(coordinates[0], coordinates[1] * length, n_voxels), []
    turns = np.split(coordinates[2:], np.cumsum([len(own) for _, own, _ in libraries]))
    for (library, _, owners), turn in zip(libraries, turns):
        if library.maps is None or owners is None or (owners == STRANGER).all():
            fixed.append(library.summary.turned(turn))
            continue
        maps = replace(library.maps, coordinates=library.maps.coordinates @ turn)[owners != OURS]
        owners = owners[owners != OURS]
        shared = np.isin(maps.experiments, maps.experiments[owners >= 0])
        fixed.append(maps[~shared].summary())
        frame = (
            replace(frame, shared=maps[shared], owners=owners[shared]) if shared.any() else frame
        )
    summary = Summary.joined(fixed, len(directions)) if libraries else None
    return (directions * units).astype(np.float32), replace(frame, fixed=summary)


class Metric(NamedTuple):
    """A = rest · I + directionsᵀ · core · directions."""

    rest: float
    core: Array
    #: How far the library is trusted, from 0 to 1, for how people differ and how conditions do.
    trust: Array

    @property
    def size(self) -> float:
        """The factor on the kernel."""
        return float(1 - (1 - _RELIEF) * self.trust[0])


@dataclass(frozen=True)
class Prior:
    frame: Frame
    #: Of all maps of the analysis: their coordinates (n, r), and their Gram matrix.
    coordinates: Array
    gram: Array
    #: Of the labels, only their number and whether they belong to the person are read.
    design: Design

    @cached_property
    def alone(self) -> Prior:
        """Without the library. It is kept, so that all folds share its kernel."""
        if self.frame.fixed is None:
            return self
        return replace(self, frame=replace(self.frame, fixed=None, shared=None, owners=None))

    def metric(self, training: Array) -> Metric:
        """training: the rows that are trained on. The library's maps of anybody else are left out."""
        frame = self.frame
        if frame.fixed is None or frame.shared is None or frame.owners is None:
            return self._fixed_metric
        people = self.design.people
        kept = frame.shared[(frame.owners < 0) | np.isin(people[frame.owners], people[training])]
        return self._metric(Summary.joined([frame.fixed, kept.summary()], len(frame.shift)))

    def kernel(self, metric: Metric, rows: Array) -> Array:
        if self.frame.shared is None and len(self.gram) <= _KEPT_UP_TO:
            return square(self._fixed_kernel, rows)
        return self._kernel(metric, rows)

    def _kernel(self, metric: Metric, rows: Array) -> Array:
        kernel = (own := self.coordinates[rows]) @ metric.core @ own.T
        if metric.rest:
            kernel += metric.rest * square(self.gram, rows)
        return kernel

    @cached_property
    def _fixed_metric(self) -> Metric:
        return self._metric(self.frame.fixed)

    @cached_property
    def _fixed_kernel(self) -> Array:
        return self._kernel(self._fixed_metric, np.arange(len(self.coordinates)))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """The target's centred coordinates, and its centred Gram matrix."""
        target = self.design.target_train
        own = self.coordinates[target] - self.coordinates[target].mean(axis=0)
        if self.frame.is_complete:
            return own, own @ own.T
        gram = self.gram[np.ix_(target, target)]
        return own, gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean()

    def _shift_share(self) -> float:
        """The share of the variance between people that is a shift of whole maps.

        Such a shift may be the signal. So it counts as noise only at a level that has no part in the label.
        """
        design, (maps, gram) = self.design.labelled_target, self._moments
        if design.between or not design.n_classes:
            return 0.0
        people = Groups(design.people)
        total = np.trace(people.means(people.means(gram).T)) + 1e-300
        # Among few voxels, any one direction has a large share by chance.
        return max(
            np.sum(people.means(maps @ self.frame.shift) ** 2) / total - 3 / self.frame.n_voxels, 0
        )

    def _metric(self, summary: Summary | None) -> Metric:
        frame, (maps, gram) = self.frame, self._moments
        total, eye, trust = np.trace(gram) + 1e-300, np.eye(len(frame.shift)), np.zeros(2)
        people = self._shift_share() / _MOST_SHIFT * np.outer(frame.shift, frame.shift)
        conditions = 0 * eye
        shares = np.array([_OF_NOISE, 0])
        if summary is not None:
            shares[1] = len(summary.weights) / (len(summary.weights) + _UNSEEN_CONTRASTS)
            strength = np.sum(frame.mean**2) + 1e-300
            # The mean of maps that were centred, or that activate nothing, is only noise.
            activation = (
                frame.mean / strength**0.5 * max(1 - 4 * total / len(maps) ** 2 / strength, 0)
            )
            weights = summary.weights * np.exp(
                _LIKENESS * unit_rows(summary.activations) @ activation
            )
            contrasts = unit_rows(summary.contrasts)
            noise, spread = (
                own / (np.trace(own) or 1)
                for own in (summary.noise, contrasts.T * weights @ contrasts)
            )
            trust = np.array([self._trust(noise), self._trust(spread)])
            size = frame.n_voxels if frame.n_voxels <= MOST_DIRECTIONS else _DIRECTIONS_OF_VOXELS
            people += trust[0] * shares[0] * size * noise
            conditions += trust[1] * shares[1] * size * spread
        w, b = 1 - trust * shares
        kappa = trust[1] * min(_KAPPA_EACH * (self.design.n_classes or 2), _KAPPA_MOST)
        people += w * eye
        cost = (
            people + kappa * people @ np.linalg.solve(conditions + b * eye, people)
            if kappa
            else people
        )
        rest = 0.0 if frame.is_complete else 1 / (w + kappa * w**2 / b)
        return Metric(rest, np.linalg.inv(cost) - rest * eye, trust)

    def _trust(self, covariance: Array) -> float:
        """From 0 to 1, by how much more than chance the target's maps vary where a covariance says.

        The measure is the cosine between that covariance and the target's, each less its mean variance
        and without the shift of whole maps. If one of them is rotated at random, its deviation is √2 / V.
        """
        (maps, gram), shift, free = self._moments, self.frame.shift, self.frame.n_voxels - 1
        along, pull = maps @ shift, covariance @ shift
        maps, gram = maps - np.outer(along, shift), gram - np.outer(along, along)
        ours, theirs = np.trace(gram), np.trace(covariance) - shift @ pull
        if free < 2 or ours <= 0 or theirs < 1e-9:
            return 0.0
        product = np.sum(maps @ covariance * maps) - ours * theirs / free
        squares = np.sum(covariance**2) - 2 * pull @ pull + (shift @ pull) ** 2 - theirs**2 / free
        cosine = product / np.sqrt(max(squares * (np.sum(gram**2) - ours**2 / free), 1e-300))
        return float(np.clip((cosine * free / 2**0.5 - _DOUBTED) / (_TRUSTED - _DOUBTED), 0, 1))


def prior_on(
    maps: Array,
    gram: Array,
    design: Design,
    library: Library | None = None,
) -> Prior:
    """For maps (n, V) that are in memory, and a library of other people on the same voxels."""
    mean = maps[design.target_train].mean(axis=0)
    directions, frame = make_frame(
        mean, None, [(library, library.directions, None)] if library else []
    )
    return Prior(frame, (maps @ directions.T).astype(float), gram, design)
