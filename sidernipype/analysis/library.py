"""Learning a library from its maps, and matching it to the maps of an analysis."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array

from sidernipype.config.options import Inputs, Options
from sidernipype.datasets.catalogue import find_library
from sidernipype.datasets.features import read_features
from sidernipype.datasets.library import identities, is_saved
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.selection import check_problems
from sidernipype.images.background import TRUE_ZERO
from sidernipype.images.grids import Features
from sidernipype.images.mask import Mask
from sidernipype.images.masking import common_grid, find_mask, refuse_thresholded, write_rows
from sidernipype.images.reducing import Reducer
from sidernipype.images.resampling import sampler
from sidernipype.images.store import Store, read_maps
from sidernipype.learning.arrays import codes_of
from sidernipype.learning.library import MOST_DIRECTIONS, Library
from sidernipype.learning.prior import OURS, STRANGER
from sidernipype.utils.errors import (
    DataError,
    OutputError,
    UsageError,
    UserError,
    listing,
    raise_together,
)
from sidernipype.utils.names import loose, tight


def learn_library(maps: MapTable, options: Options, folder: Path, n_threads: int = 1) -> Library:
    """folder: for scratch files."""
    raise_together([*check_problems(maps)])
    store = read_maps(maps.files, folder, n_threads)
    records = pd.Series([store.records[file] for file in maps.files], maps.frame.index)
    maps = maps[
        records.map(lambda own: own.n_values > 0)
        & ~records.map(lambda own: own.digest).duplicated()
    ]
    if not len(maps):
        raise DataError("Every map of the library is empty. Check its first-level models.")
    images, experiments = maps[maps.features == ""], maps.dataset + "/" + maps.experiment
    if 0 < len(images) < len(maps) and not options.reduce:
        raise UsageError("The library has both images and features. Give --reduce.")
    tables, about = [], dict[str, Any](spaces=sorted(set(maps.space) - {""}))
    if len(images):
        mask, values = _image_rows(
            images, experiments[images.frame.index], store, folder, n_threads
        )
        if options.reduce:
            tables.append(
                _reduced(values, experiments[images.frame.index], Reducer.of(options.reduce, mask))
            )
        else:
            about["mask"] = {path.name: np.fromfile(path, np.uint8) for path in mask.write(folder)}
    for (path, query), rows in maps.frame[maps.features != ""].groupby(["path", "features"]):
        table = read_features(path, query)
        own = table.values[table.rows.index.get_indexer(rows["row"].astype(int))]
        tables.append(pd.DataFrame(np.where(own == 0, TRUE_ZERO, own), rows.index, table.names))
    if tables:
        joined = _joined(tables).loc[maps.frame.index]
        values, about["features"] = joined.fillna(0).to_numpy(np.float32, copy=True), list(joined)
    about |= identities(maps, options) | {"digests": list(map(store.digest, maps.files))}
    conditions = np.where(maps.label == "", -1, codes_of(maps.label))
    design = codes_of(experiments), codes_of(maps.people), codes_of(maps.session + "/" + maps.run)
    return Library.of(values, *design, conditions, bool(tables), about)


def _image_rows(
    maps: MapTable, experiments: pd.Series, store: Store, folder: Path, n_threads: int
) -> tuple[Mask, Array]:
    """On the commonest grid, the voxels that most maps of any one experiment have."""
    grid = Counter(store.records[file].grid for file in maps.files).most_common(1)[0][0]
    index = np.empty(0, int)
    for name in sorted(set(experiments)):
        refuse_thresholded(store, (own := maps[experiments == name]).files)
        common_grid(store, own)
        index = np.union1d(
            index, find_mask(store, own.files, grid, None, np.zeros(len(own), int))[0]
        )
    write_rows(store, maps.files, grid, index, folder / "maps.npy", n_threads)
    return Mask(grid, index), np.load(folder / "maps.npy")


def _reduced(values: Array, experiments: pd.Series, reducer: Reducer) -> pd.DataFrame:
    features = np.empty((len(values), len(reducer.names)), np.float32)
    for rows in experiments.groupby(experiments).indices.values():
        features[rows] = reducer.reduced(values[rows], np.ones(len(rows), bool))
    return pd.DataFrame(features, experiments.index, reducer.names)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One table, whose features are spelled as in the first that has them."""
    spelled: dict[str, str] = {}
    for number, table in enumerate(tables):
        names = [spelled.setdefault(tight(name), name) for name in table]
        tables[number] = table.set_axis(names, axis=1) if len(set(names)) == len(names) else table
    return pd.concat(tables)


