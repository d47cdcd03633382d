"""SPM first-level folders: t-contrasts, which become z-maps, and each run's betas."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sidernipype.datasets.jobs import Job
from sidernipype.datasets.maps import Map
from sidernipype.datasets.naming import FolderNames, distinct_contrasts
from sidernipype.datasets.reader import Folder, Reader
from sidernipype.utils.errors import DataError
from sidernipype.utils.files import require


class _Image(NamedTuple):
    stem: str
    statistic: str
    condition: str
    run: str
    reason: str


def _recognise(folder: Folder) -> list[Path]:
    return [path for path in folder.directories if os.path.lexists(f"{path}/SPM.mat")]


def _read(folders: list[Path], searched: Folder) -> Iterator[Map]:
    names = FolderNames(folders, searched.root)
    for folder in folders:
        try:
            yield from _maps(folder, names)
        except (DataError, FileNotFoundError) as error:
            problem = str(error).removeprefix(f"{folder / 'SPM.mat'} ").rstrip(".")
            yield replace(names.describe(folder), path=str(folder / "SPM.mat"), problem=problem)


def _load(path: Path) -> dict[str, Any]:
    from pymatreader import read_mat

    require(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # about MATLAB objects that we do not read
            return read_mat(path, variable_names=["SPM"])["SPM"]
    except Exception as error:
        raise DataError(f"{path} is not a readable SPM model ({error}). Copy it again.") from None


def _texts(value: Any) -> list[str]:
    """MATLAB's one-element arrays arrive as scalars, and names may hold newlines."""
    return [" ".join(str(item).split()) for item in np.atleast_1d(value)]


def _maps(folder: Path, names: FolderNames) -> Iterator[Map]:
    model = _load(folder / "SPM.mat")
    scans = _texts(model.get("xY", {}).get("P", ""))
    whole = names.describe(folder, *scans[:1])
    if "Sess" not in model or "erdf" not in model["xX"]:
        yield replace(whole, reason="not an estimated first-level model")
        return
    # Some labs fit a model for each run, in a folder that is named after it.
    sessions = {name.split()[0] for name in _texts(model["xX"]["name"])}
    own_run = whole.run if len(sessions) == 1 else ""
    found = [*_contrasts(model), *_betas(model)]
    files: dict[str, Path | None] = {"model": folder / "SPM.mat"}
    for stem, *_ in found:
        images = [folder / f"{stem}.{end}" for end in ("nii", "nii.gz", "img")]
        files[stem] = next((p for p in images if p.exists() or p.is_symlink()), None)
    whole.job = Job.of("spm", folder, files, dof=float(model["xX"]["erdf"]))
    for stem, stat, name, run, reason in found:
        reason = reason if files[stem] else f"SPM.mat lists {stem}, but its image is missing"
        yield replace(
            whole, condition=name, run=own_run or run, statistic=stat, item=stem, reason=reason
        )


def _contrasts(model: dict[str, Any]) -> Iterator[_Image]:
    if not isinstance(listed := model.get("xCon"), dict):
        return
    names, kinds = _texts(listed["name"]), _texts(listed["STAT"])
    weights = listed.get("c", range(len(names))) if len(names) > 1 else [0]
    sessions: dict[str, dict[int, tuple[str, Hashable]]] = defaultdict(dict)
    for number, (name, kind, own) in enumerate(zip(names, kinds, weights), 1):
        parts = re.fullmatch(r"(.*?)(?: - (?:All Sessions|Session (\d+)))?", name)
        if parts and kind == "T":
            sessions[parts[2] or ""][number] = parts[1], tuple(np.ravel(own))
    for run, contrasts in sessions.items():
        for number, (name, reason) in distinct_contrasts(contrasts).items():
            yield _Image(f"spmT_{number:04}", "z", name, run, reason)


def _betas(model: dict[str, Any]) -> Iterator[_Image]:
    basis, reason = _texts(model.get("xBF", {}).get("name", "hrf"))[0], ""
    if not basis.startswith("hrf"):
        reason = (
            f"with a basis such as FIR ('{basis}'), the first beta is not the response. Use "
            "t-contrasts over the time bins"
        )
    for number, name in enumerate(_texts(model["xX"]["name"]), 1):
        parts = re.fullmatch(r"Sn\((\d+)\) (.*)\*bf\(1\)", name)
        if parts and not re.search(r"\^\d+$", parts[2]):  # not a parametric modulator
            yield _Image(f"beta_{number:04}", "effect", parts[2], parts[1], reason)


READER = Reader("SPM", _recognise, _read)
