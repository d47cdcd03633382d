"""Tables whose columns hold the maps themselves: region means, loadings or connectivity."""

import json
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sidernipype.config.resources import MOST_FEATURES
from sidernipype.datasets.cells import parse_numbers, refuse_unclear_commas
from sidernipype.datasets.covariates import SITE
from sidernipype.datasets.maps import PUBLIC
from sidernipype.datasets.tables import read_with_numbers
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.files import require, stamp
from sidernipype.utils.names import loose

#: Columns with a meaning of their own, which no pattern turns into features.
_NEVER = {*PUBLIC, "map", "family", "familyid"}


class FeatureTable(NamedTuple):
    #: The other columns, indexed by line number.
    rows: pd.DataFrame
    names: tuple[str, ...]
    #: (rows, features), float32
    values: np.ndarray


def feature_query(patterns: Sequence[str], excluded: Sequence[str] = ()) -> str:
    """The text that stands for the columns that match a pattern, other than the excluded ones."""
    return json.dumps([list(patterns), sorted(excluded)]) if patterns else ""


def read_features(path: str | Path, query: str) -> FeatureTable:
    """The last few tables are kept, because each of their rows is read as a map."""
    return _read(str(path), query, stamp(require(path)))


@lru_cache(maxsize=4)
def _read(path: str, query: str, state: tuple) -> FeatureTable:
    patterns, excluded = json.loads(query)
    exact, never = {name.casefold() for name in patterns}, _NEVER | set(map(loose, excluded))
    wild = re.compile(
        "|".join(translate(own) for own in exact if re.search(r"[*?[]", own)) or "(?!)"
    )

    chosen = set[str]()

    def is_feature(heading: str, name: str) -> bool:
        matches = heading.casefold() in exact or wild.match(heading.casefold())
        if matches and loose(name) not in never and not SITE.fullmatch(loose(name)):
            chosen.add(heading)
        if len(chosen) > MOST_FEATURES:
            raise DataError(
                f"{path} has more features than the limit of {MOST_FEATURES:,}. Choose fewer."
            )
        return heading in chosen

    rows, numbers = read_with_numbers(path, ["subject"], is_feature)
    found = {name.casefold() for name in numbers}
    if absent := [
        p
        for p in patterns
        if p.casefold() not in found and not any(fnmatchcase(n, p.casefold()) for n in found)
    ]:
        raise DataError(
            f"{path} has no feature {listing(absent, 5)}. Its other columns are {listing(rows)}."
        )
    return FeatureTable(rows, tuple(numbers), _values(numbers, path))


def _values(cells: pd.DataFrame, path: str) -> np.ndarray:
    is_text = cells.dtypes.iloc[0].kind == "O"
    numbers = cells.apply(parse_numbers) if is_text else cells
    with np.errstate(over="ignore"):
        values = numbers.to_numpy(np.float32)
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        cell = cells.iat[row, column]
        raise DataError(
            f"Line {cells.index[row]} of {path} has {f'{str(cell)!r}' if cell else 'nothing'} in the "
            f"column '{cells.columns[column]}', where a feature needs a number. Correct the "
            f"{np.count_nonzero(~finite)} such cells, or leave out their rows or columns."
        )
    for name in cells if is_text else ():
        refuse_unclear_commas(cells[name], numbers[name], f"the column '{name}' of {path}")
    return values
