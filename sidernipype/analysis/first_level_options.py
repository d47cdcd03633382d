"""The first-level options: those that an earlier run leaves in force, and those that made the maps."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sidernipype.config.options import FIRST_LEVEL, Inputs, flag
from sidernipype.config.study import Study
from sidernipype.datasets.entities import parse_entities
from sidernipype.datasets.maps import MapTable
from sidernipype.images.participant import our_record
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.files import digest, sidecar_of
from sidernipype.utils.names import loose

_DEFAULTS = {name: getattr(Inputs(), name) for name in FIRST_LEVEL}


def _options_in(settings: dict[str, Any]) -> dict[str, Any]:
    """Empty for a map that no first-level model of ours made."""
    return {name: settings[name] for name in FIRST_LEVEL if name in settings}


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({digest(value): value for value in values}.values())


def with_earlier_options(study: Study, output_dir: Path) -> Study:
    """First-level options that are not given stay as `participant` had them."""
    sidecars = [
        p
        for start in ("sub-*", "datasets/*/sub-*")
        for p in output_dir.glob(f"{start}/**/*_statmap.json")
    ]
    tasks = {
        loose(name.split(":")[-1])
        for _, own in study.analyses
        for name in own.task + own.source + own.train_on
    }
    asked = [p for p in sidecars if loose(parse_entities(p, p.parent).get("task", "")) in tasks]
    earlier = [
        own for p in asked or sidecars if (own := _options_in(our_record(p).get("Settings", {})))
    ]
    kept: dict[str, Any] = {}
    for name in (name for name in FIRST_LEVEL if getattr(study.inputs, name) == _DEFAULTS[name]):
        if len(values := _distinct(own[name] for own in earlier)) > 1:
            raise UsageError(
                f"The maps in {output_dir} were made with differing {flag(name)}: {listing(map(str, values))}. "
                "Give the one that you want, or run `participant` again for all of them."
            )
        kept |= {name: values[0]} if values else {}
    return replace(study, inputs=replace(study.inputs, **kept))


def options_that_made(maps: MapTable) -> dict[str, list[dict[str, Any]]]:
    """By experiment, the distinct first-level options of the maps that our model made or will make."""
    found: dict[str, list] = {}
    for one in maps.frame[maps.features == ""].itertuples():
        settings = (
            one.job.settings if one.job else our_record(sidecar_of(one.path)).get("Settings", {})
        )
        if own := _options_in(settings):
            found.setdefault(one.experiment, []).append(own)
    return {name: _distinct(own) for name, own in found.items()}


def check_applied(given: Inputs, made: dict[str, list[dict[str, Any]]], maps: MapTable) -> None:
    """Refuse an option that was given, and that made none of the maps."""
    for name in FIRST_LEVEL if len(maps) else ():
        value = getattr(given, name)
        if value and not any(one[name] == value for own in made.values() for one in own):
            raise UsageError(
                f"{flag(name)} cannot apply: it is for preprocessed runs, and maps such as "
                f"{maps.path.iloc[0]} come from a finished first level. Drop the option, or name "
                "fMRIPrep's folder with -d."
            )


def provenance(made: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """Each option's value, where all maps that a model made have the same; and all of them."""
    shared = _distinct(one for own in made.values() for one in own)
    return (shared[0] if len(shared) == 1 else _DEFAULTS) | {"first_level": made}
