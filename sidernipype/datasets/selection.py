"""The maps of one analysis: its target's and its sources', chosen and labelled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from sidernipype.config.options import Inputs, Options
from sidernipype.datasets.choosing import (
    check_one_origin,
    choose_space,
    choose_statistic,
    choose_variant,
    usable,
)
from sidernipype.datasets.labels import assign_labels, rename_conditions
from sidernipype.datasets.maps import people_of
from sidernipype.utils.errors import DataError, UsageError, listing, raise_together
from sidernipype.utils.names import capitalized, match


@dataclass(frozen=True)
class Selection:
    """The maps of one analysis, used or left out. `conditions` is empty for regression.

    Besides the columns of `maps`, each has `_source` (empty for the target's) and `_label`. Once
    the maps are read, `_alike` groups people whose maps are alike, and `_far` marks outliers.
    """

    name: str
    target: str
    sources: list[str]
    conditions: list[str]
    maps: pd.DataFrame

    def to_json(self) -> dict[str, Any]:
        names = ("name", "target", "sources", "conditions")
        return {name: getattr(self, name) for name in names} | {"maps": self.maps.to_dict("list")}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Selection":
        return cls(**content | {"maps": pd.DataFrame(content["maps"], dtype=object)})

    @property
    def labelled_target(self) -> pd.DataFrame:
        return self.used[(self.used["_source"] == "") & (self.used["_label"] != "")]

    @cached_property
    def used(self) -> pd.DataFrame:
        """In one order, whatever the input's: labelled target, sources, then unlabelled."""
        rows = usable(self.maps)
        keys = rows.assign(_last=rows["_label"] == "", _person=people_of(rows))
        order = ["_last", "_source", "_person", "session", "run", "trial", "_label", "path", "_row"]
        return rows.loc[keys.sort_values(order).index]


@dataclass(frozen=True)
class Part:
    """One experiment's maps. `any_number`: all its conditions are meant, however many."""

    name: str
    maps: pd.DataFrame
    any_number: bool = True
    conditions: dict[str, list[str]] | None = None

    def chosen(self, stat: str | None, conditions: list[str]) -> pd.DataFrame:
        check_one_origin(self.maps, self.name)
        theirs = [name for names in (self.conditions or {}).values() for name in names]
        return choose_statistic(self.maps, stat, theirs or conditions)


def check_problems(maps: pd.DataFrame) -> list[DataError]:
    rows = usable(maps)[usable(maps)["_problem"] != ""]
    return [
        DataError(f"{path} {problem}.") for path, problem in rows[["path", "_problem"]].to_numpy()
    ]


def select(
    target: Part, sources: list[Part], options: Options, inputs: Inputs, name: str | None = None
) -> Selection:
    conditions = options.conditions or (
        [] if options.label_column else list(target.conditions or {})
    )
    taken = {index for source in sources for index in source.maps.index}
    if taken >= set(target.maps.index):
        raise UsageError(f"'{target.name}' cannot be its own source. Name another with --source.")
    parts = [replace(target, maps=target.maps[~target.maps.index.isin(taken)]), *sources]
    chosen = [part.chosen(inputs.stat, conditions) for part in parts]
    tables = [
        rename_conditions(maps, part.conditions or {}, part.name).assign(
            _source=part.name if i else ""
        )
        for i, (part, maps) in enumerate(zip(parts, chosen))
    ]
    maps = pd.concat(tables).rename_axis("_found").reset_index().assign(_target=target.name)
    maps = choose_space(maps, inputs.space)
    raise_together([*check_problems(maps[maps["condition"] == ""])])  # they hide their conditions
    maps, classes = assign_labels(maps, options, conditions, target.any_number)
    names = [source.name for source in sources]
    joined = "And".join(capitalized(source.split(":", 1)[-1]) for source in names)
    name = name or target.name + (f"From{joined}" if sources else "")
    return Selection(name, target.name, names, classes, choose_variant(maps))


def select_listed(maps: pd.DataFrame, options: Options) -> Selection:
    """For a workflow's lists: the experiments other than the target are its sources."""
    parts = {name: Part(name, rows) for name, rows in maps.groupby("experiment")}
    names = [match(name, parts) for name in options.task + options.source]
    if None in names or len(options.task) > 1 or (len(parts) > 1 and not options.task):
        raise UsageError(f"Set target to one of the experiments, which are {listing(parts)}.")
    target = names[0] if options.task else next(iter(parts))
    sources = names[len(options.task) :] or [name for name in parts if name != target]
    selection = select(parts[target], [parts[name] for name in sources], options, Inputs())
    raise_together([*check_problems(selection.maps)])
    return selection
