"""What other experiments show, whatever their conditions: how people differ, and how conditions do.

From each experiment come two sets of rows, each row at unit length:

- noise: its maps less their condition's mean, and those less their run's mean as well;
- contrasts: each condition's mean less the mean of the runs that it occurs in.

Rows are coordinates along r orthonormal directions among the V voxels or features.
"""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array
from sklearn.utils import check_array, check_consistent_length

from sidernipype.images.background import TRUE_ZERO
from sidernipype.images.matrix import standardize
from sidernipype.learning.arrays import Groups, codes_of, group_codes, one_hot
from sidernipype.utils.archive import load_archive, save_archive
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.files import require, write_bytes
from sidernipype.utils.names import tight

FORMAT = 1
#: Up to this many features are their own directions. Otherwise it is the most directions that are kept.
MOST_DIRECTIONS = 1000
#: Features whose deviations differ by more than this factor are taken to have different units.
_ONE_UNIT = 6
#: Beside the median feature, none is made larger or smaller than this.
_MOST_RELATIVE = 2.5


def relative_units(deviations: Array) -> Array:
    """Factors that give standardised features their sizes back, if they seem to share a unit.

    Among loadings or region means, those that vary most tend to tell most. That does not hold for voxels.
    """
    if len(deviations) > MOST_DIRECTIONS or not deviations.any():
        return np.ones(len(deviations))
    low, middle, high = np.quantile(deviations[deviations > 0], [0.1, 0.5, 0.9])
    relative = np.clip(deviations / middle, 1 / _MOST_RELATIVE, _MOST_RELATIVE)
    return relative if high < _ONE_UNIT * low else np.ones(len(deviations))


