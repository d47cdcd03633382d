"""What is held out together, where a column of the table decides that."""

import pandas as pd

from sidernipype.config.options import Options
from sidernipype.datasets.cells import as_categories
from sidernipype.datasets.maps import MapTable
from sidernipype.utils.errors import DataError, listing


def fold_values(maps: MapTable, options: Options) -> pd.Series:
    """Each map's value in the column of --folds, as it was first spelled."""
    assert options.fold_column
    cells = maps.public[maps.find_column(options.fold_column, "--folds")]
    keys = as_categories(cells)
    if len(gaps := maps[(keys == "") & maps.labelled & (maps.source == "")]):
        raise DataError(
            f"--folds {options.folds}: there is no value for subject {listing(gaps.subject)}. Fill it "
            "in, or leave those maps out."
        )
    return cells.groupby(keys).transform("first").mask(keys == "", "")
