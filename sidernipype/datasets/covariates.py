"""The columns of --covariates, as numbers or as categories."""

import pandas as pd

from sidernipype.datasets.labels import find_column
from sidernipype.datasets.tables import as_numbers, parse_numbers
from sidernipype.errors import DataError, UsageError, listing
from sidernipype.options import Options

SITES = ("site", "scanner", "center", "centre", "dataset")
#: Categories, even where they are coded as numbers.
_CATEGORIES = (*SITES, "sex", "gender", "group", "session", "run")


def covariate_table(maps: pd.DataFrame, options: Options) -> pd.DataFrame:
    """A value for every map. The unlabelled maps' are never read, so they may be missing."""
    labelled, columns = maps["_label"] != "", {}
    for name in options.covariates:
        column = find_column(maps, name, "--covariates")
        if column == find_column(maps, options.label_column or "condition", "--label-column"):
            raise UsageError(f"--covariates {name}: that is the label itself. Leave it out.")
        values = maps[column].where(labelled, maps[column].iloc[0]).replace(["NaN", "nan"], "")
        if len(gaps := maps[labelled & (values == "")]):
            raise DataError(
                f"--covariates {name}: there is no value for {listing(gaps['subject'])} of "
                f"{listing(gaps['dataset'])}. Fill it in, or leave out the covariate or the subjects."
            )
        numeric = values.nunique() > 2 and parse_numbers(values).notna().mean() > 0.5
        if numeric and column not in _CATEGORIES:
            numbers = as_numbers(values, f"The covariate '{name}'")
            columns[column] = numbers.where(labelled, numbers[labelled].mean())
        else:
            columns[column] = values.str.casefold().astype(object)
    return pd.DataFrame(columns, maps.index)
