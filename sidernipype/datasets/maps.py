"""The table of maps, which every kind of input becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import pandas as pd

from sidernipype.datasets.jobs import Job
from sidernipype.datasets.tables import column_key
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.names import match, subject_key

#: Maps that agree in all of these are the same map.
IDENTITY = ["dataset", "experiment", "subject", "session", "run", "trial", "condition"]
#: Our columns that users see, and may give in a table of their own.
PUBLIC = ["path", *IDENTITY, "space"]
#: Starts a `row` that is the map's condition. That may name a row, but never numbers one.
BY_CONDITION = "="


class MapFile(NamedTuple):
    """Where a map's values are. The fields are those of `Map`."""

    path: str
    right: str = ""
    row: str = ""
    features: str = ""

    @property
    def name(self) -> str:
        return self.path + f"#{self.row.removeprefix(BY_CONDITION)}" * bool(self.row)


@dataclass
class Map:
    """One map, as a reader yields it. The fields are the columns of a `MapTable`."""

    path: str
    subject: str
    condition: str = ""
    dataset: str = ""
    experiment: str = ""
    session: str = ""
    run: str = ""
    trial: str = ""
    space: str = ""
    #: z, t or effect; empty if it is not known.
    statistic: str = ""
    #: The right hemisphere's file, where `path` is the left one's.
    right: str = ""
    #: Which of its file's maps it is: a number from 1, or a name. See `BY_CONDITION`.
    row: str = ""
    #: For a table of features, the `feature_query` that finds its columns. `row` is then its line.
    features: str = ""
    #: Whatever else tells apart several files for the same map, such as their resolution.
    variant: str = ""
    #: The level of the model that made it, where one folder holds several levels.
    level: str = ""
    #: Its BIDS entities, for --bids-filter-file.
    entities: dict[str, str] | None = None
    #: Where its dataset lies, if that has no name but its file's or its folder's.
    home: str = ""
    #: The folder and the kind of results that it was found among; empty for a listed map.
    origin: str = ""
    #: Why it is left out; empty if it is not.
    reason: str = ""
    #: Why it cannot be used. This is an error only if an analysis selects it.
    problem: str = ""
    #: How to make it, if it does not exist yet, and which part of that job's work it is.
    job: Job | None = None
    item: Any = None

    # An analysis fills in the remaining fields.
    #: Its row in the table of all maps that were found.
    found: int = -1
    #: The source that it belongs to; empty for a map of the target.
    source: str = ""
    #: Its class or its number; None if it is unlabelled.
    label: str | float | None = None
    #: A number shared by people whose maps are far more alike than any others'; otherwise −1.
    alike: int = -1
    #: How far its subject is from the median map, where the median subject's distance is 1.
    distance: float = 1.0


class MapTable:
    """A row for each map. Each field of `Map` is a column, read as in `maps.subject`.

    The user's own columns, such as an age, are text in `extra`, where they cannot clash with ours.
    A table is never changed: each method returns a new one, with the same index for the same map.
    """

    def __init__(self, frame: pd.DataFrame, extra: pd.DataFrame) -> None:
        self.frame, self.extra = frame, extra

    @classmethod
    def of(cls, rows: Any, extra: Any = None) -> Self:
        """From rows or columns, as `pandas.DataFrame` takes them. Absent fields get their defaults."""
        given = pd.DataFrame(rows, dtype=object).reset_index(drop=True)
        columns = {
            spec.name: pd.Series(
                given.get(spec.name, [spec.default] * len(given)),
                dtype=spec.type if spec.type in (int, float) else object,
            )
            for spec in fields(Map)
        }
        extra = pd.DataFrame(extra, dtype=object).reset_index(drop=True)
        return cls(pd.DataFrame(columns), extra.reindex(given.index).fillna(""))

    @classmethod
    def concat(cls, tables: Sequence[MapTable]) -> Self:
        """One table after another, with a new index."""
        frame, extra = (pd.concat(part) for part in zip(*((t.frame, t.extra) for t in tables)))
        return cls.of(frame, extra)

    def to_json(self) -> dict[str, Any]:
        """The arguments of `of`, without the fields that only finding and making maps need."""
        frame = self.frame.drop(columns=["level", "entities", "job", "item"])
        return {"rows": frame.to_dict("list"), "extra": self.extra.to_dict("list")}

    def __len__(self) -> int:
        return len(self.frame)

    def __getattr__(self, column: str) -> pd.Series:
        if column not in Map.__annotations__:
            raise AttributeError(f"A map has no field {column!r}.")
        return self.frame[column]

    def __getitem__(self, which: Any) -> Self:
        """The maps with these index values, or those where a mask is true."""
        return type(self)(self.frame.loc[which], self.extra.loc[which])

    def assign(self, **columns: Any) -> Self:
        return type(self)(self.frame.assign(**columns), self.extra)

    def split(self, column: str) -> dict[Any, Self]:
        return {value: self[rows] for value, rows in self.frame.groupby(column).groups.items()}

    def leave_out(self, which: pd.Series, reason: str | pd.Series) -> Self:
        """A map that is left out already keeps its first reason."""
        return self.assign(reason=self.reason.mask((self.reason == "") & which, reason))

    @cached_property
    def usable(self) -> Self:
        return self[self.reason == ""]

    @property
    def labelled(self) -> pd.Series:
        return self.label.notna()

    @cached_property
    def people(self) -> pd.Series:
        """A key for each map's person. A subject label is unique only within its dataset."""
        return self.dataset.astype(str) + "/" + self.subject.map(subject_key).astype(str)

    @property
    def files(self) -> list[MapFile]:
        return [MapFile(*row) for row in self.frame[list(MapFile._fields)].to_numpy()]

    @property
    def names(self) -> pd.Series:
        """Each map's path, with its row where a file holds several maps."""
        return self.path.mask(self.path.duplicated(keep=False), [file.name for file in self.files])

    @cached_property
    def public(self) -> pd.DataFrame:
        """The columns that users see and may name in an option: ours, then their own."""
        return pd.concat([self.frame[PUBLIC], self.extra], axis=1)

    def find_column(self, name: str, option: str) -> str:
        """The public column that the value of an option means."""
        columns = [c for c in self.public if c != "path" and self.public[c].any()]
        if (column := match(column_key(name), columns)) is None:
            raise UsageError(
                f"{option} {name}: there is no such column. There are {listing(columns)}."
            )
        if (twin := f"participant_{column}") not in columns or column not in PUBLIC:
            return column
        if self.public[column].nunique() > 1:
            raise UsageError(
                f"{option} {name} could mean the maps' own {column} or the column of participants.tsv. "
                f"Write {twin} for the latter, or rename it."
            )
        return twin
