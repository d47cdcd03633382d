"""Predict new maps with a shared model."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sidernipype.datasets.choosing import NATIVE_SPACES
from sidernipype.datasets.features import feature_query
from sidernipype.datasets.listed import read_maps_table
from sidernipype.datasets.maps import MapFile, MapTable
from sidernipype.datasets.tables import TABLE_SUFFIXES
from sidernipype.datasets.tidying import tidy
from sidernipype.images.model import Model
from sidernipype.utils.errors import DataError, UsageError, listing, raise_together
from sidernipype.utils.files import as_paths, flatten, sidecar_of
from sidernipype.utils.names import space_in

logger = logging.getLogger(__name__)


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
    if len(models := Model.load_all(as_paths(model, "model"))) > 1:
        raise UsageError(
            f"model takes the files of one model, and was given those of {len(models)}."
        )
    if not (own := models[0]).parts:
        raise DataError(
            f"{own.path} is not a model, or its sidecar {sidecar_of(own.path)} does not exist. Give the "
            "image whose name has stat-model. To score plain weights on labelled maps, add --output-dir."
        )
    listed, is_table = _new_maps(as_paths(maps, "maps"), subjects, feature_query(own.features))
    if center := center or subjects is not None:
        own.check_centering()
    _check_spaces(listed.files, own.spaces)
    decisions = own.apply(listed.files).decisions
    decisions = own.centered(decisions, listed) if center else decisions

    if len(own.parts) > 1:
        predicted = np.array(own.conditions)[decisions.argmax(axis=1)]
    else:
        predicted = (
            np.where(decisions[:, 0] > 0, *own.conditions) if own.conditions else decisions[:, 0]
        )
    table = pd.DataFrame(
        {name: list(listed.frame[name]) for name in ["path", "subject"][: 1 + is_table]}
    )
    if "map" in listed.extra:
        table["map"] = list(listed.extra["map"])
    return table.assign(predicted=predicted, decision=decisions.max(axis=1))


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
