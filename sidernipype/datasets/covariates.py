"""The covariates, as numbers or as categories: those of --covariates, and the site."""

import re

import pandas as pd

from sidernipype.config.options import Options
from sidernipype.config.presets import PRESETS
from sidernipype.datasets.cells import as_categories, as_numbers, parse_numbers, without_missing
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.tables import column_key
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import loose, match

SITE = re.compile(r"(scan|scanning|acquisition)?(site|scanner|center|centre)(id|name)?|dataset")
#: Categories, even where they are coded as numbers.
_CATEGORIES = ("sex", "gender", "group", "session", "run")


def site_table(maps: MapTable, label_column: str | None = None) -> pd.DataFrame:
    """The columns that name a site, and that vary within an experiment. A blank is a site too."""
    names = [column for column in maps.public if SITE.fullmatch(loose(column))]
    label = match(column_key(label_column or ""), names)
    table = pd.DataFrame(
        {c: as_categories(maps.public[c]) for c in names if c != label}, maps.frame.index
    )
    labelled = maps.labelled
    return table.loc[:, table[labelled].groupby(maps.source[labelled]).nunique().max() > 1]


def covariate_table(maps: MapTable, options: Options) -> pd.DataFrame:
    """A value for every labelled map. An unlabelled map's may be missing."""
    if options.no_covariates:
        return pd.DataFrame(index=maps.frame.index)
    sites = site_table(maps, options.label_column)
    regressed = PRESETS[options.preset].regresses_covariates
    labelled, columns = maps.labelled, dict(sites) if regressed else {}
    label = (
        maps.find_column(options.label_column, "--label-column")
        if options.label_column
        else "condition"
    )
    for name in options.covariates:
        column = maps.find_column(name, "--covariates")
        if column == label:
            raise UsageError(f"--covariates {name}: that is the label itself. Leave it out.")
        is_site = SITE.fullmatch(loose(column))
        if is_site and regressed:
            continue
        values = without_missing(maps.public[column])
        if len(gaps := maps[labelled & (values == "")]):
            raise DataError(
                f"--covariates {name}: there is no value for {listing(gaps.subject)} of "
                f"{listing(gaps.dataset)}. Fill it in, or leave out the covariate or the subjects."
            )
        numeric = (
            values[labelled].nunique() > 2 and parse_numbers(values[labelled]).notna().mean() > 0.5
        )
        if numeric and not is_site and column not in _CATEGORIES:
            columns[column] = as_numbers(values, f"The covariate '{name}'")
        else:
            columns[column] = values.str.casefold().mask(values == "").astype(object)
    return pd.DataFrame(columns, maps.frame.index)
