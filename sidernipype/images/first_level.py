"""A z-map for each condition, or each trial, of a preprocessed run, through nilearn's GLM."""

import re
import warnings
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from sidernipype.datasets.cells import as_numbers
from sidernipype.datasets.readers.fmriprep import read_events
from sidernipype.datasets.tables import column_key, read_table
from sidernipype.datasets.tidying import unify_spellings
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
) -> Iterator[Any]:
    """One image for each item: the numbers of the trials that share a regressor."""
    from nilearn.glm.first_level import FirstLevelModel

    bold: Any = nib.load(files["bold"])
    events = read_events(files["events"], settings.get("names", ()))
    own = pd.Series(events.index)
    types = own if settings["per_trial"] else unify_spellings(events["trial_type"], own)
    # Rename the trial types, so that none has the name of a confound.
    events["trial_type"] = [f"type{code:05}" for code in pd.factorize(types)[0]]
    confounds = None
    if "confounds" in files:
        confounds = read_confounds(files["confounds"], settings["confounds"], bold.shape[3])
    model = FirstLevelModel(
        t_r=settings["t_r"],
        slice_time_ref=settings["slice_time_ref"],
        smoothing_fwhm=settings["smoothing_fwhm"] or None,
        mask_img=files.get("mask"),
    )
    with warnings.catch_warnings(action="ignore"):
        design = model.fit(bold, events, confounds).design_matrices_[0]
    if np.linalg.matrix_rank(design) >= len(design):
        raise DataError(
            f"{files['bold']} has {len(design)} volumes for {design.shape[1]} regressors. "
            "Use fewer confounds, or drop --per-trial."
        )
    for trials in items:
        name = events["trial_type"][trials[0]]
        with warnings.catch_warnings(action="ignore"):
            image = model.compute_contrast((design.columns == name) * 1.0, output_type="z_score")
        # Trials after the last volume leave an empty regressor, and so an empty map.
        empty = np.ptp(design[name].to_numpy()) < 1e-6
        yield nib.Nifti1Image(np.zeros(image.shape), image.affine) if empty else image
