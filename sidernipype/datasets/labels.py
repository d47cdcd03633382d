"""From conditions, or any other column, to the label that an analysis decodes."""

import pandas as pd

from sidernipype.config.options import Options
from sidernipype.datasets.choosing import leave_out, usable
from sidernipype.datasets.maps import people_of, unify_spellings
from sidernipype.datasets.tables import as_numbers, column_key, parse_numbers
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import match, match_all

_FEWEST_NUMBERS = 5


def find_column(maps: pd.DataFrame, name: str, option: str) -> str:
    columns = [c for c in maps if not c.startswith("_") and c != "path" and maps[c].any()]
    if (column := match(column_key(name), columns)) is None:
        raise UsageError(f"{option} {name}: there is no such column. There are {listing(columns)}.")
    return column


def rename_conditions(maps: pd.DataFrame, mapping: dict[str, list[str]], name: str) -> pd.DataFrame:
    """Give an experiment's conditions the names that its study file gives them, in `_name`."""
    if not mapping:
        return maps.assign(_name=maps["condition"])
    pairs = [(theirs, ours) for ours, group in mapping.items() for theirs in group]
    found = _require([theirs for theirs, _ in pairs], maps, "condition", f"The experiment '{name}'")
    names = maps["condition"].map({found[theirs]: ours for theirs, ours in pairs})
    maps = maps.assign(_name=names.astype(object).fillna(""))
    return leave_out(maps, names.isna() & (maps["condition"] != ""), "not one of the conditions")


def _require(names: list[str], maps: pd.DataFrame, column: str, owner: str) -> dict[str, str]:
    available = sorted(set(usable(maps)[column]) - {""})
    found = match_all(names, available)
    if len(set(names)) < len(names):
        raise UsageError(f"A condition is named twice in {listing(names)}. Name each once.")
    if absent := [name for name in names if name not in found]:
        source = owner.startswith("The source")
        remedy = " Map its names to the target's in a study file." if source else ""
        raise (DataError if source else UsageError)(
            f"{owner} has no condition {listing(absent)}. It has {listing(available)}.{remedy}"
        )
    return found


def assign_labels(
    maps: pd.DataFrame, options: Options, conditions: list[str], any_number: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Fill `_label`, and return the classes in order; none for regression.

    conditions: those that were asked for. any_number: whether to take all that there are if none
    were; otherwise there must be just two.
    """
    values, is_target = maps["_name"], maps["_source"] == ""
    if options.label_column:
        column = find_column(maps[is_target], options.label_column, "--label-column")
        values = unify_spellings(maps[column], people_of(maps))
        if conditions and not match_all(
            conditions, values
        ):  # they choose the maps, not the classes
            maps, conditions = _label(maps, maps["_name"], conditions), []
        maps = maps.assign(_name=values)
        if not conditions and _are_numbers(usable(maps[is_target])["_name"], options.label_type):
            numbers = as_numbers(values.where(maps["_reason"] == "", ""), f"The column '{column}'")
            return _finish(maps.assign(_label=numbers.map(repr).replace("nan", ""))), []
    if not conditions:
        conditions = sorted(set(usable(maps[is_target])["_name"]) - {""})
        if len(conditions) > 2 and not (any_number or options.label_column):
            raise UsageError(
                f"'{maps['_target'].iloc[0]}' has {len(conditions)} conditions: {listing(conditions, 50)}."
                " Choose among them with --conditions."
            )
    if len(conditions) < 2:
        raise DataError(
            f"'{maps['_target'].iloc[0]}' has fewer than two conditions to tell apart "
            f"({listing(conditions) or 'none'}). Against another experiment, a score would only "
            "show that experiments differ. Add the other condition's maps."
        )
    return _finish(_label(maps, maps["_name"], conditions)), conditions


def _are_numbers(values: pd.Series, label_type: str) -> bool:
    if label_type != "auto":
        return label_type == "numbers"
    numbers = parse_numbers(values[values != ""])
    return numbers.notna().mean() > 0.5 and numbers.nunique() >= _FEWEST_NUMBERS


def _label(maps: pd.DataFrame, values: pd.Series, conditions: list[str]) -> pd.DataFrame:
    labels = pd.Series("", maps.index, dtype=object)
    for source, rows in maps.assign(_name=values).groupby("_source"):
        owner = f"The source '{source}'" if source else f"'{rows['_target'].iloc[0]}'"
        found = _require(conditions, rows, "_name", owner)
        labels[rows.index] = [
            {v: k for k, v in found.items()}.get(name, "") for name in rows["_name"]
        ]
    return leave_out(
        maps.assign(_label=labels), (labels == "") & (values != ""), "not one of the conditions"
    )


def _finish(maps: pd.DataFrame) -> pd.DataFrame:
    return leave_out(
        maps, (maps["_source"] != "") & (maps["_label"] == ""), "an unlabelled map of a source"
    )
