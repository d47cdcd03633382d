"""Covariates from participants.tsv, joined by identifier."""

import logging
from pathlib import Path

import pandas as pd

from sidernipype.datasets.tables import read_table
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.names import subject_key

logger = logging.getLogger(__name__)


def join_participants(maps: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Add the file's columns. Where the table of maps has the same column, the table wins."""
    people = read_table(path, ["subject"])
    people = people[people["subject"] != ""]
    people = people.assign(subject=people["subject"].map(subject_key)).drop_duplicates()
    keys = maps["subject"].map(subject_key)
    # A spreadsheet turns 01 into 1, which is harmless as long as it merges nobody.
    short, short_keys = people["subject"].str.lstrip("0"), keys.str.lstrip("0")
    if short.nunique() == people["subject"].nunique() and short_keys.nunique() == keys.nunique():
        people, keys = people.assign(subject=short), short_keys
    on = ["subject"]
    if "dataset" in people and maps["dataset"].any():
        on.append("dataset")
    if len(twice := people["subject"][people.duplicated(on)]):
        raise DataError(f"{path} has differing rows for subject {listing(twice)}. Keep one each.")
    wanted = pd.DataFrame({"subject": keys, "dataset": maps["dataset"]})[on]
    joined = wanted.merge(people, "left", on, indicator="_found").set_axis(maps.index)
    if len(absent := maps["subject"][(joined["_found"] != "both") & (keys != "")]):
        logger.warning("%s has no row for %s.", path, listing(absent))
    added = [column for column in people if column not in maps]
    return pd.concat([maps, joined[added].astype(object).fillna("")], axis=1)
