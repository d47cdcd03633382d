"""The maps of a library, and who among its people is in an analysis too."""

import zipfile
from pathlib import Path

from sidernipype.config.options import Inputs, Options
from sidernipype.datasets.cells import without_missing
from sidernipype.datasets.choosing import (
    check_one_origin,
    choose_space,
    choose_statistic,
    choose_variant,
)
from sidernipype.datasets.families import family_names
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.tables import column_key, read_header
from sidernipype.utils.files import digest
from sidernipype.utils.names import match, subject_key


def is_saved(path: Path) -> bool:
    """Whether a library is one that we saved, under whatever name, and no dataset or table."""
    return path.suffix.lower() == ".npz" or (
        path.suffix.lower() != ".xlsx" and path.is_file() and zipfile.is_zipfile(path)
    )


def features_for(path: Path, inputs: Inputs, options: Options) -> list[str]:
    """The patterns to read a table with. With --reduce, a table may list images or hold features."""
    if not options.reduce:
        return inputs.features
    table = path / "maps.tsv" if path.is_dir() else path
    if not table.exists() or "path" in read_header(table, ["subject"]):
        return []
    return inputs.features or ["*"]


def library_maps(tables: list[MapTable], inputs: Inputs) -> MapTable:
    """One statistic of each experiment, in one space. Its conditions need not be the target's."""
    parts = []
    for maps in tables:
        for _, rows in maps.frame.groupby(["dataset", "experiment"]):
            check_one_origin(own := maps[rows.index], rows["experiment"].iloc[0])
            parts.append(choose_statistic(own, None, []))
    maps = MapTable.concat(parts)
    if maps.space.any():
        maps = choose_space(maps, inputs.space)
    maps = choose_variant(maps).usable
    maps = maps[~maps.frame.duplicated(["path", "row"])]
    keys = maps.frame.assign(person=maps.people)
    maps = maps[
        keys.sort_values(
            ["experiment", "person", "session", "run", "trial", "condition", "path", "row"]
        ).index
    ]
    return maps.assign(label=without_missing(maps.condition))


def identities(maps: MapTable, options: Options) -> dict[str, list[str]]:
    """For each map, a digest of its person, and one of their family or else nothing.

    They are the same in any run, so that a saved library can tell whose maps it was learned from.
    """
    homes = maps.home.where(maps.home != "", maps.dataset.str.casefold())
    has_column = bool(options.family and match(column_key(options.family), maps.extra))
    families = family_names(
        maps, options if has_column or not options.groups_relatives else Options()
    )
    names = {
        "people": homes + "/" + maps.subject.map(subject_key),
        "families": (homes + "/" + families.str.split("/").str[-1]).where(families != "", ""),
    }
    return {
        key: list(own.map({n: n and digest(n)[:16] for n in set(own)}))
        for key, own in names.items()
    }
