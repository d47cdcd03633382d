"""Apply a shared model: an image in the maps' units, and a sidecar with the intercept."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from sidernipype.datasets.choosing import NATIVE_SPACES
from sidernipype.datasets.maps import MapFile
from sidernipype.images.reading import read_map
from sidernipype.images.resampling import sampler
from sidernipype.utils.errors import DataError, UsageError, UserError, listing, raise_together
from sidernipype.utils.files import read_json, sidecar_of
from sidernipype.utils.names import space_in, subject_key

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1
#: The share of a model's squared weights that a map may miss, where the mean image was not shared.
_SMALL_GAP = 0.05


def apply_model(
    model: str | Path,
    maps: Sequence[str | Path | MapFile],
    subjects: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Predict new maps, on any grid of the model's space, in the units it was trained on.

    model: a `stat-model` image or its sidecar; with more than two conditions, any one of the set.
    subjects: if given, each person's decisions are centred, which assumes that they have the usual
        mix of conditions. A person with one map is never centred.
    Returns a row for each map: `path`, `predicted`, `decision`.
    """
    folder = Path(model).parent
    own = sidecar_of(folder / Path(model).name.replace("_hemi-L", "").replace("_hemi-R", ""))
    description = read_json(own)
    if "Intercept" not in description:
        raise DataError(f"{model} is not a model. Give the image whose name has stat-model.")
    if (version := description.get("FormatVersion")) != FORMAT_VERSION:
        raise DataError(
            f"{own} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade."
        )
    if subjects is not None and len(subjects) != len(maps):
        raise UsageError(
            f"There are {len(subjects)} subjects for {len(maps)} maps. Give one for each."
        )
    if subjects is not None and description["MeanDecision"] is None:
        raise UsageError(
            f"{model} predicts one label per person, which centring would erase. Do not centre."
        )
    sidecars = [folder / name for name in description["Set"]] if description["Set"][1:] else [own]
    parts = [read_json(path) for path in sidecars]
    images = [read_map(_image_of(path, part["Images"])) for path, part in zip(sidecars, parts)]
    files = [file if isinstance(file, MapFile) else MapFile(str(file)) for file in maps]
    _check_spaces(files, description["Space"])
    mean_file = MapFile(*(str(folder / name) for name in description.get("MeanImages") or [""]))
    decisions = _products(images, files, mean_file if description.get("MeanImages") else None)
    decisions += [part["Intercept"] for part in parts]
    if subjects is not None:
        by_person = pd.DataFrame(decisions).groupby([subject_key(str(s)) for s in subjects])
        shift = by_person.transform("mean") - [part["MeanDecision"] for part in parts]
        decisions -= shift.to_numpy() * (by_person[0].transform("size").to_numpy()[:, None] > 1)
    if description["Negative"] is None and len(parts) == 1:
        predicted = decisions[:, 0]
    elif len(parts) == 1:
        predicted = np.where(decisions[:, 0] > 0, description["Positive"], description["Negative"])
    else:
        predicted = np.array([part["Positive"] for part in parts])[decisions.argmax(axis=1)]
    paths = [file.path for file in files]
    return pd.DataFrame({"path": paths, "predicted": predicted, "decision": decisions.max(axis=1)})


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
    products, problems = np.zeros((len(files), len(images))), list[UserError]()
    mean = read_map(mean_file)[1][index] if mean_file and Path(mean_file.path).exists() else 0
    power = (weights**2).sum(axis=1)
    for row, file in zip(products, files):
        try:
            own, values = read_map(file)
            sampled = sampler_for(own)(values)
            if np.count_nonzero(sampled) < len(index) / 2:
                raise DataError(
                    f"{file.path} has no data in most of the model's voxels. Check its space."
                )
            if (
                mean_file
                and np.isscalar(mean)
                and power @ (sampled == 0) > _SMALL_GAP * power.sum()
            ):
                raise DataError(
                    f"{file.path} has no data in part of the model, and {mean_file.path}, which "
                    "would fill it, is missing. Put that image beside the model."
                )
            row[:] = np.where(sampled == 0, mean, sampled) @ weights
        except UserError as problem:
            problems.append(problem)
    raise_together(problems)
    return products
