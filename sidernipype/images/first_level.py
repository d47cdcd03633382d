"""A z-map for each condition, or each trial, of a preprocessed run, through nilearn's GLM."""

import warnings
from collections.abc import Iterator
from fnmatch import fnmatchcase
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


def read_confounds(path: str, patterns: list[str], n_volumes: int) -> pd.DataFrame:
    """The chosen columns, with zero for the n/a that starts a derivative."""
    plain = [column_key(name) for name in patterns or MOTION if "*" not in name]
    table = read_table(path, plain)
    chosen = [] if patterns else [c for c in table if c.startswith("non_steady_state_outlier")]
    for pattern in patterns or MOTION:
        if not (found := [c for c in table if fnmatchcase(c, column_key(pattern))]):
            raise DataError(f"--confounds {pattern}: {path} has only {listing(table.columns)}.")
        chosen += found
    if len(table) != n_volumes:
        raise DataError(f"{path} has {len(table)} rows for {n_volumes} volumes. Check the pair.")
    columns = {c: as_numbers(table[c], f"the column {c} of {path}") for c in chosen}
    return pd.DataFrame(columns).fillna(0).reset_index(drop=True)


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
