"""From maps as they were found or listed to a table with one row and one spelling for each."""

from collections import Counter

import pandas as pd

from sidernipype.datasets.hemispheres import pair_hemispheres
from sidernipype.datasets.maps import IDENTITY, MapTable
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.names import bare_subject, number_key, subject_key, tight


def tidy(maps: MapTable) -> MapTable:
    maps = maps.assign(
        **{name: maps.frame[name].map(number_key) for name in ("session", "run", "trial")},
        dataset=_respelled(maps.dataset, maps.dataset.str.casefold()),
        experiment=_respelled(maps.experiment, maps.experiment.str.casefold()),
    )
    runs = maps.people + "/" + maps.experiment + "/" + maps.session + "/" + maps.run
    maps = pair_hemispheres(maps.assign(condition=unify_spellings(maps.condition, runs)))
    _refuse_namesakes(maps)
    return maps.assign(subject=_respelled(maps.subject, maps.people))


def _refuse_namesakes(maps: MapTable) -> None:
    """`01` and `1` are one subject, unless each has a version of the same map."""
    typed = maps.subject.map({label: bare_subject(label) for label in set(maps.subject)})
    if typed.nunique() == maps.subject.map(subject_key).nunique():
        return
    same_map = [maps.people, *(maps.frame[name] for name in IDENTITY if name != "subject")]
    if len(both := maps[typed.groupby(same_map).transform("nunique") > 1]):
        first = both[both.people == both.people.iloc[0]]
        raise DataError(
            f"The subjects {listing(first.subject)} could be one person or several, as in "
            f"{listing(first.path, 2)}. Give one person one label, and two people different numbers."
        )


def _respelled(names: pd.Series, keys: pd.Series) -> pd.Series:
    """The commonest spelling of each key."""
    counts = Counter(zip(keys.tolist(), names.tolist()))
    ranked = sorted(counts, key=lambda pair: (counts[pair], pair))
    return keys.map(dict(ranked)).astype(object)


def unify_spellings(names: pd.Series, owners: pd.Series) -> pd.Series:
    """`Go` and `go` are one condition, unless most owners have both. `1` and `1.0` always are."""
    spellings = {name: tight(name) or name for name in set(names)}
    if len(set(spellings.values())) == len(spellings):
        return names.astype(object)
    keys, whole = names.map(spellings), names.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    both = whole.groupby([keys, owners]).nunique().gt(1).groupby(level=0).mean() > 0.5
    return _respelled(names, keys.where(~keys.map(both).astype(bool), "=" + whole.astype(str)))
