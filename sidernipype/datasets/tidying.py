"""From maps as they were found or listed to a table with one row and one spelling for each."""

import os

import pandas as pd

from sidernipype.datasets.maps import IDENTITY, MapTable
from sidernipype.utils.names import number_key, subject_key, tight


def tidy(maps: MapTable) -> MapTable:
    maps = maps.assign(
        **{name: maps.frame[name].map(number_key) for name in ("session", "run", "trial")},
        subject=_respelled(maps.subject, maps.subject.map(subject_key)),
        dataset=_respelled(maps.dataset, maps.dataset.str.casefold()),
        experiment=_respelled(maps.experiment, maps.experiment.str.casefold()),
    )
    conditions = unify_spellings(maps.condition, maps.people + maps.experiment)
    return _pair_hemispheres(maps.assign(condition=conditions))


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


def _pair_hemispheres(maps: MapTable) -> MapTable:
    """One row for the two GIFTI files of a map."""
    surfaces = maps[maps.path.str.endswith(".gii").astype(bool)]
    names = surfaces.path.map(os.path.basename).astype(object)
    others = names.str.extract(r".*(?:^|[._-])([LR]|lh|rh|left|right)(?=[._-])", expand=False)
    named = names.str.extract(r"hemi-([LR])", expand=False).fillna(others)
    sides = surfaces.extra.get("hemi", named).fillna("").astype(object).str[:1].str.upper()
    if sides.nunique() < 2:
        return maps
    frame, paired = maps.frame.copy(), []
    for _, group in surfaces.frame.sort_values("path").groupby(
        [*IDENTITY, "space", "statistic", "variant"]
    ):
        left, right = (group.index[sides[group.index] == side] for side in "LR")
        if len(left) == len(right) == len(group) / 2:
            frame.loc[left, "right"] = frame.loc[right, "path"].to_numpy()
            paired += list(right)
        else:
            frame.loc[group.index, "problem"] = "lacks its other hemisphere. Add it, or drop both"
    return MapTable.of(
        frame.drop(paired), maps.extra.drop(paired).drop(columns="hemi", errors="ignore")
    )
