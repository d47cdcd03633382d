"""A shared model: an image in the maps' units, and a sidecar with the intercept. Or plain weights."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array

from sidernipype.datasets.hemispheres import right_of
from sidernipype.datasets.maps import MapFile, MapTable
from sidernipype.images.grids import Features, Grid
from sidernipype.images.reading import by_file, read_data, read_map
from sidernipype.images.region_names import stem_of
from sidernipype.images.resampling import sampler
from sidernipype.utils.errors import DataError, UsageError, UserError, raise_together
from sidernipype.utils.files import read_json, require, sidecar_of
from sidernipype.utils.names import space_in
from sidernipype.utils.progress import tracked

FORMAT_VERSION = 1
#: The share of a model's squared weights that a map may miss, where the mean image was not shared.
_SMALL_GAP = 0.05


#: Published weights often reach well beyond the brain, so maps need cover only this share of them.
_LEAST_OF_PLAIN = 0.3


class Applied(NamedTuple):
    #: (n, c) with the intercept, if there is one.
    decisions: Array
    #: (n, 2) the share of the model's voxels, and of its squared weights, where each map has data.
    coverage: Array


@dataclass(frozen=True)
class Model:
    path: Path
    #: The sidecar of each of its images. Plain weights have none.
    parts: list[dict[str, Any]]
    images: list[MapFile]

    @classmethod
    def load_all(cls, paths: list[Path]) -> list[Self]:
        """The distinct models that these images or sidecars belong to."""
        found = {}
        for path in paths:
            if sidecars := _sidecars(path):
                parts = [read_json(own) for own in sidecars]
                images = [_image_of(own, part["Images"]) for own, part in zip(sidecars, parts)]
                found[sidecars[0]] = cls(sidecars[0], parts, images)
            elif not any(str(path) == own.images[0].right for own in found.values()):
                right = right_of(require(path))
                found[path] = cls(
                    path, [], [MapFile(str(path), str(right) if right and right.exists() else "")]
                )
        return list(found.values())

    def get(self, key: str) -> Any:
        """An entry of the sidecar, or None."""
        return self.parts[0].get(key) if self.parts else None

    @property
    def name(self) -> str:
        return self.get("Method") or stem_of(self.path)

    @property
    def conditions(self) -> list[str]:
        """Those that the images favour, and of two the other. None for a number, or for plain weights."""
        favoured = [part["Positive"] for part in self.parts]
        return (
            favoured
            if len(favoured) > 1
            else [*favoured, own]
            if (own := self.get("Negative"))
            else []
        )

    @property
    def spaces(self) -> list[str]:
        return self.get("Space") or list(filter(None, [space_in(self.path.name)]))

    @cached_property
    def _values(self) -> tuple[Grid, Array, Array]:
        """The grid, the voxels that have weight, and their weights (V, c)."""
        grids, values = zip(*map(read_map, self.images))
        if not len(index := np.flatnonzero(np.any(values, axis=0))):
            raise DataError(f"{self.images[0].path} has no weights: it is all zero or NaN.")
        return grids[0], index, np.array(values)[:, index].T.astype(float)

    @property
    def grid(self) -> Grid:
        return self._values[0]

    @property
    def features(self) -> list[str]:
        return list(self.grid.names) if isinstance(self.grid, Features) else []

    def check_centering(self) -> None:
        if self.parts and self.get("MeanDecision") is None:
            raise UsageError(
                f"{self.path} predicts one label per person, which centring would erase. Do not centre."
            )

    def centered(self, decisions: Array, maps: MapTable) -> Array:
        """Move each person's mean decision to the training people's. A single map stays as it is."""
        by_person = pd.DataFrame(decisions, maps.frame.index).groupby(
            [maps.people, maps.experiment]
        )
        shift = by_person.transform("mean") - [part["MeanDecision"] for part in self.parts]
        return decisions - shift.to_numpy() * (
            by_person[0].transform("size").to_numpy()[:, None] > 1
        )

    def apply(self, files: list[MapFile]) -> Applied:
        """Where a map has no data, the model's mean image stands in. For plain weights, these maps' mean does."""
        (grid, index, weights), mean = self._values, self._mean()
        sampler_for = cache(lambda own: sampler(own, grid, index, file.path))
        # Most maps have the same gaps, so what follows from those is computed once for each set of them.
        products, gaps, coverage, problems = {}, {}, {}, list[UserError]()
        sums = np.zeros(len(index))
        for group in tracked(by_file(files)):
            try:
                for file, own, values in read_data(group):
                    sampled = sampler_for(own)(values).astype(float)
                    gaps[file] = key = np.packbits(sampled == 0).tobytes()
                    if key not in coverage:
                        coverage[key] = self._coverage(file, sampled != 0, mean is not None)
                    products[file] = sampled @ weights
                    sums += sampled
            except UserError as problem:
                problems.append(problem)
        raise_together(problems)

        def unpacked(key: bytes) -> Array:
            return np.unpackbits(np.frombuffer(key, np.uint8), count=len(index))

        if mean is None:
            counts = sum(n * (1.0 - unpacked(key)) for key, n in Counter(gaps.values()).items())
            mean = sums / np.maximum(counts, 1) * (not self.parts)
        fillings = {key: (unpacked(key) * mean) @ weights for key in coverage}
        decisions = np.array([products[own] + fillings[gaps[own]] for own in files])
        intercept = [part["Intercept"] for part in self.parts] or 0
        return Applied(decisions + intercept, np.array([coverage[gaps[own]] for own in files]))

    def _mean(self) -> Array | None:
        paths = [self.path.with_name(name) for name in self.get("MeanImages") or []]
        is_there = paths and paths[0].exists()
        return read_map(MapFile(*map(str, paths)))[1][self._values[1]] if is_there else None

    @cached_property
    def _power(self) -> Array:
        return (squares := (self._values[2] ** 2).sum(axis=1)) / squares.sum()

    def _coverage(self, file: MapFile, known: Array, has_mean: bool) -> tuple[float, float]:
        voxels, power = known.mean(), self._power @ known
        if max(voxels, power) < (0.5 if self.parts else _LEAST_OF_PLAIN):
            raise DataError(
                f"{file.name} has no data in most of the model's voxels: it covers {voxels:.0%} of "
                f"{self.images[0].path}. Check that both are in one space, and that the map is not thresholded."
            )
        if self.get("MeanImages") and not has_mean and power < 1 - _SMALL_GAP:
            mean = self.path.with_name(self.get("MeanImages")[0])
            raise DataError(
                f"{file.name} has no data in part of the model, and {mean}, which "
                "would fill it, is missing. Put that image beside the model."
            )
        return voxels, power


def _sidecars(path: Path) -> list[Path]:
    """Those of the model that a file belongs to. There are none unless it is one of ours."""
    own = sidecar_of(path.with_name(re.sub("_hemi-[LR]", "", path.name)))
    description = read_json(own) if own.exists() or "_stat-model_" in path.name else {}
    if (
        not str(description.get("GeneratedBy")).startswith("sidernipype")
        and "Set" not in description
    ):
        return []
    if "Intercept" not in description:
        raise DataError(f"{path} is not a model. Give the image whose name has stat-model.")
    if (version := description.get("FormatVersion")) != FORMAT_VERSION:
        raise DataError(
            f"{own} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade."
        )
    return list(map(own.with_name, description["Set"])) if description["Set"][1:] else [own]


def _image_of(sidecar: Path, names: list[str]) -> MapFile:
    """A single image is found by its sidecar's name, so that the two can be renamed."""
    if len(names) > 1 or "_hemi-" in names[0]:
        return MapFile(*(str(sidecar.with_name(name)) for name in names))
    return MapFile(str(sidecar.with_name(f"{sidecar.stem}.{names[0].split('.', 1)[1]}")))
