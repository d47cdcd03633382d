"""FSL FEAT folders: first-level runs, and higher levels that combine one subject's runs."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from sidernipype.datasets.feat_files import (
    FSL_TEMPLATE,
    matrix_of,
    registration,
    settings_of,
    template_of,
    text_of,
    was_in_template,
    zstats_of,
)
from sidernipype.datasets.jobs import Job
from sidernipype.datasets.maps import Map
from sidernipype.datasets.naming import FolderNames, distinct_contrasts, named_in
from sidernipype.datasets.reader import Folder, Reader
from sidernipype.utils.errors import UserError
from sidernipype.utils.files import require
from sidernipype.utils.names import space_in, subject_key


def _recognise(folder: Folder) -> list[Path]:
    return [path for path in folder.directories if path.suffix in (".feat", ".gfeat")]


def _read(folders: list[Path], searched: Folder) -> Iterator[Map]:
    names = FolderNames(folders, searched.root)
    finished = {folder for folder in folders if any(folder.glob("stats/zstat*")) or _copes(folder)}
    higher = {f for f in finished if _copes(f) or os.path.lexists(f / "design.lev")}
    lower = FolderNames([path for folder in higher for path in _inputs_of(folder)], Path("/"))
    # If no run was registered at all, --space says which template they were in.
    stated = (
        ""
        if any(f.joinpath("reg").exists() for f in folders)
        else "".join(searched.inputs.space[:1])
    )
    # FEAT adds a + to the name of each rerun.
    latest = {
        _without_pluses(folder): folder for folder in sorted(finished, key=lambda f: len(f.name))
    }
    for folder in folders:
        if folder not in finished:
            yield replace(names.describe(folder), reason="FEAT did not finish: there is no z-map")
            continue
        try:
            maps = list(
                _higher_level(folder, names, lower)
                if folder in higher
                else _first_level(folder, names, stated)
            )
        except UserError as error:
            maps = [replace(names.describe(folder), problem=f"cannot be read: {error}".rstrip("."))]
        rerun = latest[_without_pluses(folder)]
        for found in maps:
            reason = f"rerun as {rerun.name}" if rerun != folder else found.reason
            yield replace(found, statistic="z", reason=reason)


def _without_pluses(folder: Path) -> Path:
    return folder.with_name(folder.stem.rstrip("+") + folder.suffix)


def _copes(folder: Path) -> list[Path]:
    return sorted(folder.glob("cope*.feat"), key=lambda path: (len(path.name), path.name))


def _first_level(folder: Path, names: FolderNames, stated: str) -> Iterator[Map]:
    settings, files, zstats = settings_of(folder), registration(folder), zstats_of(folder)
    run = names.describe(
        folder, settings.get("feat_files(1)", ""), settings.get("fmri(outputdir)", "")
    )
    if files:
        template = Path(settings.get("fmri(regstandard)", "MNI152")).name
        run.space = FSL_TEMPLATE if template.startswith("MNI152") else space_in(template)
    elif files is None and zstats:
        first = require(zstats[min(zstats)])
        if not was_in_template(settings, first, run.space or stated):
            run.problem = (
                "has no registration to standard space. Run FEAT's registration, or drop it. If all "
                "runs were in a template already, name it with --space"
            )
    run.job = Job.of(
        "feat", folder, (files or {}) | {f"map{n}": path for n, path in zstats.items()}
    )
    for number, (name, reason) in _contrast_names(folder, settings, list(zstats)).items():
        yield replace(run, condition=name, item=f"map{number}", reason=reason)


def _contrast_names(
    folder: Path, settings: dict[str, str], numbers: list[int]
) -> dict[int, tuple[str, str]]:
    titles, _, matrix = text_of(folder / "design.con").partition("/Matrix")
    named = dict(re.findall(r'(?m)^/ContrastName(\d+)[ \t]+"?(.*?)"?[ \t\r]*$', titles))
    weights = dict(enumerate((tuple(line.split()) for line in matrix.strip().splitlines()), 1))
    names = {
        n: named.get(str(n)) or settings.get(f"fmri(conname_real.{n})", "").strip() for n in numbers
    }
    return distinct_contrasts({n: (names[n] or f"zstat{n}", weights.get(n, n)) for n in numbers})


def _inputs_of(folder: Path) -> list[Path]:
    """The lower-level results that went into a higher level, in the order of its design."""
    for own in (*_copes(folder)[:1], folder):
        with contextlib.suppress(UserError):  # Reading the folder's maps will report it.
            settings = settings_of(own)
            keys = takewhile(settings.__contains__, (f"feat_files({n})" for n in count(1)))
            # The inputs may be given as the images within those results.
            if paths := [Path("/", re.sub(r"(\.g?feat)/.*", r"\1", settings[key])) for key in keys]:
                return paths
    return []


def _higher_level(folder: Path, names: FolderNames, lower: FolderNames) -> Iterator[Map]:
    copes = dict(enumerate(_copes(folder) or [folder], 1))
    titles = {
        n: (text_of(cope / "design.lev").strip() or cope.stem, n) for n, cope in copes.items()
    }
    if not (runs := [lower.describe(path) for path in _inputs_of(folder)]):
        for path in filter(os.path.islink, (copes[1] / "design.fsf", folder / "design.fsf")):
            require(path)
    for cope, (name, _) in zip(copes.values(), distinct_contrasts(titles).values()):
        weights = matrix_of(cope / "design.con") @ np.linalg.pinv(matrix_of(cope / "design.mat"))
        for number, path in zstats_of(cope).items():
            own = weights[number - 1] / abs(weights[number - 1]).max()
            used = [run for run, weight in zip(runs, own) if abs(weight) > 1e-6]
            found = _combined(names.describe(folder), used)
            if (own < -1e-6).any():
                found.reason = "a difference between runs or people, not a map of one subject"
            found.job, found.item = Job.of("feat", path, {"map": path}), "map"
            # After a faked registration, the template is unknown.
            found.space = found.space or FSL_TEMPLATE * (template_of(path) == FSL_TEMPLATE)
            yield replace(found, path=str(path), condition=name, level="higher")


def _combined(own: Map, runs: list[Map]) -> Map:
    """A higher-level map has the subject and session that all its runs share, whatever its own name."""
    if not runs:
        return replace(own, run="")
    if len({subject_key(run.subject) for run in runs}) > 1:
        return replace(
            own,
            subject="",
            run="",
            problem="",
            reason="a contrast that spans people is not a map of one subject",
        )
    named = [named_in(run.path).get("experiment", "") for run in runs]
    sessions, spaces = ({getattr(run, name) for run in runs} for name in ("session", "space"))
    return replace(
        own,
        subject=runs[0].subject,
        problem=runs[0].problem,
        experiment=named[0] if named[0] and len(set(named)) == 1 else own.experiment,
        session=(runs[0].session or own.session) if len(sessions) == 1 else "",
        space=(runs[0].space or own.space) if len(spaces) == 1 else own.space,
        run=runs[0].run if len(runs) == 1 else "",
    )


READER = Reader("FEAT", _recognise, _read)
