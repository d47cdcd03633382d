"""Every option, defined once: the command line, the study file and Python all fill these classes.

Only the standard library is imported until a value is checked, so that `--help` is instant.
"""

import re
from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.files import flatten


def option(default: Any, help: str, metavar: str | None = None, **extra: Any) -> Any:
    """A field with its help text. `least` is a lower limit; `flags` are further spellings."""
    metadata = {"default": default, "help": help, "metavar": metavar, **extra}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


_FOR_NEW_PEOPLE = ("preset", "searchlight", "figures")
#: The options that change what the scores answer. Each excludes the others, and those beside it.
_EXCLUDES = {
    "train_on": (*_FOR_NEW_PEOPLE, "source"),
    "cross": (*_FOR_NEW_PEOPLE, "source"),
    "within_subject": (*_FOR_NEW_PEOPLE, "search"),
    "weights": (
        *_FOR_NEW_PEOPLE,
        "source",
        "library",
        "method",
        "param",
        "search",
        "mask",
        "reduce",
        "atlas",
    ),
}


@dataclass(frozen=True)
class Options:
    """What to decode, and how"""

    task: list[str] = option(
        [], "the target experiments; default: each that is not a source, in turn", "TASK"
    )
    source: list[str] = option(
        [], "the source experiments, in the input or in the dataset NAME", "[NAME:]TASK"
    )
    train_on: list[str] = option(
        [], "train on these experiments alone, and test on the target", "[NAME:]TASK"
    )
    cross: bool = option(
        False, "train on each experiment and test on each other that shares two conditions"
    )
    within_subject: bool = option(
        False,
        "decode each person's held-out runs from their other runs, helped by the other people",
    )
    weights: list[Path] = option(
        [], "fit nothing, and score these on the target: our models, or any weight images", "FILE"
    )
    library: list[Path] = option(
        [], "datasets or tables to learn from, with any conditions; or a saved library", "PATH"
    )
    save_library: Path | None = option(None, "keep what was learned from --library", "FILE")
    conditions: list[str] = option(
        [], "what to tell apart; default: all in a table, the two that a dataset has", "CONDITION"
    )
    label_column: str | None = option(
        None, "decode this column of the table or of participants.tsv", "COLUMN"
    )
    label_type: Literal["auto", "classes", "numbers"] = option(
        "auto", "how to read --label-column; auto takes five or more distinct numbers for numbers"
    )
    covariates: list[str] = option(
        [], "columns to regress out of the maps, besides the site; none for not even that", "COLUMN"
    )
    family: str | None = option(
        None,
        "keep people with one value in one fold, or none; default: family or family_id",
        "COLUMN",
    )
    method: list[str] = option(["sider"], "all, or any of {methods}; default: sider", "NAME")
    param: dict[str, Any] = option(
        {}, "a method's parameter, such as sider.C=10 or sider.kernel=rbf", "METHOD.NAME=VALUE"
    )
    preset: Literal["default", "published"] = option(
        "default", "published: each paper's own settings"
    )
    adapt: bool = option(
        False, "each unlabelled person has the usual mix of conditions, so adapt to them"
    )
    folds: int | str | None = option(
        None,
        "folds of whole people; loso for one subject each; or a column, for each of its values; default: 5",
        "{N,loso,COLUMN}",
        least=2,
    )
    repeats: int | None = option(None, "how often to redraw the folds; default: 10", "N", least=1)
    search: Literal["coordinate", "grid", "none"] | None = option(
        None, "tune parameters on the training people: one at a time, or all together"
    )
    permutations: int | None = option(
        None, "for p-values; 0 for none; default: 1000 for sider and the plain SVMs", "N", least=0
    )
    mask: Path | None = option(
        None, "the voxels to use; default: those with data in most of the target's maps", "FILE"
    )
    reduce: Path | None = option(
        None,
        "turn images into features: means over its regions, or loadings on its volumes",
        "FILE",
    )
    atlas: list[Path] = option(
        [], "also decode in each region of a label image, or in each of several masks", "FILE"
    )
    searchlight: float | None = option(
        None, "also decode in every sphere of this radius", "MM", least=0.1
    )
    mesh: list[Path] = option(
        [], "surfaces to draw surface maps on, left then right; fsaverage needs none", "FILE"
    )
    figures: bool = option(
        False, "also draw the papers' figures: sensitivity, convergence, ensemble size"
    )
    random_seed: int = option(
        0, "seeds the folds, permutations and ensembles; default: 0", "N", least=0
    )

    def __post_init__(self) -> None:
        if self.no_covariates and len(self.covariates) > 1:
            raise UsageError(
                "--covariates none cannot stand beside a column. Give one or the other."
            )
        given = {
            spec.name
            for spec in fields(self)
            if getattr(self, spec.name) not in (spec.metadata["default"], "none")
        }
        for name in filter(given.__contains__, _EXCLUDES):
            if other := sorted(given & {*_EXCLUDES, *_EXCLUDES[name]} - {name}):
                raise UsageError(
                    f"{flag(name)} cannot be combined with {flag(other[0])}. Drop one of the two."
                )

    @property
    def question(self) -> str:
        """What the scores answer, by the name of its option; `decode` is for new people of the target."""
        return next((name for name in _EXCLUDES if getattr(self, name)), "decode")

    @property
    def masking(self) -> dict[str, Any]:
        """The options that the matrix of maps depends on."""
        return {name: getattr(self, name) for name in ("preset", "mask", "reduce", "library")}

    @property
    def fold_column(self) -> str | None:
        return self.folds if isinstance(self.folds, str) and self.folds != "loso" else None

    @property
    def no_covariates(self) -> bool:
        return "none" in map(str.casefold, self.covariates)

    @property
    def groups_relatives(self) -> bool:
        return (self.family or "").casefold() != "none"


