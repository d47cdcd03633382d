"""The first pass over the voxels: from the maps that were read to their matrix and Gram matrix."""

import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from sidernipype.analysis.library import check_space, directions_on, libraries_of, owners_in
from sidernipype.analysis.models import without_trained
from sidernipype.config.options import Options
from sidernipype.config.presets import PRESETS
from sidernipype.datasets.covariates import site_table
from sidernipype.datasets.holdouts import without_undecodable
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.images.grids import Features
from sidernipype.images.mask import Mask
from sidernipype.images.masking import mask_maps, without_empty
from sidernipype.images.matrix import Block, Matrix
from sidernipype.images.reducing import Reducer
from sidernipype.images.store import Store, read_maps
from sidernipype.learning.arrays import Array, codes_of
from sidernipype.learning.design import Design
from sidernipype.learning.encoding import encode
from sidernipype.learning.kernels import block_product
from sidernipype.learning.library import (
    Library,
    LibraryMaps,
    Summary,
    deviations_of,
    relative_units,
)
from sidernipype.learning.likeness import alike_groups
from sidernipype.learning.prior import OURS, Frame, Prior, make_frame
from sidernipype.utils.archive import load_archive, save_archive
from sidernipype.utils.errors import DataError
from sidernipype.utils.progress import stage


def prepare_matrix(
    selection: Selection,
    store: Store | None,
    options: Options,
    folder: Path,
    n_threads: int,
    library: Path | None = None,
    spaces: Sequence[str] = (),
) -> Selection:
    """Write a `Matrix` to `folder`. Returns the selection with what the voxels showed of its maps.

    library: what was learned from the options' library, if that has been done.
    spaces: the templates that may be mixed.
    """
    preset = PRESETS[options.preset]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        store = store or read_maps(selection.used.files, Path(scratch, "maps"), n_threads)
        selection = without_trained(without_empty(selection, store), store, options)
        maps = without_undecodable(selection.maps, selection.conditions, options)
        selection = replace(selection, maps=maps)
        with stage(0, 0.3):
            selection, matrix = mask_maps(selection, store, folder, options.mask, preset, n_threads)
        matrix = _reduced(matrix, selection.used, options.reduce) if options.reduce else matrix
        query = selection.used.features.iloc[0]
        patterns = json.loads(query)[0] if query else []
        matched = []
        for name, own in libraries_of(options, library, patterns, Path(scratch)).items():
            check_space(own, selection.used, spaces, name)
            owners = owners_in(own, selection.used, store, options, name)
            matched.append((own, directions_on(own, matrix.mask, name), owners))
    matrix.library, matrix.digests = (
        _counts(matched),
        list(map(store.checksum, selection.used.files)),
    )
    theirs = {own for library, _, _ in matched for own in library.about.get("digests", [])}
    matrix.digests += sorted(theirs - set(matrix.digests))
    matrix.n_threads = n_threads
    _write_frame(matrix, matched)
    with stage(0.3, 1):
        products = _products(matrix, False)
    if preset.pools_experiments and selection.sources:
        products["gram_pooled"] = _products(matrix, True)["gram"]
    matrix.save(**products)
    return _mark_alike(selection, products["gram"])


def _reduced(matrix: Matrix, maps: MapTable, path: Path) -> Matrix:
    """Put features in place of the voxels. The mask and the target's mean map move to `voxels/`."""
    reducer, values = Reducer.of(path, matrix.mask), np.load(matrix.path, "r")
    features, labelled = (
        np.empty((len(maps), len(reducer.names)), np.float32),
        maps.labelled.to_numpy(),
    )
    (voxels := matrix.folder / "voxels").mkdir()
    for source, rows in maps.frame.groupby("source").indices.items():
        features[rows] = reducer.reduced(own := values[rows], labelled[rows])
        if not source:
            np.save(voxels / "mean.npy", reducer.mean_of(own, labelled[rows]))
    for image in list(matrix.folder.glob("mask*")):
        image.rename(voxels / image.name)
    matrix.path.unlink()
    np.save(matrix.path, features)
    Mask(Features(tuple(reducer.names)), np.arange(len(reducer.names))).write(matrix.folder)
    return replace(matrix)


