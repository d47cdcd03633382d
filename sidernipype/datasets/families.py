"""Who is related to whom, as a column says."""

import pandas as pd

from sidernipype.config.options import Options
from sidernipype.datasets.cells import as_categories
from sidernipype.datasets.maps import MapTable
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.names import loose

_NAMES = ("family", "familyid")


def family_column(maps: MapTable, options: Options) -> str | None:
    if options.family:
        return maps.find_column(options.family, "--family") if options.groups_relatives else None
    names = set(_NAMES) - {loose(options.label_column or "")}
    return next(
        (column for column in maps.extra if loose(column) in names and maps.extra[column].any()),
        None,
    )


def family_names(maps: MapTable, options: Options) -> pd.Series:
    """Each map's family; empty where its person has none. A name holds within one dataset."""
    if (column := family_column(maps, options)) is None:
        return pd.Series("", maps.frame.index, dtype=object)
    names = as_categories(maps.public[column])
    stated = names.mask(names == "").groupby(maps.people)
    if len(split := maps.subject[stated.transform("nunique") > 1]):
        raise DataError(
            f"The column '{column}' puts subject {listing(split)} in several families. Correct it, "
            "or if it does not name relatives, give --family none."
        )
    return (maps.dataset.astype(str) + "/" + stated.transform("first")).fillna("").astype(object)
