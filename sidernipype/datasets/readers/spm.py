"""SPM first-level folders: t-contrasts, which become z-maps, and each run's betas."""

import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sidernipype.datasets.jobs import Job
from sidernipype.datasets.maps import Map
from sidernipype.datasets.naming import FolderNames
from sidernipype.datasets.reader import Folder, Reader
from sidernipype.utils.errors import DataError
from sidernipype.utils.files import require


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
    whole = replace(names.describe(folder, *scans[:1]), run="")
    if "Sess" not in model or "erdf" not in model["xX"]:
        yield replace(whole, reason="not an estimated first-level model")
        return
    # Some labs fit a model for each run, in a folder that is named after it.
    own_run = names.describe(folder).run
    found = []
    contrasts = model["xCon"] if isinstance(model.get("xCon"), dict) else {"name": [], "STAT": []}
    for number, (name, stat) in enumerate(
        zip(_texts(contrasts["name"]), _texts(contrasts["STAT"])), 1
    ):
        parts = re.fullmatch(r"(.*?)(?: - (?:All Sessions|Session (\d+)))?", name)
        if parts and stat == "T":
            found.append((f"spmT_{number:04}", "z", parts[1], parts[2] or ""))
    columns = [
        re.fullmatch(r"Sn\((\d+)\) (.*)\*bf\(1\)", name) for name in _texts(model["xX"]["name"])
    ]
    for number, parts in enumerate(columns, 1):
        if parts and not re.search(r"\^\d+$", parts[2]):  # not a parametric modulator
            found.append((f"beta_{number:04}", "effect", parts[2], parts[1]))
    files: dict[str, Path | None] = {"model": folder / "SPM.mat"}
    for stem, *_ in found:
        images = [folder / f"{stem}.{end}" for end in ("nii", "nii.gz", "img")]
        files[stem] = next((p for p in images if p.exists() or p.is_symlink()), None)
    whole.job = Job.of("spm", folder, files, dof=float(model["xX"]["erdf"]))
    for stem, stat, name, run in found:
        reason = "" if files[stem] else f"SPM.mat lists {stem}, but its image is missing"
        yield replace(
            whole, condition=name, run=own_run or run, statistic=stat, item=stem, reason=reason
        )


READER = Reader("SPM", _recognise, _read)
