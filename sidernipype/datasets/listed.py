"""Maps that a user lists, in a table or as the inputs of a workflow."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from sidernipype.datasets.cells import without_missing
from sidernipype.datasets.maps import BY_CONDITION, PUBLIC, MapTable
from sidernipype.datasets.participants import join_participants
from sidernipype.datasets.readers.feat import is_native_zstat
from sidernipype.datasets.tables import read_table
from sidernipype.datasets.tidying import tidy
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import number_key, space_in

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


def maps_from_lists(lists: dict[str, Any], covariates_file: str | None) -> MapTable:
    needed = ["in_files", "subjects"] + ["labels"] * (covariates_file is None)
    if absent := [name for name in needed if lists[name] is None]:
        raise UsageError(f"The input {listing(absent)} is not set. Give one value for each map.")
    columns = {name: values for name, values in lists.items() if values is not None}
    n = len(columns["in_files"])
    if wrong := [f"{name} ({len(values)})" for name, values in columns.items() if len(values) != n]:
        raise UsageError(
            f"There are {n} in_files, but not as many {listing(wrong)}. Give one for each."
        )
    cells = {
        LISTS[name]: ["" if v == "n/a" else v for v in values] for name, values in columns.items()
    }
    table = _without_missing_keys(pd.DataFrame(cells, dtype=object))
    table["path"] = [_locate(Path.cwd(), path) for path in table["path"]]
    if not table["subject"].all():
        raise UsageError("Some subjects are missing. Give the subject of every map.")
    maps = listed_maps(table, "maps")
    return join_participants(maps, Path(covariates_file)) if covariates_file else maps


def read_maps_table(path: Path) -> MapTable:
    table = read_table(path, ["path", "subject"])
    table = table[(table != "").any(axis=1)].copy()
    if table.empty:
        raise DataError(f"{path} lists no maps. Add a row for each.")
    table = _without_missing_keys(table)
    optional = [c for c in ("experiment", "dataset") if c in table and table[c].any()]
    for column in ("path", "subject", *optional):
        if len(gaps := table.index[table[column] == ""]):
            remedy = " A subject called NA is written sub-NA." * (column == "subject")
            raise DataError(f"{path} has no {column} on line {listing(gaps)}. Fill it in.{remedy}")
    table["path"] = [_locate(path.parent, cell) for cell in table["path"]]
    return listed_maps(table, path.stem)


def _without_missing_keys(table: pd.DataFrame) -> pd.DataFrame:
    """A condition may be called NA, which is settled once the analysis is known."""
    keys = [name for name in (*PUBLIC, "map") if name in table and name != "condition"]
    return table.assign(**{name: without_missing(table[name]) for name in keys})


def listed_maps(table: pd.DataFrame, experiment: str) -> MapTable:
    """Maps that a user listed, one to a row. `experiment` is for a table that names none."""
    ours, paths = table.filter(PUBLIC).copy(), table["path"]
    if "experiment" not in ours or not ours["experiment"].any():
        ours["experiment"] = experiment
    if "space" not in ours:
        ours["space"] = paths.map(os.path.basename).map(space_in)
    # Files whose names differ only in the statistic are the same map.
    stat = paths.str.extract(r"_stat-(z|t|effect)_[^/]*$", expand=False)
    rest = paths.str.replace(r"_stat-\w+?_", "_", regex=True)
    ours["statistic"] = stat.where(stat.groupby(rest).transform("nunique") > 1).fillna("")
    ours["row"] = _rows(table)
    native = "is in its subject's own space. Give the folder of FEAT results as the input instead"
    ours["problem"] = [native if is_native_zstat(path) else "" for path in paths]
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
