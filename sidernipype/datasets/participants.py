"""Covariates from participants.tsv and from the subjects' sessions.tsv, joined by identifier."""

import logging
from pathlib import Path

import pandas as pd
from bids import BIDSLayout

from sidernipype.datasets.cells import without_missing
from sidernipype.datasets.layouts import query
from sidernipype.datasets.maps import PUBLIC, MapTable
from sidernipype.datasets.tables import TABLE_SUFFIXES, read_table
from sidernipype.datasets.tidying import unify_spellings
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.names import number_key, subject_key, tight

logger = logging.getLogger(__name__)


def join_bids_tables(maps: MapTable, layout: BIDSLayout, root: Path) -> MapTable:
    """Add what a dataset says of sessions, then of people. The more particular value wins.

    PyBIDS finds the tables, but its collections would read `01` as 1 and `NA` as missing.
    """
    if maps.session.any() and (paths := query(layout, root, suffix="sessions", extension=".tsv")):
        tables = (read_table(p, ["session_id"]).assign(subject=p.name.split("_")[0]) for p in paths)
        sessions = pd.concat(tables, ignore_index=True).fillna("")
        sessions["session"] = sessions.pop("session_id").map(number_key)
        maps = _join(maps, sessions, ["session"], f"A sessions.tsv of {root}")
    paths = query(layout, root, suffix="participants", extension=[".tsv", ".csv", ".xlsx"])
    paths = [path for path in paths if path.with_suffix("") == root / "participants"]
    return (
        join_participants(maps, min(paths, key=lambda p: TABLE_SUFFIXES.index(p.suffix)))
        if paths and len(maps)
        else maps
    )


def join_participants(maps: MapTable, path: Path) -> MapTable:
    people = read_table(path, ["subject"])
    return _join(
        maps, people, ["dataset"] if "dataset" in people and maps.dataset.any() else [], path
    )


def _join(maps: MapTable, people: pd.DataFrame, keys: list[str], where: object) -> MapTable:
    """Add a table's columns, matched by subject and by `keys`. A column that the maps have stays."""
    people, on = people[without_missing(people["subject"]) != ""], ["subject", *keys]
    typed = people["subject"]
    people = people.assign(subject=typed.map(subject_key)).drop_duplicates()
    if len(twice := typed[people.index[people.duplicated(on, keep=False)]]):
        raise DataError(f"{where} has differing rows for subject {listing(twice)}. Keep one each.")
    subjects = maps.subject.map(subject_key)
    joined = maps.frame.assign(subject=subjects)[on].merge(people, "left", on, indicator="_found")
    joined = joined.set_axis(maps.frame.index)
    if len(absent := maps.subject[(joined.pop("_found") != "both") & (subjects != "")]):
        logger.warning("%s has no row for %s.", where, listing(absent))
    added = joined.drop(columns=[*on, *maps.extra], errors="ignore").astype(object).fillna("")
    if "condition" in added and not maps.condition.any():
        maps = maps.assign(condition=unify_spellings(added.pop("condition"), maps.people))
    # A column that has the name of one of ours gets another name, unless the two say the same.
    for name in added.columns.intersection(PUBLIC):
        values, renamed = added.pop(name), f"participant_{name}"
        if renamed not in maps.extra and (values.map(tight) != maps.frame[name].map(tight)).any():
            logger.warning(
                "%s: the maps have a %s of their own, so this one is called %s.",
                where,
                name,
                renamed,
            )
            added[renamed] = values
    return MapTable(maps.frame, pd.concat([maps.extra, added], axis=1))


def known_of_people(maps: MapTable) -> pd.DataFrame:
    """The user's columns that have one value for each person, as a table that can be joined again."""
    constant = maps.extra.loc[:, maps.extra.groupby(maps.people).nunique().max() <= 1]
    keys = ["dataset", "subject"] if maps.dataset.nunique() > 1 else ["subject"]
    return pd.concat([maps.frame[keys], constant], axis=1)[~maps.people.duplicated()]
