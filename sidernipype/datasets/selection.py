"""The maps of one analysis: its target's and its sources', chosen and labelled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sidernipype.config.options import Inputs, Options
from sidernipype.datasets.choosing import (
    check_one_origin,
    choose_space,
    choose_statistic,
    choose_variant,
)
from sidernipype.datasets.labels import assign_labels, rename_conditions
from sidernipype.datasets.maps import MapTable
from sidernipype.utils.errors import DataError, UsageError, listing, raise_together
from sidernipype.utils.names import capitalized, match


@dataclass(frozen=True)
class Selection:
    """The maps of one analysis, used or left out. `conditions` is empty if a number is predicted."""

    name: str
    target: str
    sources: list[str]
    conditions: list[str]
    maps: MapTable

    def to_json(self) -> dict[str, Any]:
        names = ("name", "target", "sources", "conditions")
        return {name: getattr(self, name) for name in names} | {"maps": self.maps.to_json()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Selection":
        return replace(cls(**content), maps=MapTable.of(**content["maps"]))

    @cached_property
    def used(self) -> MapTable:
        """In one order, whatever the input's: labelled target, sources, then unlabelled."""
        rows = self.maps.usable
        keys = rows.frame.assign(last=~rows.labelled, person=rows.people)
        order = ["last", "source", "person", "session", "run", "trial", "label", "path", "row"]
        return rows[keys.sort_values(order).index]

    @cached_property
    def labelled_target(self) -> MapTable:
        return self.used[(self.used.source == "") & self.used.labelled]


@dataclass(frozen=True)
class Part:
    """One experiment's maps. `any_number`: all its conditions are meant, however many."""

    name: str
    maps: MapTable
    any_number: bool = True
    conditions: dict[str, list[str]] | None = None

    def chosen(self, stat: str | None, conditions: list[str]) -> MapTable:
        check_one_origin(self.maps, self.name)
        theirs = [name for names in (self.conditions or {}).values() for name in names]
        return choose_statistic(self.maps, stat, theirs or conditions)


def check_problems(maps: MapTable) -> list[DataError]:
    pairs = zip(maps.usable.path, maps.usable.problem)
    return [DataError(f"{path} {problem}.") for path, problem in pairs if problem]


def select(
    target: Part, sources: list[Part], options: Options, inputs: Inputs, name: str | None = None
) -> Selection:
    conditions = options.conditions or (
        [] if options.label_column else list(target.conditions or {})
    )
    taken = target.maps.found.isin([number for source in sources for number in source.maps.found])
    if taken.all():
        raise UsageError(f"'{target.name}' cannot be its own source. Name another with --source.")
    tables: list[MapTable] = []
    for part in [replace(target, maps=target.maps[~taken]), *sources]:
        own = rename_conditions(
            part.chosen(inputs.stat, conditions), part.conditions or {}, part.name, conditions
        )
        tables.append(own.assign(source=part.name if tables else ""))
    maps = choose_space(MapTable.concat(tables), inputs.space)
    # A broken result hides its conditions, so it cannot be known to be unwanted.
    raise_together([*check_problems(maps[maps.condition == ""])])
    maps, classes = assign_labels(maps, target.name, options, conditions, target.any_number)
    names = [source.name for source in sources]
    joined = "And".join(capitalized(source.split(":", 1)[-1]) for source in names)
    name = name or target.name + (f"From{joined}" if sources else "")
    return Selection(name, target.name, names, classes, choose_variant(maps))


def select_listed(maps: MapTable, options: Options) -> Selection:
    """For a workflow's lists: the experiments other than the target are its sources."""
    maps = maps.assign(found=range(len(maps)))
    parts = {name: Part(name, rows) for name, rows in maps.split("experiment").items()}
    names = [match(name, parts) for name in options.task + options.source]
    if None in names or len(options.task) > 1 or (len(parts) > 1 and not options.task):
        raise UsageError(f"Set target to one of the experiments, which are {listing(parts)}.")
    target = names[0] if options.task else next(iter(parts))
    sources = names[len(options.task) :] or [name for name in parts if name != target]
    selection = select(parts[target], [parts[name] for name in sources], options, Inputs())
    raise_together([*check_problems(selection.maps)])
    return selection
