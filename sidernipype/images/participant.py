"""Carry out the jobs that make a subject's maps, unless their results are still good."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
from numpy.typing import NDArray as Array

from sidernipype._version import __version__
from sidernipype.datasets.jobs import Job
from sidernipype.datasets.maps import MapFile
from sidernipype.images.first_level import read_confounds, z_maps
from sidernipype.images.formats import blaming, files_of
from sidernipype.images.glm import t_to_z
from sidernipype.images.grids import Grid
from sidernipype.images.reading import inspect, read_map
from sidernipype.utils.errors import DataError, UserError
from sidernipype.utils.files import digest, require, sidecar_of, stamp, write_json

_MAKER = "sidernipype"
#: How many of the last parts of its path are needed to tell a job's source from the subject's others.
_SOURCE_PARTS = {"feat": 4, "spm": 3, "glm": 1}


def our_record(sidecar: Path) -> dict[str, Any]:
    """What a sidecar says, if we wrote it."""
    try:
        content = json.loads(sidecar.read_bytes())
        return content if content["GeneratedBy"] == _MAKER else {}
    except OSError, ValueError, KeyError, TypeError:
        return {}


def _fingerprint(job: Job) -> str:
    """A digest of the inputs' state and the settings. It leaves out paths, which differ inside a container."""
    stamps = {
        role: sum(map(stamp, files_of(Path(path))), ())
        for role, path in job.files.items()
        if Path(path).exists()
    }
    return digest([__version__, job.settings, stamps])


def pending(job: Job) -> Job:
    """The job, with only the outputs that are missing or out of date."""
    wanted = _fingerprint(job)

    def done(path: str) -> bool:
        return Path(path).exists() and our_record(sidecar_of(path)).get("Fingerprint") == wanted

    return replace(job, outputs=[out for out in job.outputs if not done(out["path"])])


def check_job(job: Job) -> list[UserError]:
    """All that is wrong with a job's files and can be seen without reading the images."""
    problems, items, n_volumes = [], [output["item"] for output in job.outputs], None
    for role, path in job.files.items():
        try:
            if role == "bold":
                if (n_volumes := len(inspect(path, []).names)) == 1:
                    raise DataError(f"{path} has one volume, and a run is 4D. Check the file.")
            elif role == "confounds" and n_volumes:
                read_confounds(path, job.settings["confounds"], n_volumes)
            elif role == "matrix":
                require(path)
            elif role == "warp":  # FNIRT's coefficients have no orientation.
                with blaming(path):
                    nib.load(path)
            elif role in ("standard", "mask", *items):
                inspect(path)
        except UserError as problem:
            problems.append(problem)
    for output in job.outputs:
        if (
            Path(output["path"]).exists()
            and sidecar_of(output["path"]).exists()
            and not our_record(sidecar_of(output["path"]))
        ):
            problems.append(
                DataError(f"{output['path']} is not ours to replace. Use another output folder.")
            )
    return problems


def run_job(job: Job) -> None:
    if not (outputs := pending(job).outputs):
        return
    record = {
        "GeneratedBy": _MAKER,
        "Source": "/".join(Path(job.source).parts[-_SOURCE_PARTS[job.kind] :]).replace("+", ""),
        "Settings": job.settings,
        "Fingerprint": _fingerprint(job),
    }
    for folder in {Path(output["path"]).parent for output in outputs}:
        _remove_outdated(folder, record)
    made = _MAKERS[job.kind](job.files, job.settings, [output["item"] for output in outputs])
    for output, (grid, values) in zip(outputs, made):
        # Write the sidecar first, without a fingerprint. If the run is stopped here, the next one
        # knows that the image is ours, and that it must be made again.
        write_json(sidecar_of(output["path"]), record | {"Fingerprint": None})
        grid.save(values, Path(output["path"].removesuffix(".nii.gz")))
        write_json(sidecar_of(output["path"]), {"Contrast": output["condition"], **record})


def _remove_outdated(folder: Path, record: dict[str, Any]) -> None:
    for sidecar in folder.glob("*_statmap.json"):
        old = our_record(sidecar)
        if old.get("Source") == record["Source"] and old["Fingerprint"] != record["Fingerprint"]:
            sidecar.with_suffix(".nii.gz").unlink(missing_ok=True)
            sidecar.unlink(missing_ok=True)


def _feat(files: dict[str, str], settings: dict, items: list[str]) -> Iterator[tuple[Grid, Array]]:
    maps = (read_map(MapFile(files[item])) for item in items)
    if "standard" not in files:
        return maps
    from sidernipype.images.registration import to_standard

    grid, move = to_standard(
        files[items[0]], files["standard"], files.get("matrix"), files.get("warp")
    )
    return ((grid, move(values)) for _, values in maps)


def _spm(files: dict[str, str], settings: dict, items: list[str]) -> Iterator[tuple[Grid, Array]]:
    for item in items:
        grid, values = read_map(MapFile(files[item]))
        yield grid, t_to_z(values, settings["dof"]) if item.startswith("spmT") else values


_MAKERS: dict[str, Any] = {"feat": _feat, "spm": _spm, "glm": z_maps}
