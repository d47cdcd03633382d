"""The maps of one analysis: its target's and its sources', chosen and labelled."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any

from sidernipype.config.options import Inputs, Options
from sidernipype.datasets.choosing import (
    check_one_origin,
    choose_space,
    choose_statistic,
    choose_variant,
)
from sidernipype.datasets.holdouts import without_undecodable
from sidernipype.datasets.labels import assign_labels, rename_conditions
from sidernipype.datasets.maps import MapTable
from sidernipype.utils.errors import DataError, UsageError, listing, raise_together
from sidernipype.utils.names import capitalized, match, match_all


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
    def from_json(cls, content: dict[str, Any]) -> Selection:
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


def common_conditions(parts: list[Part], options: Options) -> list[str]:
    """The first part's conditions that all the others have too. With --conditions, those among them."""
    names = [
        rename_conditions(p.maps, p.conditions or {}, p.name, options.conditions).usable.label
        for p in parts
    ]
    common = options.conditions or list(parts[0].conditions or sorted(set(names[0]) - {""}))
    for own in names:
        common = [name for name in common if name in match_all(common, own)]
    return common


def _conditions_to_carry(target: Part, trained_on: list[Part], options: Options) -> list[str]:
    common = common_conditions([target, *trained_on], options)
    if len(common) < 2:
        each = (
            f"'{p.name}' has {listing(sorted(set(p.conditions or p.maps.condition)))}"
            for p in [target, *trained_on]
        )
        raise DataError(
            f"--train-on needs two conditions in common: {', and '.join(each)}. Give them the same "
            "names in a study file."
        )
    # A dataset's conditions have to be chosen, unless there are just two.
    return common if target.any_number or len(common) == 2 else []


def check_problems(maps: MapTable) -> list[DataError]:
    pairs = zip(maps.usable.path, maps.usable.problem)
    return [DataError(f"{path} {problem}.") for path, problem in pairs if problem]


def select(target: Part, sources: list[Part], options: Options, inputs: Inputs) -> Selection:
    conditions = options.conditions or (
        [] if options.label_column else list(target.conditions or {})
    )
    taken = target.maps.found.isin([number for source in sources for number in source.maps.found])
    if taken.all():
        option = "--train-on" if options.train_on else "--source"
        raise UsageError(f"'{target.name}' cannot be its own source. Name another with {option}.")
    if options.train_on and not (options.conditions or options.label_column):
        conditions = _conditions_to_carry(target, sources, options)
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
    link = "TrainedOn" if options.train_on else "From"
    name = target.name + (link + joined if sources else "")
    maps = without_undecodable(choose_variant(maps), classes, options)
    return Selection(name, target.name, names, classes, maps)


def pairs_of(parts: list[Part], options: Options) -> list[tuple[Part, Options]]:
    """For --cross: each target, with the options that train on one other part."""
    pairs = []
    for target, other in permutations(parts, 2):
        own = replace(options, task=[target.name], train_on=[other.name], cross=False)
        if options.label_column:
            pairs.append((target, own))
        elif len(common := common_conditions([target, other], options)) > 1:
            pairs.append((target, replace(own, conditions=common if options.conditions else [])))
    if not pairs:
        raise DataError(
            f"--cross needs two experiments with two conditions in common, and {listing(p.name for p in parts)} "
            "have none. Give their conditions the same names in a study file."
        )
    return pairs


def listed_parts(maps: MapTable) -> dict[str, Part]:
    maps = maps.assign(found=range(len(maps)))
    return {name: Part(name, rows) for name, rows in maps.split("experiment").items()}


def select_listed(maps: MapTable, options: Options) -> Selection:
    """For a workflow's lists: the experiments other than the target are its sources."""
    parts, given = listed_parts(maps), options.train_on or options.source
    others = [match(name, parts) for name in given]
    targets = [match(name, parts) for name in options.task] or [n for n in parts if n not in others]
    if None in others + targets or len(targets) != 1:
        raise UsageError(f"Set target to one of the experiments, which are {listing(parts)}.")
    sources = [parts[str(name)] for name in others or [n for n in parts if n not in targets]]
    selection = select(parts[str(targets[0])], sources, options, Inputs())
    raise_together([*check_problems(selection.maps)])
    return selection
