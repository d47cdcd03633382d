"""Selections of maps that could not give a meaningful score."""

import pandas as pd

from sidernipype.datasets.maps import people_of
from sidernipype.datasets.selection import Selection
from sidernipype.errors import DataError, listing


def check_listed_once(maps: pd.DataFrame) -> None:
    if len(twice := maps["path"][maps.duplicated(["path", "_row"])]):
        raise DataError(
            f"{listing(twice)}: listed twice, which across folds would be a leak. Keep one row each."
        )


def check_people(selection: Selection, folds_given: bool) -> None:
    name, maps, used = selection.name, selection.labelled_target, selection.used
    people, fewest = people_of(maps), 3 if folds_given else 4
    if people.nunique() < fewest:
        raise DataError(
            f"'{name}' has too few subjects with labelled maps: {people.nunique()}. Testing on people "
            f"held out needs at least {fewest}; add subjects."
        )
    counts = people.groupby(maps["_label"]).nunique().reindex(selection.conditions, fill_value=0)
    if len(rare := counts.index[counts < 3]):
        raise DataError(
            f"In '{name}', too few subjects have {listing(rare)}: {counts.min()}, and 3 are needed. "
            "Correct the name, add subjects, or choose others with --conditions."
        )
    if maps["_label"].nunique() < 2:
        raise DataError(f"In '{name}', every map has the same label. Decode another column.")
    for source in selection.sources:
        if used["_label"][used["_source"] == source].nunique() < max(2, len(selection.conditions)):
            raise DataError(f"The source '{source}' has no usable map of some condition. Drop it.")


def check_confounding(selection: Selection, columns: list[str]) -> None:
    maps = selection.labelled_target
    for column in columns:
        if maps.groupby(column)["_label"].nunique().max() == 1 and maps[column].all():
            raise DataError(
                f"In '{selection.name}', '{column}' determines the label: a score would only "
                f"show that the values of '{column}' differ. Add maps that break the tie."
            )
