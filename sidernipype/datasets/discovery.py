"""Find every map in a dataset, a folder of results or a table."""

import os
import re
from collections import defaultdict
from pathlib import Path

import pandas as pd

from sidernipype.config.options import Inputs
from sidernipype.datasets.filters import RowFilter
from sidernipype.datasets.listed import read_maps_table
from sidernipype.datasets.maps import Row, as_maps
from sidernipype.datasets.participants import join_participants
from sidernipype.datasets.readers.feat import feat_rows
from sidernipype.datasets.readers.fmriprep import run_rows
from sidernipype.datasets.readers.spm import spm_rows
from sidernipype.datasets.readers.statmaps import keep_one_level, statmap_rows
from sidernipype.utils.errors import MissingInputError, UsageError, listing

_STATMAP = re.compile(r"[^.].*_statmap\.(nii|nii\.gz|dscalar\.nii|(func\.|shape\.)?gii|img)")
_RUN = re.compile(r"[^.].*_desc-preproc_bold\.nii(\.gz)?")
_NOT_TABLES = {".nii", ".gz", ".gii", ".img", ".xlsx", ".xls", ".ods", ".mat", ".zip"}
_NOT_RESULTS = {"derivatives", "sourcedata", "code", "datasets", "group", "figures"}


def is_table(path: Path) -> bool:
    return not path.is_dir()


def find_maps(
    path: Path, inputs: Inputs, output_dir: Path | None = None, needs_condition: bool = True
) -> pd.DataFrame:
    """The table of maps, with covariates. `output_dir` is searched only if nothing else is found."""
    if not path.exists():
        raise MissingInputError(f"{path} does not exist. Give a dataset or a table of maps.")
    if path.is_file() and path.suffix.lower() in _NOT_TABLES:
        raise UsageError(
            f"{path} is not a dataset or a table. List the maps in a .tsv or .csv file."
        )
    admits = RowFilter(inputs)
    if is_table(path):
        maps = read_maps_table(path, needs_condition)
        maps = maps[[admits(row) for row in maps.to_dict("records")]]
        folders = [path.parent] if maps["dataset"].nunique() < 2 else []
    else:
        rows = _folder_rows(path, inputs, output_dir, admits)
        maps = as_maps(rows).drop(columns=["_entities", "_level"], errors="ignore")
        maps["experiment"] = maps["experiment"].replace("", path.resolve().name.split(".")[0])
        folders = [path, raw_root(path)]
    for people in (
        folder / name for folder in folders for name in ("participants.tsv", "participants.csv")
    ):
        if people.exists() and people != path and len(maps):
            return join_participants(maps, people)
    return maps


def raw_root(path: Path) -> Path:
    """The dataset that a derivative lies in, or else the folder itself."""
    return next((p.parent for p in [path, *path.parents][:3] if p.name == "derivatives"), path)


def _folder_rows(
    path: Path, inputs: Inputs, output_dir: Path | None, admits: RowFilter
) -> list[Row]:
    roots = [_derivative(root) for root in inputs.derivatives] or [path, *_derivatives_of(path)]
    found = {root: _survey(root, output_dir) for root in roots if not _same(root, output_dir)}
    if (
        not any(found.values())
        and output_dir
        and (len(found) < len(roots) or not inputs.derivatives)
    ):
        found = {output_dir: _survey(output_dir, None)}
    if not any(found.values()):
        raise MissingInputError(
            f"{listing(inputs.derivatives or [path])} holds no statistical maps, FEAT or SPM results, "
            "or preprocessed runs. Preprocess the raw data with fMRIPrep, and pass its output with -d. "
            "Maps with other names can be listed in a table, which is then the input."
        )
    rows: list[Row] = []
    for root, kinds in found.items():
        for kind, read in (("BIDS", statmap_rows), ("FEAT", feat_rows), ("SPM", spm_rows)):
            own = [row for row in read(kinds.get(kind, []), root) if admits(row)]
            keep_one_level(own)
            rows += [row | {"_origin": f"{root} ({kind})"} for row in own]
    finished = {row["experiment"] for row in rows if not row.get("_reason")}
    for root, kinds in found.items():
        runs = [
            run
            for run in kinds.get("runs", [])
            if admits.subject(run.name.split("_")[0])
            and not any(f"_task-{task}_" in run.name or not task for task in finished)
        ]
        own = list(run_rows(runs, root, raw_root(path), inputs)) if runs else []
        rows += [row | {"_origin": f"{root} (runs)"} for row in own if admits(row)]
    return rows


def _same(path: Path, other: Path | None) -> bool:
    return other is not None and path.resolve() == other.resolve()


def _derivative(root: Path) -> Path:
    if not root.exists() and "=" in str(root):  # fMRIPrep's NAME=PATH, made absolute as a whole
        root = Path(str(root).split("=", 1)[1]).absolute()
    if not root.is_dir():
        raise MissingInputError(f"-d {root} is not a folder. Correct the path.")
    return root


def _derivatives_of(path: Path) -> list[Path]:
    folders = sorted(p for p in (path / "derivatives").glob("[!.]*") if p.is_dir())
    directly = [f for f in folders if re.match(r"sub-?\d|sub-|node-|.*\.g?feat$", f.name)]
    return [path / "derivatives"] if directly else folders


def _survey(root: Path, output_dir: Path | None) -> dict[str, list[Path]]:
    """One walk through a folder, for every kind of result."""
    kinds: dict[str, list[Path]] = defaultdict(list)
    visited = {os.path.realpath(output_dir)} if output_dir else set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _NOT_RESULTS)
        if folder.suffix in (".feat", ".gfeat"):
            kinds["FEAT"].append(folder)
            folders.clear()
        elif "SPM.mat" in files:
            kinds["SPM"].append(folder)
        for file in sorted(files):
            if (
                kind := "BIDS"
                if _STATMAP.fullmatch(file)
                else "runs"
                if _RUN.fullmatch(file)
                else ""
            ):
                kinds[kind].append(folder / file)
    return kinds