def _counts(matched: list[tuple[Library, Array, Array | None]]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for library, _, owners in matched:
        if owners is None or not library.maps:
            counts.update(library.about["counts"])
            continue
        kept = library.maps[owners != OURS]
        if not len(kept.people):
            raise DataError(
                "The library has no maps but the analysis's own. Give other experiments."
            )
        counts.update(
            experiments=len(set(kept.experiments)),
            people=len(set(kept.people)),
            maps=len(kept.people),
            shared=len(set(library.maps.people[owners >= 0])),
        )
    return dict(counts)


def _write_frame(matrix: Matrix, libraries: list[tuple[Library, Array, Array | None]]) -> None:
    """The directions of `sider`'s prior, and what is known along them."""
    mean, units = np.zeros(matrix.n_voxels), None
    if libraries or isinstance(matrix.mask.grid, Features):
        blocks = (matrix.block(part, target_only=True) for part in matrix.parts())
        means, factors = map(np.concatenate, zip(*((block.mean, block.factor) for block in blocks)))
        mean = means * factors
        units = (
            relative_units(deviations_of(factors))
            if isinstance(matrix.mask.grid, Features)
            else None
        )
    directions, frame = make_frame(mean, units, libraries)
    np.save(matrix.folder / "directions.npy", directions)
    save_archive(asdict(frame), matrix.folder / "frame.npz")


def directions_of(matrix: Matrix) -> Array:
    return np.load(matrix.folder / "directions.npy", "r")


def prior_of(matrix: Matrix, design: Design) -> Prior:
    own = load_archive(matrix.folder / "frame.npz")
    fixed, shared = (
        own["fixed"] and Summary(**own["fixed"]),
        own["shared"] and LibraryMaps(**own["shared"]),
    )
    coordinates = matrix.saved("coordinates")
    coordinates = _products(matrix, False)["coordinates"] if coordinates is None else coordinates
    frame = Frame(**own | {"fixed": fixed, "shared": shared})
    return Prior(frame, coordinates, gram_matrix(matrix), design)


def gram_matrix(matrix: Matrix, pooled: bool = False) -> Array:
    """The products of the standardised maps with each other."""
    saved = matrix.saved("gram_pooled" if pooled else "gram")
    return _products(matrix, pooled)["gram"] if saved is None else saved


def _products(matrix: Matrix, pooled: bool) -> dict[str, Array]:
    """One pass over the voxels, for the Gram matrix and the maps' coordinates along the prior's directions."""
    directions = directions_of(matrix)

    def product(block: Block, part: range) -> tuple[Array, Array]:
        along = directions[:, part.start : part.stop].T
        return block_product(block.values, matrix.n_voxels), block.values @ along

    gram, coordinates = (
        np.zeros((len(matrix.paths), n)) for n in (len(matrix.paths), len(directions))
    )
    for square, along in matrix.each_block(product, pooled):
        gram += square
        coordinates += along
    return {"gram": gram, "coordinates": coordinates}


def _mark_alike(selection: Selection, gram: Array) -> Selection:
    """Give people whose maps are far more alike than any others' a common number, in `alike`."""
    maps = selection.used[selection.used.labelled]
    people = codes_of(maps.people)
    classes = codes_of(maps.source + "/" + (maps.label.astype(str) if selection.conditions else ""))
    fixed = encode(site_table(maps).assign(source=maps.source)).to_numpy()
    groups = pd.Series(alike_groups(gram[: len(maps), : len(maps)], people, classes, fixed))
    alike = groups.where(groups.isin(groups[groups != people]), -1).set_axis(maps.frame.index)
    alike = alike.reindex(selection.maps.frame.index, fill_value=-1)
    return replace(selection, maps=selection.maps.assign(alike=alike))
