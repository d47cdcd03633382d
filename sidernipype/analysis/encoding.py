"""From a table of maps to a design: labels, people, families, sites and covariates as numbers."""

import numpy as np
import pandas as pd

from sidernipype.config.options import Options
from sidernipype.config.presets import PRESETS
from sidernipype.datasets.covariates import site_table
from sidernipype.datasets.families import family_names
from sidernipype.datasets.holdouts import fold_values
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.learning.arrays import Array, codes_of, group_codes
from sidernipype.learning.design import Design
from sidernipype.learning.encoding import encode
from sidernipype.learning.likeness import joined
from sidernipype.learning.nuisance import unexplained_share
from sidernipype.utils.errors import DataError, listing

#: If the covariates leave less of the label's variance than this, nothing is left to decode.
_LEAST_UNEXPLAINED = 0.01


def encode_design(
    maps: MapTable, classes: list[str], covariates: pd.DataFrame, options: Options
) -> Design:
    """maps: in the order of `Selection.used`. classes: by number; none if a number is predicted."""
    labels, people = maps.label[maps.labelled], codes_of(maps.people)
    sites = (codes_of(column) for _, column in _groupings(maps, covariates, options).items())
    values = fold_values(maps, options) if options.fold_column else [""] * len(maps)
    return Design.of(
        labels.map(classes.index).to_numpy(int) if classes else labels.to_numpy(float),
        len(classes) or None,
        people,
        families=_families(maps, people, options),
        experiments=codes_of(maps.source),
        runs=codes_of(maps.session + "/" + maps.run),
        sites=group_codes(np.zeros(len(maps), int), *sites),
        strata=people if options.within_subject else codes_of(values),
        target=(maps.source == "").to_numpy(bool),
        covariates=encode(covariates, len(labels)).to_numpy(float),
        preset=PRESETS[options.preset],
    )


def _groupings(maps: MapTable, covariates: pd.DataFrame, options: Options) -> pd.DataFrame:
    """The sites, the column of the folds, and any categorical covariate that groups people as a site does."""
    known = covariates[maps.labelled & (maps.source == "")]
    categories = [name for name in known if known[name].dtype == object]
    constant = [
        name for name in categories if known[name].groupby(maps.people).nunique().max() == 1
    ]
    table = site_table(maps, options.label_column).assign(**covariates[constant])
    if options.fold_column and not options.within_subject:
        table[maps.find_column(options.fold_column, "--folds")] = fold_values(maps, options)
    return table


def _families(maps: MapTable, people: Array, options: Options) -> Array:
    """A number for each map, shared by relatives and by people whose maps are alike."""
    stated = family_names(maps, options)
    pairs = []
    for names in (
        stated.where(stated != ""),
        maps.alike.where((maps.alike >= 0) & options.groups_relatives),
    ):
        known = names.notna().to_numpy()
        pairs.append(
            np.c_[
                people[known],
                pd.Series(people[known]).groupby(names[known].to_numpy()).transform("min"),
            ]
        )
    return joined(people.max() + 1, np.vstack(pairs))[people]


def check_confounding(
    selection: Selection, design: Design, covariates: pd.DataFrame, options: Options
) -> None:
    """Refuse a label that a site or the covariates determine, wholly or in one contrast."""
    own = design.labelled_target
    table = _groupings(selection.used, covariates, options).assign(**covariates).iloc[: len(own)]
    # A site column with blanks is only checked if it is a covariate.
    names = [name for name in table if name in covariates or table[name].all()]
    for chosen in [[name] for name in names] + [names] * (len(names) > 1):
        if unexplained_share(own, encode(table[chosen]).to_numpy(float)) < _LEAST_UNEXPLAINED:
            raise DataError(
                f"In '{selection.name}', {listing(chosen)} determines the label"
                f"{', or one side of it' * (len(selection.conditions) > 2)}: a score would only show "
                f"that the values of {listing(chosen)} differ. Add maps that break the tie."
            )