def libraries_of(
    options: Options, learned: Path | None, features: list[str], folder: Path
) -> dict[str, Library]:
    """By what to call each in a message: the saved ones, and that of the other paths.

    learned: the file that holds the latter. Without it, it is learned now.
    """
    found = {
        f"The library {path}": Library.load(path) for path in options.library if is_saved(path)
    }
    if learned:
        found["The library"] = Library.load(learned)
    elif len(maps := find_library(options, Inputs(features=features))):
        found["The library"] = learn_library(maps, options, folder)
    return found


def directions_on(library: Library, mask: Mask, name: str) -> Array:
    """(r, V) the library's directions at the target's voxels or features."""
    has_images = "mask" in library.about
    if isinstance(mask.grid, Features) == has_images:
        remedy = (
            "Learn it again with the same --reduce"
            if has_images
            else "Give --reduce with the atlas that made them"
        )
        kinds = ["features", "images"]
        raise DataError(
            f"{name} is of {kinds[has_images]}, and the target is of {kinds[not has_images]}. {remedy}."
        )
    if isinstance(mask.grid, Features):
        return library.on_features([mask.grid.names[n] for n in mask.index], name)
    with tempfile.TemporaryDirectory() as folder:
        for file, content in library.about["mask"].items():
            content.tofile(Path(folder, Path(file).name))
        own = Mask.read(Path(folder))
    numbers = np.zeros(own.grid.size, np.int32)
    numbers[own.index] = np.arange(len(own.index)) + 1
    nearest = sampler(own.grid, mask.grid, mask.index, name, nearest=True)(numbers)
    if np.mean(nearest > 0) < 0.5:
        raise DataError(
            f"{name} has data in only {np.mean(nearest > 0):.0%} of the target's voxels. Check its space, "
            "or keep to what it covers with --mask."
        )
    return library.directions[:, nearest - 1] * (nearest > 0)


def check_space(library: Library, maps: MapTable, mixable: Sequence[str], name: str) -> None:
    """mixable: the templates that the user has allowed to be mixed."""
    theirs, ours = (
        set(map(loose, own)) - {""} for own in (library.about.get("spaces", []), set(maps.space))
    )
    if (
        "mask" in library.about
        and theirs
        and ours
        and not theirs <= ours | set(map(loose, mixable))
    ):
        raise DataError(
            f"{name} is in {listing(library.about['spaces'])}, and the target is in "
            f"{listing(filter(None, maps.space))}. To mix them, name both in --space."
        )


def owners_in(
    library: Library, maps: MapTable, store: Store, options: Options, name: str
) -> Array | None:
    """For each map of the library, the row of a map of its person or a relative, as `make_frame` takes them."""
    if not (theirs := library.about.get("people")):
        return None
    ours, digests = (
        identities(maps, options) | {"digests": list(map(store.digest, maps.files))},
        library.about["digests"],
    )
    owners = np.full(len(theirs), STRANGER)
    for kind in ("families", "people", "digests"):
        rows = {key: row for row, key in reversed(list(enumerate(ours[kind]))) if key}
        # A single map in common shows that all of a person's maps are theirs.
        linked = {
            person: rows[key] for person, key in zip(theirs, library.about[kind]) if key in rows
        }
        owners = np.array([linked.get(person, owner) for person, owner in zip(theirs, owners)])
    if (owners >= 0).any() and (library.maps is None or (_is_cut(library))):
        remedy = (
            "Give the library's tables or datasets in its place"
            if library.maps is None
            else f"Give at most {MOST_DIRECTIONS:,} of their maps"
        )
        raise DataError(
            f"{name} was learned from the maps of {listing(maps.subject.iloc[np.unique(owners[owners >= 0])], 5)}, "
            f"who are in this analysis and could not be left out of it. {remedy}, or leave out their dataset."
        )
    return np.where(np.isin(digests, list(filter(None, ours["digests"]))), OURS, owners)


def _is_cut(library: Library) -> bool:
    """Whether only its strongest directions were kept, which each of its people then helped to choose."""
    return (
        library.directions.shape[1] > MOST_DIRECTIONS
        and library.about["counts"]["maps"] > MOST_DIRECTIONS
    )


def check_destination(path: Path) -> None:
    """Only an earlier library may be replaced."""
    try:
        if os.path.lexists(path):
            Library.load(path)
    except UserError:
        raise OutputError(
            f"--save-library {path} exists, and is no saved library. Name another file."
        ) from None
