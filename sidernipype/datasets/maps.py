"""The table of maps: one row each, all text. Columns that start with an underscore are ours.

_reason   why the map is left out; empty if it is not
_problem  why it cannot be used: an error if it is selected
_origin   the results that it was found among, where several could compete
_stat     z, t or effect
_variant  whatever else tells apart several files for the same map
_right    the right hemisphere's file, where `path` is the left's
_row      the name of its row in a CIFTI file
_job, _item   how to make it, if it does not exist yet (see `jobs`)
"""

import os
from collections.abc import Iterable
from typing import Any

import pandas as pd

from sidernipype.utils.names import number_key, subject_key, tight

IDENTITY = ["dataset", "experiment", "subject", "session", "run", "trial", "condition"]
COLUMNS = ["path", *IDENTITY, "space"]
_OURS = ["_reason", "_problem", "_origin", "_stat", "_variant", "_right", "_row", "_job", "_item"]
Row = dict[str, Any]


def as_maps(rows: pd.DataFrame | Iterable[Row]) -> pd.DataFrame:
    """Rows with every column, and with one spelling for each subject, run and name."""
    maps = pd.DataFrame(rows, dtype=object)
    columns = list(dict.fromkeys([*COLUMNS, *maps.columns, *_OURS]))
    maps = maps.reindex(columns=columns).astype(object).fillna("").reset_index(drop=True)
    for column in ("session", "run", "trial"):
        maps[column] = maps[column].map(number_key)
    maps["subject"] = _respelled(maps["subject"], maps["subject"].map(subject_key))
    for column in ("dataset", "experiment"):
        maps[column] = _respelled(maps[column], maps[column].str.casefold())
    maps["condition"] = unify_spellings(maps["condition"], people_of(maps) + maps["experiment"])
    return _pair_hemispheres(maps)


def people_of(maps: pd.DataFrame) -> pd.Series:
    """A subject label is unique only within its dataset."""
    return maps["dataset"].astype(str) + "/" + maps["subject"].map(subject_key).astype(str)


def _respelled(names: pd.Series, keys: pd.Series) -> pd.Series:
    """The commonest spelling of each key."""
    counts = pd.DataFrame({"key": keys, "name": names}).value_counts().to_dict()
    ranked = sorted(counts, key=lambda pair: (counts[pair], pair))
    return keys.map(dict(ranked)).astype(object)


def unify_spellings(names: pd.Series, owners: pd.Series) -> pd.Series:
    """`Go` and `go` are one condition, unless most people have both."""
    keys = names.map({name: tight(name) or name for name in set(names)})
    both = names.groupby([keys, owners]).nunique().gt(1).groupby(level=0).mean() > 0.5
    return _respelled(names, keys.where(~keys.map(both).astype(bool), "=" + names.astype(str)))


def _pair_hemispheres(maps: pd.DataFrame) -> pd.DataFrame:
    """One row for the two GIFTI files of a map."""
    surfaces = maps[maps["path"].str.endswith(".gii").astype(bool) & (maps["_right"] == "")]
    if surfaces.empty:
        return maps
    names = surfaces["path"].map(os.path.basename)
    others = names.str.extract(r".*(?:^|[._-])([LR]|lh|rh|left|right)(?=[._-])", expand=False)
    named = names.str.extract(r"hemi-([LR])", expand=False).fillna(others)
    sides = surfaces.get("hemi", named).fillna("").str[:1].str.upper()
    if sides.nunique() < 2:
        return maps
    for _, group in surfaces.sort_values("path").groupby([*IDENTITY, "space", "_stat", "_variant"]):
        left, right = (group.index[sides[group.index] == side] for side in "LR")
        if len(left) == len(right) == len(group) / 2:
            maps.loc[left, "_right"] = maps.loc[right, "path"].to_numpy()
            maps = maps.drop(right)
        else:
            maps.loc[group.index, "_problem"] = "lacks its other hemisphere. Add it, or drop both"
    return maps.drop(columns="hemi", errors="ignore").reset_index(drop=True)
