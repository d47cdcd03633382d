"""Apply a shared model: an image in the maps' units, and a sidecar with the intercept."""

import logging
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array

from sidernipype.datasets.choosing import NATIVE_SPACES
from sidernipype.datasets.features import feature_query
from sidernipype.datasets.listed import read_maps_table
from sidernipype.datasets.maps import MapFile, MapTable
from sidernipype.datasets.tables import TABLE_SUFFIXES
from sidernipype.datasets.tidying import tidy
from sidernipype.images.reading import by_file, read_data, read_map
from sidernipype.images.resampling import sampler
from sidernipype.utils.errors import DataError, UsageError, UserError, listing, raise_together
from sidernipype.utils.files import as_paths, flatten, read_json, sidecar_of
from sidernipype.utils.names import space_in

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1
#: The share of a model's squared weights that a map may miss, where the mean image was not shared.
_SMALL_GAP = 0.05


def apply_model(
    model: Any, maps: Any, subjects: Any = None, *, center: bool = False
) -> pd.DataFrame:
    """Predict new maps, on any grid of the model's space, in the units it was trained on.

    model: a `stat-model` image or its sidecar. With more than two conditions, any or all of the set.
    maps: an image, a list of them, or a table with the columns path and subject. The two
        GIFTI files of a map are paired by their names. A model of features takes a table of them.
    subjects: each map's subject, or one for all. Each person's decisions are then centred, which
        assumes that they have the usual mix of conditions. A single map is never centred.
    center: centre without `subjects`. A table names them, and other maps are one person's.
    Returns a row for each map: `path`, `predicted`, `decision`, and for a table `subject`.
    """
    sidecars = _sidecars(as_paths(model, "model"))
    parts, folder = [read_json(path) for path in sidecars], sidecars[0].parent
    images = [read_map(_image_of(path, part["Images"])) for path, part in zip(sidecars, parts)]
    features = feature_query(getattr(images[0][0], "names", ()))
    listed, is_table = _new_maps(as_paths(maps, "maps"), subjects, features)
    center, first = center or subjects is not None, parts[0]
    if center and first["MeanDecision"] is None:
        raise UsageError(
            f"{sidecars[0]} predicts one label per person, which centring would erase. Do not centre."
        )
    _check_spaces(listed.files, first["Space"])
    mean_file = (
        MapFile(*(str(folder / name) for name in first["MeanImages"]))
        if first.get("MeanImages")
        else None
    )
    decisions = _products(images, listed.files, mean_file) + [part["Intercept"] for part in parts]
    if center:
        by_person = pd.DataFrame(decisions).groupby([listed.people, listed.experiment])
        shift = by_person.transform("mean") - [part["MeanDecision"] for part in parts]
        decisions -= shift.to_numpy() * (by_person[0].transform("size").to_numpy()[:, None] > 1)
    if len(parts) > 1:
        predicted = np.array([part["Positive"] for part in parts])[decisions.argmax(axis=1)]
    elif first["Negative"] is None:
        predicted = decisions[:, 0]
    else:
        predicted = np.where(decisions[:, 0] > 0, first["Positive"], first["Negative"])
    table = pd.DataFrame(
        {name: list(listed.frame[name]) for name in ["path", "subject"][: 1 + is_table]}
    )
    if "map" in listed.extra:
        table["map"] = list(listed.extra["map"])
    return table.assign(predicted=predicted, decision=decisions.max(axis=1))


def _sidecars(paths: list[Path]) -> list[Path]:
    """The sidecars of the one model that these files belong to."""
    sets = set()
    for path in paths:
        own = sidecar_of(path.with_name(re.sub("_hemi-[LR]", "", path.name)))
        if "Intercept" not in (description := read_json(own)):
            raise DataError(f"{path} is not a model. Give the image whose name has stat-model.")
        if (version := description.get("FormatVersion")) != FORMAT_VERSION:
            raise DataError(
                f"{own} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade."
            )
        sets.add(
            tuple(map(own.with_name, description["Set"])) if description["Set"][1:] else (own,)
        )
    if len(sets) > 1:
        raise UsageError(f"model takes the files of one model, and was given those of {len(sets)}.")
    return list(sets.pop())


def _new_maps(paths: list[Path], subjects: Any, features: str) -> tuple[MapTable, bool]:
    """The maps, and whether a table listed them."""
    if is_table := len(paths) == 1 and paths[0].suffix.lower() in TABLE_SUFFIXES:
        maps = read_maps_table(paths[0], features)
    elif features:
        raise UsageError("This model was trained on features. Give one table that has them.")
    else:
        maps = MapTable.of({"path": list(map(str, paths)), "subject": ""})
    if subjects is not None:
        names = [subjects] * len(maps) if np.isscalar(subjects) else flatten(subjects)
        if len(names) != len(maps):
            raise UsageError(
                f"There are {len(names)} subjects for {len(maps)} maps. Give one for each."
            )
        maps = maps.assign(subject=list(map(str, names)))
    maps = maps if is_table else tidy(maps)
    raise_together(
        [DataError(f"{m.path} {m.problem}.") for m in maps.frame.itertuples() if m.problem]
    )
    return maps, is_table


def _check_spaces(files: list[MapFile], spaces: list[str]) -> None:
    theirs = {space_in(Path(file.path).name) for file in files} - {"", *spaces}
    if native := theirs & NATIVE_SPACES:
        raise DataError(
            f"The maps are in {listing(native)} space. Bring them to the model's template."
        )
    if theirs and spaces:
        logger.warning(
            "The maps are in %s, and the model is in %s.", listing(theirs), listing(spaces)
        )


def _image_of(sidecar: Path, names: list[str]) -> MapFile:
    """A single image is found by its sidecar's name, so that the two can be renamed."""
    if len(names) > 1 or "_hemi-" in names[0]:
        return MapFile(*(str(sidecar.with_name(name)) for name in names))
    return MapFile(str(sidecar.with_name(f"{sidecar.stem}.{names[0].split('.', 1)[1]}")))


def _products(images: list, files: list[MapFile], mean_file: MapFile | None) -> np.ndarray:
    """mean_file: what stands in where a map has no data. Without it, the model takes a gap as 0."""
    grid, weights = images[0][0], np.stack([values for _, values in images], axis=1).astype(float)
    index = np.flatnonzero(weights.any(axis=1))
    weights, sampler_for = weights[index], cache(lambda own: sampler(own, grid, index, file.path))
    products, problems = dict[MapFile, Array](), list[UserError]()
    mean = read_map(mean_file)[1][index] if mean_file and Path(mean_file.path).exists() else 0
    power = (weights**2).sum(axis=1)

    def product(file: MapFile, sampled: Array) -> Array:
        if np.count_nonzero(sampled) < len(index) / 2:
            raise DataError(
                f"{file.name} has no data in most of the model's voxels. "
                "Check its space, and that it is not thresholded."
            )
        if mean_file and np.isscalar(mean) and power @ (sampled == 0) > _SMALL_GAP * power.sum():
            raise DataError(
                f"{file.name} has no data in part of the model, and {mean_file.path}, which "
                "would fill it, is missing. Put that image beside the model."
            )
        return np.where(sampled == 0, mean, sampled) @ weights

    for group in by_file(files):
        try:
            for file, own, values in read_data(group):
                products[file] = product(file, sampler_for(own)(values))
        except UserError as problem:
            problems.append(problem)
    raise_together(problems)
    return np.array([products[file] for file in files])