@dataclass(frozen=True)
class Inputs:
    """Where the maps come from"""

    dataset: dict[str, Path] = option(
        {}, "another BIDS dataset or table to take sources from", "NAME=PATH"
    )
    derivatives: list[Path] = option(
        [], "the folders with INPUT's first-level results or preprocessed runs", "DIR", flags=["-d"]
    )
    features: list[str] = option(
        [],
        "the table's columns that are the map, such as 'roi_*'; it then needs no path",
        "PATTERN",
    )
    participant_label: list[str] = option(
        [], "only these subjects of INPUT", "LABEL", flags=["--participant_label"]
    )
    bids_filter_file: Path | None = option(
        None, "a JSON file of the entities that INPUT's maps must have", "FILE"
    )
    bids_database_dir: Path | None = option(
        None, "a saved PyBIDS index of INPUT; it is made if it is not there", "DIR"
    )
    space: list[str] = option(
        [], "the template of the maps; name several to allow mixing them", "NAME"
    )
    stat: Literal["z", "t", "effect"] | None = option(
        None, "which statistic; default: the first of these that has the conditions"
    )
    confounds: list[str] = option(
        [],
        "first-level confound columns or patterns, or none; default: motion and non-steady-state volumes",
        "COLUMN",
    )
    smoothing_fwhm: float | None = option(
        None, "first-level smoothing; default: none", "MM", least=0
    )
    per_trial: bool = option(
        False, "a first-level map for each trial, not for each run and condition"
    )


@dataclass(frozen=True)
class Resources:
    """How to run"""

    work_dir: Path | None = option(
        None, "keep intermediate results here, and reuse them", "DIR", flags=["-w"]
    )
    nprocs: int | None = option(
        None,
        "CPUs to use in all; default: as many as this job may",
        "N",
        least=1,
        flags=["--n_cpus", "--n-cpus", "--nthreads"],
    )
    omp_nthreads: int | None = option(
        None, "most threads in one step; default: --nprocs, up to 8", "N", least=1
    )
    mem: str | None = option(
        None,
        "memory to stay within, in MB or with a unit, as in 8G; default: what is free",
        "SIZE",
        flags=["--mem-mb", "--mem_mb"],
    )
    use_plugin: Path | None = option(
        None, "a YAML file with nipype's plugin and plugin_args", "FILE"
    )
    slurm: bool = option(False, "submit the long steps as SLURM jobs")
    dry_run: bool = option(False, "show what was found and what would run, and write nothing")


