"""What is held out together: the values of a column, or a person's runs."""

import pandas as pd

from sidernipype.config.options import Options
from sidernipype.datasets.cells import as_categories
from sidernipype.datasets.maps import MapTable
from sidernipype.utils.errors import DataError, UsageError, listing

TOO_FEW_RUNS = "its subject does not have each label"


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


def held_together(maps: MapTable, options: Options) -> tuple[pd.Series, pd.Series]:
    """Numbers within each person, for the maps that are held out together and that are relabelled together.

    maps: the target's labelled ones. Both are the run, unless --folds says otherwise.
    """
    if options.folds == "loso":
        raise UsageError(
            "--folds loso holds out subjects, and --within-subject runs. Drop --folds."
        )
    units = maps.session + "/" + maps.run
    if options.fold_column:
        values = fold_values(maps, options)
        if len(
            split := maps[
                (values.groupby([maps.people, units]).transform("nunique") > 1) & (maps.run != "")
            ]
        ):
            raise UsageError(
                f"--folds {options.folds} would split a run of subject {listing(split.subject, 5)}, and the "
                "maps of a run share noise. If its values were recorded apart, give them as the runs."
            )
        units = values
    # Shorter names come first, so that run 10 follows run 9.
    numbers = (
        units.str.rjust(100)
        .groupby(maps.people)
        .transform(lambda own: pd.factorize(own, sort=True)[0])
    )
    numbers = numbers.astype(int)
    return numbers % options.folds if isinstance(options.folds, int) else numbers, numbers


def without_undecodable(maps: MapTable, conditions: list[str], options: Options) -> MapTable:
    """For --within-subject, leave out the people who lack a label once any one run is held out."""
    if not options.within_subject:
        return maps
    own = maps[(maps.reason == "") & (maps.source == "") & maps.labelled]
    parts, needed = held_together(own, options)[0], max(len(conditions), 2)
    able = [
        person
        for person, rows in own.label.groupby(own.people)
        if all(rows[parts != part].nunique() >= needed for part in set(parts[rows.index]))
    ]
    unit = options.fold_column or "run"
    if not able:
        cause = f"nobody has each label in more than one {unit}"
        if not parts.any():
            cause = (
                f"each subject has one {unit}. Give maps of separate runs, named in a column 'run'"
            )
        elif own.label.groupby(own.people).nunique().max() < 2:
            cause = "each subject has one label. Drop the option"
        raise DataError(f"--within-subject holds out one {unit} at a time, and {cause}.")
    lacking = maps.frame.index.isin(own.frame.index[~own.people.isin(able)])
    return maps.leave_out(lacking, f"{TOO_FEW_RUNS} in more than one {unit}")
