"""Selections of maps that could not give a meaningful score."""

from typing import Any

import pandas as pd

from sidernipype.config.resources import MOST_CONDITIONS
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.utils.errors import DataError, listing


def check_listed_once(maps: MapTable) -> None:
    if len(twice := maps.path[maps.frame.duplicated(["path", "row"])]):
        raise DataError(
            f"{listing(twice)}: listed twice, which across folds would be a leak. Keep one row each, "
            "or for a 4D file number its volumes in a column 'map'."
        )


def check_people(selection: Selection, codes: Any, folds_given: bool) -> None:
    """codes: the family of each of the target's labelled maps. A person without relatives is a family of one."""
    name, maps = selection.name, selection.labelled_target
    families = pd.Series(codes, maps.frame.index)
    who, remedy, fewest = "subjects", "", 3 if folds_given else 4
    if families.nunique() < maps.people.nunique():
        who = "unrelated subjects"
        remedy = (
            " Relatives, and subjects whose maps are alike, count once; --family none parts them."
        )
    if families.nunique() < fewest:
        raise DataError(
            f"'{name}' has too few {who} with labelled maps: {families.nunique()}. Testing on people "
            f"held out needs at least {fewest}; add subjects.{remedy}"
        )
    counts = families.groupby(maps.label).nunique().reindex(selection.conditions, fill_value=0)
    if len(rare := counts.index[counts < 3]):
        raise DataError(
            f"In '{name}', too few {who} have {listing(rare)}: {counts.min()}, and 3 are needed. "
            f"Correct the name, add subjects, or choose others with --conditions.{remedy}"
        )


def check_labels(selection: Selection) -> None:
    name, maps, used = selection.name, selection.labelled_target, selection.used
    if len(selection.conditions) > MOST_CONDITIONS:
        raise DataError(
            f"'{name}' has {len(selection.conditions):,} conditions, and the limit is {MOST_CONDITIONS}. "
            "Choose some with --conditions."
        )
    if maps.label.nunique() < max(2, len(selection.conditions)):
        if absent := sorted(set(selection.conditions) - set(maps.label)):
            raise DataError(f"In '{name}', no usable map of {listing(absent)} is left. Add some.")
        raise DataError(f"In '{name}', every map has the same label. Decode another column.")
    for source in selection.sources:
        if used.label[used.source == source].nunique() < max(2, len(selection.conditions)):
            raise DataError(f"The source '{source}' has no usable map of some condition. Drop it.")
