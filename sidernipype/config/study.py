"""What to analyse: the input, the study file, and the options that override it."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bids import BIDSLayout

from sidernipype.config.options import Inputs, Options, build, layered, names_of, reject_unknown
from sidernipype.utils.errors import DataError, MissingInputError, UsageError
from sidernipype.utils.files import as_path, read_text

FORMAT = 1


@dataclass(frozen=True)
class Experiment:
    """A named part of a dataset or table. `conditions` maps our names to the ones in the data."""

    path: Path
    #: The names that its task may have. The first that the data has is used.
    task: list[str] = field(default_factory=list)
    derivatives: list[Path] = field(default_factory=list)
    conditions: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """`analyses` are (name, options); one with several tasks, or none, stands for several."""

    path: Path
    inputs: Inputs
    analyses: list[tuple[str | None, Options]]
    experiments: dict[str, Experiment] = field(default_factory=dict)
    #: The user's own `BIDSLayout` of `path`, if that was the input.
    layout: Any = None


def load_study(input: Any, **options: Any) -> Study:
    """The study that a dataset, table, study file or `BIDSLayout` stands for, under these options."""
    reject_unknown(options, names_of(Options, Inputs), "The study")
    layout = input if isinstance(input, BIDSLayout) else None
    path = as_path(layout.root if layout else input, "input")
    if not path.exists():
        raise MissingInputError(f"{path} does not exist. Give a dataset, a table or a study file.")
    given = {name: value for name, value in options.items() if value is not None}
    if path.suffix.lower() == ".toml":
        return _read_study_file(path, given)
    return Study(path, build(Inputs, given), [(None, build(Options, given))], layout=layout)


def _read_study_file(path: Path, overrides: dict[str, Any]) -> Study:
    try:
        shared = _section(tomllib.loads(read_text(path)), path.name)
    except tomllib.TOMLDecodeError as error:
        raise DataError(f"{path} is not valid TOML: {error}.") from None
    settings = names_of(Options, Inputs)
    reject_unknown(shared, ["format", "experiments", "analyses", *settings], path.name)
    if str(version := shared.get("format", FORMAT)) != str(FORMAT):
        raise UsageError(f"{path} has format {version}, and this release reads format {FORMAT}.")
    described = _section(shared.get("experiments", {}), f"[experiments] of {path.name}", False)
    experiments = {name: _experiment(name, entry, path) for name, entry in described.items()}
    if not experiments:
        raise UsageError(f"{path} names no data. Add an [experiments.NAME] table with a path.")
    if not isinstance(entries := shared.get("analyses") or [{}], list):
        raise UsageError(f"In {path}, write [[analyses]] with two brackets.")
    analyses, inputs = [], []
    for number, entry in enumerate(entries, 1):
        own = _section(entry, where := f"Analysis {number} of {path.name}")
        reject_unknown(own, ["name", "target", "sources", *settings], where)
        own = {{"target": "task", "sources": "source"}.get(k, k): v for k, v in own.items()}
        layers = [(shared, path.parent), (own, path.parent), (overrides, Path())]
        inputs.append(layered(Inputs, layers))
        analyses.append((own, layered(Options, layers)))
    if any(other != inputs[0] for other in inputs):
        raise UsageError(f"In {path}, options that choose or make maps belong above all tables.")
    if "task" in overrides and not analyses[0][1].cross:
        analyses = _only_targets(analyses)
    named = [(own.get("name") and str(own["name"]), options) for own, options in analyses]
    return Study(path, inputs[0], named, experiments)


def _only_targets(analyses: list[tuple[dict, Options]]) -> list[tuple[dict, Options]]:
    """`--task` picks the analyses with that target; a target without one gets a plain analysis."""
    picked = []
    for task in analyses[0][1].task:
        matching = [(own, o) for own, o in analyses if task in build(Options, own).task]
        for own, options in matching or [({}, analyses[0][1])]:
            sources = [source for source in options.source if source != task]
            picked.append((own, replace(options, task=[task], source=sources)))
    return picked


def _section(value: Any, where: str, has_options: bool = True) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table of keys and values.")
    return {key.replace("-", "_") if has_options else key: item for key, item in value.items()}


def _experiment(name: str, entry: Any, path: Path) -> Experiment:
    values = _section(entry, where := f"[experiments.{name}] of {path.name}")
    reject_unknown(values, names_of(Experiment), where)
    if not isinstance(values.get("path"), str):
        raise UsageError(f"{where} needs a path to a dataset or a table.")
    conditions = values.get("conditions", {})
    if isinstance(conditions, list):
        conditions = {str(condition): condition for condition in conditions}
    conditions = _section(conditions, f"conditions in {where}", False)
    return Experiment(
        path.parent / Path(values["path"]).expanduser(),
        build(Options, {"task": values.get("task")}).task,
        build(Inputs, values, path.parent).derivatives,
        {k: list(map(str, v if isinstance(v, list) else [v])) for k, v in conditions.items()},
    )
