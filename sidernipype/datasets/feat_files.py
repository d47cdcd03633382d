"""What the files in a FEAT folder say. Under DataLad, any of them may be a link to missing content."""

import os
import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from sidernipype.datasets.choosing import NATIVE_SPACES
from sidernipype.utils.errors import DataError, UserError
from sidernipype.utils.files import read_text
from sidernipype.utils.names import space_in

FSL_TEMPLATE = "MNI152NLin6Asym"
#: The shapes that FSL and fMRIPrep give their templates at 2 mm and 1 mm.
_TEMPLATES = {
    **dict.fromkeys([(91, 109, 91), (182, 218, 182)], FSL_TEMPLATE),
    **dict.fromkeys([(97, 115, 97), (193, 229, 193)], "MNI152NLin2009cAsym"),
}


def text_of(path: Path) -> str:
    """Empty if there is no such file."""
    is_empty = not os.path.lexists(path) or (path.exists() and not path.stat().st_size)
    return "" if is_empty else read_text(path)


def settings_of(folder: Path) -> dict[str, str]:
    return dict(re.findall(r'(?m)^set (\S+) "?(.*?)"?\s*$', text_of(folder / "design.fsf")))


def matrix_of(path: Path) -> np.ndarray:
    lines = read_text(path).split("/Matrix")[-1].splitlines()
    try:
        return np.loadtxt(lines, ndmin=2)
    except ValueError:
        raise DataError(f"{path} holds no matrix of numbers. Copy it again.") from None


def zstats_of(folder: Path) -> dict[int, Path]:
    files = sorted(folder.glob("stats/zstat*"))
    hits = ((re.fullmatch(r"zstat(\d+)\.(nii|nii\.gz|img)", path.name), path) for path in files)
    return dict(sorted((int(hit[1]), path) for hit, path in hits if hit))


def _image(stem: Path) -> Path | None:
    return next(iter(sorted(stem.parent.glob(f"{stem.name}.nii*"))), None)


def registration(folder: Path) -> dict[str, Path | None] | None:
    """The files that take a run to standard space: none if it is there already, and None if FEAT made none.

    A warp is preferred. FEAT writes a linear matrix beside it, and using that would ignore the warp.
    """
    reg = folder / "reg"
    standard = _image(reg / "standard") or reg / "standard.nii.gz"
    if warp := _image(reg / "example_func2standard_warp"):
        return {"standard": standard, "warp": warp}
    if warp := _image(reg / "highres2standard_warp"):
        return {"standard": standard, "warp": warp, "matrix": reg / "example_func2highres.mat"}
    if not os.path.lexists(linear := reg / "example_func2standard.mat"):
        return None
    # Labs fake the registration of data that is in a template already.
    is_faked = np.allclose(matrix_of(linear), np.eye(4))
    return {} if is_faked else {"standard": standard, "matrix": linear}


def template_of(path: Path) -> str | None:
    """The template whose grid an image has; empty if its header only says that it is in one."""
    try:
        image: Any = nib.load(path)
        return _TEMPLATES.get(image.shape[:3], "" if image.header["sform_code"] > 2 else None)
    except Exception:  # A broken file is reported later, if an analysis selects it.
        return None


def was_in_template(settings: dict[str, str], zstat: Path, space: str) -> bool:
    """Whether there is a sign that a run needed no registration. `space` is any that was stated."""
    name = re.split(r"[/\\]", settings.get("feat_files(1)", ""))[-1]
    if space := space or space_in(name):
        return space not in NATIVE_SPACES
    return bool(re.search("MNI|(?<![a-z])(mni|tlrc)", name)) or template_of(zstat) is not None


def problem_as_listed(path: str, space: str) -> str:
    """Why a file that a user has listed cannot be used: FEAT may have yet to move it to standard space."""
    if not re.search(r"\.feat/stats/[^/]+$", path):
        return ""
    try:
        if (settings := settings_of(folder := Path(path).parents[1])).get("fmri(level)") != "1":
            return ""
        files = registration(folder)
    except UserError as error:
        return f"may be in its subject's own space, because {error}".rstrip(".")
    if files == {} or (files is None and was_in_template(settings, Path(path), space)):
        return ""
    return "is in its subject's own space. Give the folder of FEAT results as the input instead"
