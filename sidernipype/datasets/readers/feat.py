"""FSL FEAT folders: first-level runs, and higher levels that combine one subject's runs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from sidernipype.datasets.jobs import Job
from sidernipype.datasets.maps import Map
from sidernipype.datasets.naming import FolderNames, named_in
from sidernipype.datasets.reader import Folder, Reader
from sidernipype.utils.errors import DataError
from sidernipype.utils.files import require

_FSL_TEMPLATE = "MNI152NLin6Asym"


def _recognise(folder: Folder) -> list[Path]:
    return [path for path in folder.directories if path.suffix in (".feat", ".gfeat")]


def _read(folders: list[Path], searched: Folder) -> Iterator[Map]:
    names = FolderNames(folders, searched.root)
    finished = {folder for folder in folders if any(folder.glob("stats/zstat*")) or _copes(folder)}
    # FEAT adds a + to the name of each rerun.
    latest = {
        _without_pluses(folder): folder for folder in sorted(finished, key=lambda f: len(f.name))
    }
    for folder in folders:
        if folder not in finished:
            yield replace(names.describe(folder), reason="FEAT did not finish: there is no z-map")
            continue
        rerun = latest[_without_pluses(folder)]
        higher = _copes(folder) or (folder / "design.lev").exists()
        for found in (_higher_level if higher else _first_level)(folder, names):
            reason = f"rerun as {rerun.name}" if rerun != folder else found.reason
            yield replace(found, statistic="z", reason=reason)


def _without_pluses(folder: Path) -> Path:
    return folder.with_name(folder.stem.rstrip("+") + folder.suffix)


def _copes(folder: Path) -> list[Path]:
    return sorted(folder.glob("cope*.feat"))


def _text(path: Path) -> str:
    return require(path).read_text("utf-8", "replace")


def _settings(folder: Path) -> dict[str, str]:
    path = folder / "design.fsf"
    return dict(re.findall(r'(?m)^set (\S+) "?(.*?)"?\s*$', _text(path))) if path.exists() else {}


def _matrix(path: Path) -> np.ndarray:
    try:
        return np.loadtxt(_text(path).split("/Matrix")[-1].splitlines(), ndmin=2)
    except ValueError:
        raise DataError(f"{path} holds no matrix of numbers. Copy it again.") from None


def _zstats(folder: Path) -> dict[int, Path]:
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
    linear = reg / "example_func2standard.mat"
    if not linear.exists():
        return None
    if np.allclose(
        _matrix(linear), np.eye(4)
    ):  # Labs fake the registration of data that is in a template already.
        return {}
    return {"standard": standard, "matrix": linear}


def is_native_zstat(path: str) -> bool:
    """Whether a file is a first-level image that FEAT has yet to move to standard space."""
    if not re.search(r"\.feat/stats/[^/]+$", path):
        return False
    folder = Path(path).parents[1]
    return _settings(folder).get("fmri(level)") == "1" and registration(folder) != {}


def _first_level(folder: Path, names: FolderNames) -> Iterator[Map]:
    settings, files, zstats = _settings(folder), registration(folder), _zstats(folder)
    run = names.describe(
        folder, settings.get("feat_files(1)", ""), settings.get("fmri(outputdir)", "")
    )
    if files is None:
        run.problem = "has no registration to standard space. Run FEAT's registration, or drop it"
    elif files:
        template = Path(settings.get("fmri(regstandard)", "MNI152")).name
        run.space = _FSL_TEMPLATE if template.startswith("MNI152") else ""
    design = _text(folder / "design.con") if (folder / "design.con").exists() else ""
    titles = dict(re.findall(r'(?m)^/ContrastName(\d+)[ \t]+"?(.*?)"?[ \t]*$', design))
    run.job = Job.of(
        "feat", folder, (files or {}) | {f"map{n}": path for n, path in zstats.items()}
    )
    for number in zstats:
        name = titles.get(str(number)) or settings.get(f"fmri(conname_real.{number})", "").strip()
        yield replace(run, condition=name or f"zstat{number}", item=f"map{number}")


def _higher_level(folder: Path, names: FolderNames) -> Iterator[Map]:
    for cope in _copes(folder) or [folder]:
        settings = _settings(cope) or _settings(folder)
        weights = _matrix(cope / "design.con") @ np.linalg.pinv(_matrix(cope / "design.mat"))
        lower = [settings.get(f"feat_files({i + 1})", "") for i in range(weights.shape[1])]
        level = cope / "design.lev"
        name = level.read_text("utf-8", "replace").strip() if level.exists() else ""
        for number, path in _zstats(cope).items():
            own = weights[number - 1]
            used = [text for text, weight in zip(lower, own) if abs(weight) > 1e-6 * abs(own).max()]
            found = _combined(folder, names, used, lower)
            if (own < -1e-6 * abs(own).max()).any():
                found.reason = "a difference between runs or people, not a map of one subject"
            found.job, found.item = Job.of("feat", path, {"map": path}), "map"
            found.space = found.space or _template_of(path)
            yield replace(found, path=str(path), condition=name or cope.stem, level="higher")


def _combined(folder: Path, names: FolderNames, used: list[str], lower: list[str]) -> Map:
    """A higher-level map has the entities that all the runs in it share, whatever its own name."""
    entities = [named_in(text) for text in used]
    if (
        not all("subject" in found for found in entities)
        and len({Path(t).parent for t in lower}) > 1
    ):
        for found, text in zip(
            entities, used
        ):  # No path names a subject, so take each person to have a folder.
            found.setdefault("subject", Path(text).parent.name)
    shared = dict(set.intersection(*(set(found.items()) for found in entities))) if used else {}
    known: dict[str, Any] = {
        key: shared[key] for key in ("session", "experiment", "space") if key in shared
    }
    combined = replace(names.describe(folder), run="", **known)
    if "subject" in shared:
        combined.subject = f"sub-{shared['subject']}"
    elif any("subject" in found for found in entities):
        combined.subject = ""
        combined.reason = "a contrast that spans people is not a map of one subject"
    return combined


def _template_of(path: Path) -> str:
    """FSL's template if the image has its grid. After a faked registration, the template is unknown."""
    try:
        return _FSL_TEMPLATE if nib.load(path).shape[:3] in [(91, 109, 91), (182, 218, 182)] else ""  # type: ignore[attr-defined]
    except Exception:  # A broken file is reported later, if an analysis selects it.
        return ""


READER = Reader("FEAT", _recognise, _read)
