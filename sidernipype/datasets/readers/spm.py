"""SPM first-level folders: t-contrasts, which become z-maps, and each run's betas."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sidernipype.datasets.folders import Folders
from sidernipype.datasets.jobs import job_columns
from sidernipype.datasets.maps import Row
from sidernipype.utils.errors import DataError
from sidernipype.utils.files import require


def spm_rows(folders: list[Path], root: Path) -> Iterator[Row]:
    names = Folders(folders, root)
    for folder in folders:
        try:
            yield from _rows(folder, names)
        except (DataError, FileNotFoundError) as error:
            problem = str(error).removeprefix(f"{folder / 'SPM.mat'} ").rstrip(".")
            yield names.describe(folder) | {
                "path": str(folder / "SPM.mat"),
                "condition": "",
                "_problem": problem,
            }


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


def _rows(folder: Path, names: Folders) -> Iterator[Row]:
    model = _load(folder / "SPM.mat")
    scans = _texts(model.get("xY", {}).get("P", ""))
    row = names.describe(folder, *scans[:1]) | {"path": str(folder), "run": ""}
    if "Sess" not in model or "erdf" not in model["xX"]:
        yield row | {"condition": "", "_reason": "not an estimated first-level model"}
        return
    own_run = names.describe(folder)["run"]  # one model for each run, in a folder named after it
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
    for stem, stat, name, run in found:
        job = job_columns("spm", folder, files, stem, dof=float(model["xX"]["erdf"]))
        absent = (
            {} if files[stem] else {"_reason": f"SPM.mat lists {stem}, but its image is missing"}
        )
        yield row | job | absent | {"condition": name, "run": own_run or run, "_stat": stat}
