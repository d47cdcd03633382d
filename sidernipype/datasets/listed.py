"""Maps that a user lists, in a table or as the inputs of a workflow."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from sidernipype.datasets.cells import without_missing
from sidernipype.datasets.feat_files import problem_as_listed
from sidernipype.datasets.features import read_features
from sidernipype.datasets.maps import BY_CONDITION, PUBLIC, MapTable
from sidernipype.datasets.participants import join_participants
from sidernipype.datasets.tables import read_table
from sidernipype.datasets.tidying import tidy
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import number_key, space_in, space_key

#: The inputs of a workflow, and the columns that they fill.
LISTS = {
    "in_files": "path",
    "labels": "condition",
    "subjects": "subject",
    "datasets": "dataset",
    "experiments": "experiment",
    "sessions": "session",
    "runs": "run",
}
#: What a spreadsheet's last row may have in place of a subject.
_TOTALS = ("total", "grand total", "sum", "mean", "average", "median", "sd", "all")


def maps_from_lists(
    lists: dict[str, Any], covariates_file: str | None, features: str = ""
) -> MapTable:
    """With `features`, the files are tables, and any other list has a value for each of their rows."""
    needed = ["in_files"] + (["subjects"] + ["labels"] * (covariates_file is None)) * (not features)
    if absent := [name for name in needed if lists[name] is None]:
        raise UsageError(f"The input {listing(absent)} is not set. Give one value for each map.")
    columns = {name: values for name, values in lists.items() if values is not None}
    paths = [_locate(Path.cwd(), path) for path in columns.pop("in_files")]
    table = pd.DataFrame({"path": paths, "experiment": "maps"}, dtype=object)
    if features:
        parts = (_listed_rows(Path(path), features) for path in paths)
        table = pd.concat(parts, ignore_index=True).fillna("")
    if wrong := [f"{name} ({len(own)})" for name, own in columns.items() if len(own) != len(table)]:
        raise UsageError(
            f"There are {len(table)} maps in in_files, but not as many {listing(wrong)}. Give one for each."
        )
    for name, values in columns.items():
        table[LISTS[name]] = pd.Series(values, dtype=object).replace("n/a", "")
    if not table["experiment"].any():
        table["experiment"] = "maps"
    if not (table := _without_missing_keys(table))["subject"].all():
        raise UsageError("Some subjects are missing. Give the subject of every map.")
    maps = listed_maps(table, features)
    return join_participants(maps, Path(covariates_file)) if covariates_file else maps


def read_maps_table(path: Path, features: str = "") -> MapTable:
    """features: a `feature_query`, if the table holds the maps themselves."""
    return listed_maps(_listed_rows(path, features), features)


def _listed_rows(path: Path, features: str) -> pd.DataFrame:
    table = (
        read_features(path, features).rows if features else read_table(path, ["path", "subject"])
    )
    if features:
        table = table.assign(
            path=_locate(Path.cwd(), str(path)), map=table.index.astype(str)
        ).astype(object)
    table = table[(table != "").any(axis=1)]
    if features and len(totals := table.index[table["subject"].str.casefold().isin(_TOTALS)]):
        raise DataError(f"Line {totals[0]} of {path} seems to sum up the others. Remove it.")
    if table.empty:
        raise DataError(f"{path} lists no maps. Add a row for each.")
    table = _without_missing_keys(table)
    optional = [c for c in ("experiment", "dataset") if c in table and table[c].any()]
    for column in ("path", "subject", *optional):
        if len(gaps := table.index[table[column] == ""]):
            remedy = " A subject called NA is written sub-NA." * (column == "subject")
            raise DataError(f"{path} has no {column} on line {listing(gaps)}. Fill it in.{remedy}")
    table["path"] = table["path"].map(
        {cell: _locate(path.parent, cell) for cell in set(table["path"])}
    )
    return table if "experiment" in optional else table.assign(experiment=path.stem)


def _without_missing_keys(table: pd.DataFrame) -> pd.DataFrame:
    """A condition may be called NA, which is settled once the analysis is known."""
    keys = [name for name in (*PUBLIC, "map") if name in table and name != "condition"]
    return table.assign(**{name: without_missing(table[name]) for name in keys})


def listed_maps(table: pd.DataFrame, features: str) -> MapTable:
    """Maps that a user listed, one to a row."""
    ours, paths = table.filter(PUBLIC).copy(), table["path"]
    if features:
        ours = ours.assign(row=table["map"], features=features)
        ours["home"] = (
            ""
            if "dataset" in ours and ours["dataset"].any()
            else paths.map(cache(os.path.realpath))
        )
    else:
        ours["space"] = ours.get("space", paths.map(os.path.basename).map(space_in)).map(space_key)
        # Files whose names differ only in the statistic are the same map.
        stat = paths.str.extract(r"_stat-(z|t|effect)_[^/]*$", expand=False)
        rest = paths.str.replace(r"_stat-\w+?_", "_", regex=True)
        ours["statistic"] = stat.where(stat.groupby(rest).transform("nunique") > 1).fillna("")
        ours["problem"] = list(map(problem_as_listed, paths, ours["space"]))
        ours["row"] = _rows(table)
    return tidy(MapTable.of(ours, table.drop(columns=PUBLIC, errors="ignore")))


def _rows(table: pd.DataFrame) -> pd.Series:
    """The column `map`. Without it, the named rows of a CIFTI file are found by the condition."""
    paths, blank = table["path"], pd.Series("", table.index, dtype=object)
    rows, is_named = table.get("map", blank), paths.str.endswith("scalar.nii")
    if len(
        from_zero := paths[(rows.map(number_key) == "0") & paths.duplicated(keep=False) & ~is_named]
    ):
        raise DataError(
            f"The column 'map' counts the maps of {from_zero.iloc[0]} from 0. Count from 1."
        )
    return rows.mask(is_named & (rows == ""), BY_CONDITION + table.get("condition", blank))


def _locate(folder: Path, cell: str) -> str:
    path = folder / os.path.expanduser(cell)
    if "\\" in cell and not os.path.lexists(path):  # typed on Windows
        path = folder / cell.replace("\\", "/")
    return os.path.join(os.path.realpath(path.parent), path.name)
