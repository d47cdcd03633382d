"""A z-map for each condition, or each trial, of a preprocessed run, through nilearn's GLM."""

import re
import warnings
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array

from sidernipype.datasets.cells import as_numbers
from sidernipype.datasets.readers.fmriprep import read_events
from sidernipype.datasets.tables import column_key, read_table
from sidernipype.datasets.tidying import unify_spellings
from sidernipype.images.atlases import read_mask
from sidernipype.images.formats import opened
from sidernipype.images.glm import z_values
from sidernipype.images.grids import Grid
from sidernipype.images.reading import finite
from sidernipype.utils.errors import DataError, listing

MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


#: Columns that fMRIPrep writes only for the runs that need them.
_OCCASIONAL = [
    f"{name}00"
    for name in ("motion_outlier", "motion_outlier_", "non_steady_state_outlier", "cosine")
]


def _matching(pattern: str, columns: Iterable[str]) -> list[str]:
    key = pattern.casefold() if _is_pattern(pattern) else column_key(pattern)
    return [name for name in columns if fnmatchcase(name.casefold(), key)]


def _is_pattern(name: str) -> bool:
    return bool(re.search(r"[*?[]", name))


def check_patterns(patterns: list[str], paths: list[str]) -> None:
    """A pattern may match nothing in some runs, but one that does so in all of them is a mistake."""
    for pattern in filter(_is_pattern, patterns if paths else []):
        headers = chain([_OCCASIONAL], (read_table(path, []).columns for path in paths))
        if not any(_matching(pattern, columns) for columns in headers):
            known = listing(read_table(paths[0], []).columns)
            raise DataError(
                f"--confounds {pattern} matches no column of any run. {paths[0]} has {known}."
            )


def read_confounds(path: str, patterns: list[str], n_volumes: int) -> pd.DataFrame | None:
    """The chosen columns, with zero for the n/a that starts a derivative. None if there are none."""
    patterns = patterns or ["non_steady_state_outlier*", *MOTION]
    table = read_table(path, [column_key(name) for name in patterns if not _is_pattern(name)])
    chosen = [name for pattern in patterns for name in _matching(pattern, table)]
    if len(table) != n_volumes:
        raise DataError(f"{path} has {len(table)} rows for {n_volumes} volumes. Check the pair.")
    columns = {c: as_numbers(table[c], f"the column {c} of {path}") for c in chosen}
    return pd.DataFrame(columns).fillna(0).reset_index(drop=True) if columns else None


def z_maps(
    files: dict[str, str], settings: dict[str, Any], items: list[list[int]]
) -> Iterator[tuple[Grid, Array]]:
    """One map for each item: the numbers of the trials that share a regressor."""
    events = read_events(files["events"], settings.get("names", ()))
    own = pd.Series(events.index)
    types = own if settings["per_trial"] else unify_spellings(events["trial_type"], own)
    # Rename the trial types, so that none has the name of a confound.
    events["trial_type"] = [f"type{code:05}" for code in pd.factorize(types)[0]]
    grid, inside, series = _masked_run(files, settings["smoothing_fwhm"])
    design = _design(files, settings, events, len(series))
    columns = [design.columns.get_loc(events["trial_type"][trials[0]]) for trials in items]
    for column, z in zip(columns, z_values(series, design.to_numpy(), columns)):
        values = np.zeros(grid.size)
        # Trials after the last volume leave an empty regressor, and so an empty map.
        values[inside] = z * (np.ptp(design.to_numpy()[:, column]) >= 1e-6)
        yield grid, values


def _design(
    files: dict[str, str], settings: dict[str, Any], events: pd.DataFrame, n_volumes: int
) -> pd.DataFrame:
    from nilearn.glm.first_level import make_first_level_design_matrix

    confounds = None
    if "confounds" in files:
        confounds = read_confounds(files["confounds"], settings["confounds"], n_volumes)
    times = (np.arange(n_volumes) + settings["slice_time_ref"]) * settings["t_r"]
    with warnings.catch_warnings(action="ignore"):
        design = make_first_level_design_matrix(times, events, add_regs=confounds)
    if design.shape[1] >= n_volumes:
        raise DataError(
            f"{files['bold']} has {n_volumes} volumes for {design.shape[1]} regressors. "
            "Use fewer confounds, or drop --per-trial."
        )
    return design


def _masked_run(files: dict[str, str], fwhm: float | None) -> tuple[Grid, Array, Array]:
    """The run's grid, the voxels of its brain mask, and their (volumes, voxels) time series."""
    from nilearn.image import smooth_img
    from nilearn.masking import compute_epi_mask

    with opened(files["bold"]) as run:
        grid: Any = run.grid
        if "mask" in files:
            inside = np.flatnonzero(read_mask(Path(files["mask"]), grid))
        else:
            inside = np.flatnonzero(compute_epi_mask(files["bold"]).get_fdata().ravel("F"))
        if not len(inside):
            raise DataError(f"{files['bold']} has no voxel in its brain mask. Check the pair.")
        series = np.empty((len(run.names), len(inside)), np.float32)
        for number, row in enumerate(series):
            values = run.read(number)
            if fwhm:
                values = np.asarray(smooth_img(grid.image(values), fwhm).dataobj).ravel("F")
            row[:] = finite(values[inside])
    return grid, inside, series
