"""The first pass over the voxels: from the maps that were read to their matrix and Gram matrix."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sidernipype.config.options import Options
from sidernipype.config.presets import PRESETS
from sidernipype.datasets.covariates import site_table
from sidernipype.datasets.selection import Selection
from sidernipype.images.masking import mask_maps
from sidernipype.images.matrix import Matrix
from sidernipype.images.store import Store, read_maps
from sidernipype.learning.arrays import Array, codes_of
from sidernipype.learning.encoding import encode
from sidernipype.learning.kernels import block_product, gram_of
from sidernipype.learning.likeness import alike_groups
from sidernipype.utils.threads import in_order


def prepare_matrix(
    selection: Selection, store: Store | None, options: Options, folder: Path, n_threads: int
) -> Selection:
    """Write a `Matrix` to `folder`. Returns the selection with what the voxels showed of its maps."""
    preset = PRESETS[options.preset]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        store = store or read_maps(selection.used.files, Path(scratch), n_threads)
        selection, matrix = mask_maps(selection, store, folder, options.mask, preset, n_threads)
    needed = {False, preset.pools_experiments and bool(selection.sources)}
    matrix.save(grams := {pooled: gram_matrix(matrix, pooled, n_threads) for pooled in needed})
    return _mark_alike(selection, grams[False])


def gram_matrix(matrix: Matrix, pooled: bool = False, n_threads: int = 1) -> Array:
    """The products of the standardised maps with each other."""
    if (saved := matrix.saved_gram(pooled)) is not None:
        return saved

    def product(part: range) -> Array:
        return block_product(matrix.block(part, pooled).values, matrix.n_voxels)

    return gram_of(in_order(product, matrix.parts(), n_threads))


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
