"""From conditions, or any other column, to the label that an analysis decodes."""

import pandas as pd

from sidernipype.config.options import Options
from sidernipype.datasets.cells import as_numbers, parse_numbers, without_missing
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.tidying import unify_spellings
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import match_all, tight

_FEWEST_NUMBERS = 5
_NOT_WANTED = "not one of the conditions"


def rename_conditions(
    maps: MapTable, mapping: dict[str, list[str]], name: str, wanted: list[str]
) -> MapTable:
    """Start each map's label from its condition, under the name that the study file gives that."""
    pairs = [(theirs, ours) for ours, group in mapping.items() for theirs in group]
    listed = [theirs for theirs, _ in pairs]
    typed = without_missing(maps.condition, listed or wanted)
    maps = maps.assign(label=typed.where(maps.origin == "", maps.condition))
    if not mapping:
        return maps
    found = _require(listed, maps, f"The experiment '{name}'")
    return _renamed(maps, maps.label, {found[theirs]: ours for theirs, ours in pairs})


def taken_as_missing(maps: MapTable, options: Options) -> str:
    """A sentence about labels such as NA; empty if there are none."""
    cells = (
        maps.public[maps.find_column(options.label_column, "--label-column")]
        if options.label_column
        else maps.condition
    )
    unlabelled = ~maps.labelled | (maps.label == "")
    cells = cells[unlabelled & (without_missing(cells) != cells)]
    if cells.empty:
        return ""
    return (
        f"The label {listing(cells)} of {len(cells)} maps was taken as missing. If it is a name, "
        "list it in --conditions."
    )


def assign_labels(
    maps: MapTable, target: str, options: Options, conditions: list[str], any_number: bool
) -> tuple[MapTable, list[str]]:
    """Finish the labels, and return the classes in order. There are none if a number is predicted.

    conditions: those that were asked for. any_number: whether to take all that there are if none
    were asked for; otherwise there must be just two.
    """
    is_target = maps.source == ""
    if options.label_column:
        column = maps[is_target].find_column(options.label_column, "--label-column")
        values = unify_spellings(without_missing(maps.public[column], conditions), maps.people)
        # Conditions that are not values of the column choose the maps, and not the classes.
        if conditions and not match_all(conditions, values):
            maps, conditions = _keep(maps, target, conditions), []
        maps = maps.assign(label=values)
        if not conditions and _are_numbers(maps[is_target].usable.label, options.label_type):
            numbers = as_numbers(values.where(maps.reason == "", ""), f"The column '{column}'")
            return _finish(maps, numbers, numbers.notna()), []
    if not conditions:
        conditions = sorted(set(maps[is_target].usable.label) - {""})
        if len(conditions) > 2 and not (any_number or options.label_column):
            raise UsageError(
                f"'{target}' has {len(conditions)} conditions: {listing(conditions, 50)}."
                " Choose among them with --conditions."
            )
    if len(conditions) < 2:
        raise DataError(
            f"'{target}' has fewer than two conditions to tell apart "
            f"({listing(conditions) or 'none'}). Against another experiment, a score would only "
            "show that experiments differ. Add the other condition's maps. "
            f"{taken_as_missing(maps[is_target].usable, options)}".strip()
        )
    maps = _keep(maps, target, conditions)
    return _finish(maps, maps.label, maps.label != ""), conditions


def _require(
    names: list[str], maps: MapTable, owner: str, is_source: bool = False
) -> dict[str, str]:
    """The label that each name means."""
    available = sorted(set(maps.usable.label) - {""})
    found = match_all(names, available)
    if len(set(names)) < len(names):
        raise UsageError(f"A condition is named twice in {listing(names)}. Name each once.")
    if absent := [name for name in names if name not in found]:
        message = f"{owner} has no condition {listing(absent)}. It has {listing(available)}."
        left_out = maps.reason[maps.label.map(tight).isin(map(tight, absent))]
        message += "".join(f" Maps of that name are left out: {why}." for why in left_out[:1])
        if is_source:
            raise DataError(f"{message} Map its names to the target's in a study file.")
        raise UsageError(message)
    return found


def _are_numbers(values: pd.Series, label_type: str) -> bool:
    if label_type != "auto":
        return label_type == "numbers"
    numbers = parse_numbers(values[values != ""])
    return numbers.notna().mean() > 0.5 and numbers.nunique() >= _FEWEST_NUMBERS


def _renamed(maps: MapTable, values: pd.Series, names: dict[str, str]) -> MapTable:
    """Label each map with its value's new name, and leave out those whose value has none."""
    labels = values.map(names).astype(object).fillna("")
    return maps.assign(label=labels).leave_out((labels == "") & (values != ""), _NOT_WANTED)


def _keep(maps: MapTable, target: str, conditions: list[str]) -> MapTable:
    """Keep these conditions, which each experiment may spell in its own way."""
    parts = []
    for source, own in maps.split("source").items():
        owner = f"The source '{source}'" if source else f"'{target}'"
        found = _require(conditions, own, owner, bool(source))
        parts.append(
            _renamed(own, own.label, {theirs: ours for ours, theirs in found.items()}).frame
        )
    return MapTable(pd.concat(parts).sort_index(), maps.extra)


def _finish(maps: MapTable, labels: pd.Series, known: pd.Series) -> MapTable:
    maps = maps.assign(label=labels.astype(object).where(known, None))
    return maps.leave_out((maps.source != "") & ~known, "an unlabelled map of a source")