def unit_rows(rows: Array) -> Array:
    """A row that is nothing but rounding error becomes zero."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 1e-5 * lengths.max(initial=0), lengths, np.inf)


def orthonormal(rows: Array, most: int) -> tuple[Array, Array]:
    """Coordinates (n, r) and orthonormal directions (r, V), whose product is `rows`.

    If that takes more than `most` directions, the strongest are kept.
    """
    if rows.shape[1] <= MOST_DIRECTIONS:
        return rows.astype(float), np.eye(rows.shape[1], dtype=np.float32)
    # More rows than these would take long, and hardly change the directions.
    some = rows[:: -(-len(rows) // (3 * most))]
    values, vectors = np.linalg.eigh((some @ some.T).astype(float))
    kept = np.flatnonzero(values > 1e-5 * values[-1])[-most:]
    directions = (vectors[:, kept] / np.sqrt(values[kept])).T.astype(rows.dtype) @ some
    return (rows @ directions.T).astype(float), directions


@dataclass(frozen=True)
class Summary:
    """All that is used of some experiments. Each counts by its number of people."""

    #: (r, r) the weighted sum of the noise rows' products.
    noise: Array
    #: (m, r) the contrasts; the mean activation of the runs that each comes from; and (m,) their weights.
    contrasts: Array
    activations: Array
    weights: Array

    @classmethod
    def joined(cls, parts: Sequence[Summary], r: int) -> Summary:
        parts = [cls(np.zeros((r, r)), np.empty((0, r)), np.empty((0, r)), np.empty(0)), *parts]
        noise, *rest = zip(*(vars(part).values() for part in parts))
        return cls(np.sum(noise, axis=0), *map(np.concatenate, rest))

    def turned(self, turn: Array) -> Summary:
        """In other coordinates, in which a row x is x @ turn."""
        return Summary(
            turn.T @ self.noise @ turn, self.contrasts @ turn, self.activations @ turn, self.weights
        )


@dataclass(frozen=True)
class LibraryMaps:
    """Each map of a library, so that people can be left out of it."""

    #: (n, r), scaled within each experiment, and not centred.
    coordinates: Array
    #: (n,) codes. A condition is −1 where it is unknown.
    experiments: Array
    people: Array
    runs: Array
    conditions: Array

    def __getitem__(self, which: Array) -> LibraryMaps:
        return LibraryMaps(*(column[which] for column in vars(self).values()))

    def summary(self) -> Summary:
        parts = [self[self.experiments == own]._of_one() for own in np.unique(self.experiments)]
        return Summary.joined(parts, self.coordinates.shape[1])

    def _of_one(self) -> Summary:
        maps, n_people = self.coordinates, len(np.unique(self.people))
        runs, conditions = Groups(group_codes(self.people, self.runs)), Groups(self.conditions + 1)
        residuals = unit_rows(maps - conditions.filled(maps))
        noise = np.zeros((maps.shape[1],) * 2)
        for rows in (residuals, residuals - runs.filled(residuals)):
            if (size := np.sum(rows**2)) > 1e-6:
                noise += rows.T @ rows / size
        # Where a run has one condition, as a patient's has, it is set against the whole experiment.
        is_mixed = runs.filled(np.abs(self.conditions - runs.filled(self.conditions))) > 1e-3
        beside = np.where(is_mixed[:, None], runs.filled(maps), maps.mean(axis=0))
        named = np.unique(self.conditions) >= 0
        named &= (named.sum() > 1) & (conditions.sizes > 1)
        return Summary(
            n_people * noise / (np.trace(noise) or 1),
            unit_rows(conditions.means(maps - beside)[named]),
            unit_rows(conditions.means(beside)[named]),
            np.full(named.sum(), n_people / max(named.sum(), 1)),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Library:
    """What was learned from other experiments. Learn it once, and give it to any number of fits."""

    #: (r, V) orthonormal.
    directions: Array
    summary: Summary
    #: Counts, the features' names, and for the command the grid and digests of the people and maps.
    about: dict[str, Any]
    #: None once the library has been saved.
    maps: LibraryMaps | None = None

    @classmethod
    def learn(
        cls,
        X: ArrayLike,
        conditions: ArrayLike | None = None,
        *,
        subjects: ArrayLike | None = None,
        experiments: ArrayLike | None = None,
        runs: ArrayLike | None = None,
    ) -> Self:
        """From maps X (n, voxels or features), with each experiment in any units, and not centred.

        The other arguments are (n,) names. A condition may be None. By default each map is a person's.
        """
        maps = check_array(X, dtype=np.float32, copy=True)
        check_consistent_length(maps, conditions, subjects, experiments, runs)
        maps[maps == 0] = TRUE_ZERO
        same, names = np.zeros(len(maps)), [str(name) for name in getattr(X, "columns", [])]
        return cls.of(
            maps,
            codes_of(same if experiments is None else experiments),
            codes_of(np.arange(len(maps)) if subjects is None else subjects),
            codes_of(same if runs is None else runs),
            pd.factorize(np.asarray(same if conditions is None else conditions))[0],
            keeps_units=maps.shape[1] <= MOST_DIRECTIONS,
            about={"features": names},
        )

    @classmethod
    def of(
        cls,
        maps: Array,
        experiments: Array,
        people: Array,
        runs: Array,
        conditions: Array,
        keeps_units: bool,
        about: dict[str, Any],
    ) -> Self:
        """From float32 maps, which are changed, with zero for no data. keeps_units: they are features."""
        means = []
        for rows in one_hot(experiments).T > 0:
            mean, factor = standardize(own := maps[rows], np.ones(len(own), np.float32))
            units = relative_units(deviations_of(factor)) if keeps_units else 1
            maps[rows] = own * units
            means.append(mean * factor * units)
        if not maps.any():
            raise DataError(
                "Nothing can be learned from this library: no experiment has two different maps."
            )
        coordinates, directions = orthonormal(maps, MOST_DIRECTIONS)
        coordinates += (np.array(means) @ directions.T)[group_codes(experiments)]
        counts = {"experiments": len(means), "people": len(set(people)), "maps": len(maps)}
        own = LibraryMaps(coordinates, experiments, people, runs, conditions)
        return cls(directions, own.summary(), about | {"counts": counts}, own)

    def save(self, path: str | Path, *, with_maps: bool = False) -> Path:
        """As an .npz file, under any name. It holds no pickle, and by default no map of anybody."""
        content = {"library_format": FORMAT, "directions": self.directions, "about": self.about}
        content |= {
            "summary": vars(self.summary),
            "maps": vars(self.maps) if self.maps and with_maps else None,
        }
        save_archive(content, buffer := io.BytesIO())
        return write_bytes(Path(path), buffer.getvalue())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        require(path)
        try:
            own = load_archive(path)
            if (version := own["library_format"]) == FORMAT:
                maps = own["maps"] and LibraryMaps(**own["maps"])
                return cls(own["directions"], Summary(**own["summary"]), own["about"], maps)
        except Exception as error:
            raise DataError(f"{path} is not a saved library, or is damaged ({error}).") from None
        raise DataError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade.")

    def on_features(self, names: Sequence[str], where: object = "The library") -> Array:
        """The directions (r, names), with zero for a feature that the library lacks."""
        theirs = self.about["features"]
        # An atlas without names numbers its regions, and a table may call region 7 f_007.
        by_number = all(map(str.isdecimal, names))
        keys = (re.sub(r"^\D*", "", name) if by_number else name for name in theirs)
        numbers = {tight(key): n for n, key in enumerate(keys)} | {
            name: n for n, name in enumerate(theirs)
        }
        found = np.array([numbers.get(name, numbers.get(tight(name), -1)) for name in names])
        if np.mean(found >= 0) < 0.5:
            raise DataError(
                f"{where} has only {np.sum(found >= 0)} of the target's {len(names)} features. It lacks "
                f"{listing(np.array(names)[found < 0], 3)}, and has {listing(theirs, 3)}."
            )
        return self.directions[:, found] * (found >= 0)

    def __deepcopy__(self, memo: Any) -> Self:
        """It never changes, so scikit-learn's clones can share it."""
        return self


def deviations_of(factors: Array) -> Array:
    """From the factors that standardised some features. A constant one has a factor of zero."""
    return np.divide(1, factors, out=np.zeros_like(factors), where=factors > 0)
