"""Does the model hold at a new site? Folds that are the values of a column, and a score for each."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array

from sidernipype.config.options import Options
from sidernipype.datasets.maps import MapTable
from sidernipype.evaluation.splitters import Scheme
from sidernipype.learning.design import Design
from sidernipype.utils.errors import DataError, UsageError, listing


def check_whole_people(maps: MapTable, design: Design, options: Options) -> None:
    own = design.labelled_target
    for codes, whom, remedy in (
        (own.people, "subject", "To hold out parts of a person, add --within-subject."),
        (own.families, "the relatives", "Leave out the maps of all values but one."),
    ):
        if (split := pd.Series(own.strata).groupby(codes).transform("nunique") > 1).any():
            raise UsageError(
                f"--folds {options.folds} would split {whom} "
                f"{listing(maps.subject.iloc[split.index[split]], 5)} between training and testing. {remedy}"
            )
    if not np.ptp(own.strata):
        raise UsageError(f"--folds {options.folds}: the column has a single value. Name another.")


def people_by_value(maps: MapTable, design: Design) -> list[Array]:
    """The people of each value, with those of a source who have that value in the same dataset."""
    own, rows = (
        design.labelled_target,
        design.train & maps.dataset.isin(maps.dataset[design.target]).to_numpy(),
    )
    return [
        np.unique(design.people[rows & (design.strata == value)]) for value in np.unique(own.strata)
    ]


def check_training(design: Design, scheme: Scheme, where: str) -> None:
    """Refuse folds that leave too little to train on."""
    for people in (people for folds in scheme.draw(design) for people in folds):
        own = scheme.split(design, people)[0].labelled_target
        labels = own.labels[:, 0] if own.n_classes else 0 * own.people
        counts = pd.Series(own.families).groupby(labels).nunique()
        if len(counts) < (own.n_classes or 1) or counts.min() < 2 or not np.ptp(own.labels):
            raise DataError(
                f"{where} leaves a fold with too little to train on: each label needs two subjects "
                "who are not held out. Add subjects, or choose other folds."
            )