GROUPS = (Options, Inputs, Resources)
#: The options of the first-level model.
FIRST_LEVEL = ("confounds", "smoothing_fwhm", "per_trial")
#: The options that decide which maps an analysis has, and what their labels are.
SELECTING = (
    "task",
    "source",
    "train_on",
    "within_subject",
    "weights",
    "conditions",
    "label_column",
    "label_type",
)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def choices(spec: Field) -> tuple[str, ...] | None:
    """The values of an option that takes nothing but one of a few words."""
    kinds = [spec.type] if get_origin(spec.type) is Literal else get_args(spec.type)
    kinds = [kind for kind in kinds if kind is not type(None)]
    return get_args(kinds[0]) if len(kinds) == 1 and get_origin(kinds[0]) is Literal else None


def build[Group: (Options, Inputs, Resources)](
    group: type[Group], values: Mapping[str, Any], base: Path = Path()
) -> Group:
    """The options of one group among `values`, checked. Paths are relative to `base`."""
    known = (spec for spec in fields(group) if values.get(spec.name) is not None)
    return group(**{spec.name: _convert(spec, values[spec.name], base) for spec in known})


def checked[Group: (Options, Inputs, Resources)](
    group: type[Group], values: Mapping[str, Any]
) -> Group:
    """As `build`, where nothing but this group's options is expected."""
    reject_unknown(values, names_of(group), "The analysis")
    return build(group, values)


def reject_unknown(values: Mapping[str, Any], known: list[str], where: str) -> None:
    if unknown := [key for key in values if key not in known]:
        raise UsageError(f"{where} has no key {listing(unknown)}. It takes {listing(known, 50)}.")


def names_of(*groups: type) -> list[str]:
    return [spec.name for group in groups for spec in fields(group)]


def _convert(spec: Field, value: Any, base: Path) -> Any:
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    if not isinstance(value, dict):  # One value will do for a list, and a list of one for a value.
        items = flatten(value)
        value = items if get_origin(spec.type) in (list, dict) or len(items) != 1 else items[0]
    if get_origin(spec.type) is dict:
        value = _pairs(spec, value)
    kind: Any = spec.type
    if {int, str} <= set(get_args(kind)) and re.fullmatch(r"[-\d.]+", str(value)):
        kind = int
    config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
    try:
        value = TypeAdapter(kind, config=config).validate_python(value)
    except ValidationError as error:
        causes = "; or ".join(problem["msg"].lower() for problem in error.errors())
        raise UsageError(f"{flag(spec.name)} {value}: {causes}.") from None
    if isinstance(value, int | float) and value < spec.metadata.get("least", 0):
        raise UsageError(f"{flag(spec.name)} {value}: must be at least {spec.metadata['least']}.")
    return _anchored(value, base)


def _pairs(spec: Field, value: Any) -> dict[str, Any]:
    """`a.b=c` words, or nested tables, to one flat mapping."""
    if isinstance(value, dict):
        nested = {k: v if isinstance(v, dict) else {None: v} for k, v in value.items()}
        return {f"{k}.{n}" if n else k: v for k, inner in nested.items() for n, v in inner.items()}
    if wrong := [word for word in value if "=" not in str(word)]:
        raise UsageError(f"{flag(spec.name)} {wrong[0]}: write it as {spec.metadata['metavar']}.")
    return dict(word.split("=", 1) for word in value)


def _anchored(value: Any, base: Path) -> Any:
    if isinstance(value, list):
        return [_anchored(item, base) for item in value]
    if isinstance(value, dict):
        return {key: _anchored(item, base) for key, item in value.items()}
    return (base / value.expanduser()).absolute() if isinstance(value, Path) else value


def layered(group: Any, layers: list[tuple[dict[str, Any], Path]]) -> Any:
    """Later layers override earlier ones; parameters and datasets do so one by one."""
    merged: dict[str, Any] = {}
    for values, base in layers:
        for name, value in asdict(build(group, values, base)).items():
            if values.get(name) is not None:
                merged[name] = merged.get(name, {}) | value if isinstance(value, dict) else value
    return group(**merged)
