"""The output folder: refuse what is not ours, and never leave two runs' results mixed."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sidernipype.outputs.results import description
from sidernipype.utils.errors import OutputError, UserError, listing
from sidernipype.utils.files import read_json, write_bytes, write_json
from sidernipype.utils.names import file_labels

PRIVATE = ".sidernipype"
_GROUP_FILES = ("report.html", "scores.tsv", "predictions.tsv", "maps.tsv")
_DESCRIPTION = "dataset_description.json"
_TABLES_AND_FIGURES = re.compile(
    r"(comparisons|confusion|folds|library|subjects|sources|peaks|regions|parameters|weights|subject_weights"
    r"|single_subjects)\.tsv|methods\.txt|references\.bib"
    r"|figures/(scores|confusion|predictions|responses|subjects|folds|pattern|regions|regions_map|searchlight"
    r"|sensitivity_(C|hsic_weight|subjects)|convergence|weights"
    r"|held_out_subjects|ensemble_size|ensemble_wins)\.(svg|png)"
)
_IGNORED = [*_GROUP_FILES, "group", "datasets", "*_statmap.*"]


def _written(folder: Path) -> list[str]:
    """The group results that earlier runs wrote here."""
    names = _read_loosely(folder / PRIVATE / "manifest.json").get("files")
    return names or (_recognised(folder) if (folder / PRIVATE).is_dir() else [])


def _read_loosely(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    try:
        return read_json(path)
    except UserError:
        return {}


def _recognised(folder: Path) -> list[str]:
    """Where the manifest is lost: the files that have our names, for the analyses that were last run."""
    if not (analyses := _read_loosely(folder / _DESCRIPTION).get("Settings", {}).get("analyses")):
        return []
    found = [
        folder / name
        for name in (
            *_GROUP_FILES,
            _DESCRIPTION,
            *(f"group/cross.{end}" for end in ("tsv", "svg", "png")),
        )
    ]
    for own in (folder / "group" / label for label in file_labels(analyses).values()):
        found += [
            p for p in own.rglob("*") if _TABLES_AND_FIGURES.fullmatch(str(p.relative_to(own)))
        ]
        for sidecar in own.glob("*_statmap.json"):
            # A user's copy of a sidecar names the original's images.
            images = [own / name for name in _read_loosely(sidecar).get("Images", [])]
            if any(re.sub("_hemi-[LR]", "", p.name).startswith(f"{sidecar.stem}.") for p in images):
                found += [sidecar, *images]
    return [str(path.relative_to(folder)) for path in found if path.is_file()]


def check_output(folder: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse a folder in which we would overwrite an input or somebody else's file, or cannot write."""
    real, is_ours = folder.resolve(), (folder / PRIVATE).is_dir()
    ours = {real / name for name in (*_GROUP_FILES, _DESCRIPTION, *_written(folder))}
    for path in inputs:
        if (resolved := Path(os.path.realpath(path))) in ours or (resolved == real and not is_ours):
            raise OutputError(
                f"Writing to {folder} would overwrite the input {path}. Use another folder."
            )
    names = _GROUP_FILES if is_ours else (*_GROUP_FILES, _DESCRIPTION)
    _refuse_foreign(folder, names)
    existing = next(path for path in [real, *real.parents] if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise OutputError(
            f"{folder} cannot be written: {existing} is not a writable folder. Use another."
        )


def _refuse_foreign(folder: Path, names: Iterable[str]) -> None:
    written = set(_written(folder))
    if foreign := [
        name for name in names if name not in written and os.path.lexists(folder / name)
    ]:
        raise OutputError(
            f"{folder} holds {listing(foreign)}, which sidernipype did not write. "
            "Use another output folder, or move those away."
        )


def prepare(folder: Path) -> None:
    """Make the folder a BIDS derivative. Many jobs may do so at once."""
    (folder / PRIVATE).mkdir(parents=True, exist_ok=True)
    ignore = folder / ".bidsignore"
    lines = ignore.read_text().splitlines() if ignore.exists() else []
    if missing := [line for line in _IGNORED if line not in lines]:
        write_bytes(ignore, "".join(f"{line}\n" for line in lines + missing).encode())
    if not (folder / _DESCRIPTION).exists():
        write_json(folder / _DESCRIPTION, description({}))


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold a folder for this run. The lock ends with the process, so none is ever stale."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:
            raise OutputError(
                f"{folder.parent} is in use by another run. Wait for it, or use another folder."
            ) from None
        except OSError, NotImplementedError:  # Some cluster file systems have no locks.
            pass
        yield


def publish(results: Path, folder: Path) -> None:
    """Replace the earlier group results, so that a stop at any point leaves files of one run only.

    The new files are first copied next to their place. Then the old ones are deleted, starting with the
    report. Only then are the new ones renamed, ending with the report. So a report means a whole set.
    """
    prepare(folder)
    found = (str(path.relative_to(results)) for path in results.rglob("*") if path.is_file())
    new = sorted(found, key=lambda name: (name == "report.html", name != _DESCRIPTION, name))
    old, staging = _written(folder), folder / PRIVATE / "staging"
    _refuse_foreign(folder, [name for name in new if name != _DESCRIPTION])
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        staged = [
            shutil.copyfile(results / name, staging / f"{i}.part") for i, name in enumerate(new)
        ]
        write_json(staging / "manifest.json", {"format": 1, "files": new})
        write_json(
            folder / PRIVATE / "manifest.json", {"format": 1, "files": [*dict.fromkeys(old + new)]}
        )
        for name in sorted(set(old) - {_DESCRIPTION}, key=lambda name: name != "report.html"):
            _remove(folder, name)
        for name, part in zip(new, staged):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(part, folder / name)
        os.replace(staging / "manifest.json", folder / PRIVATE / "manifest.json")
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _remove(folder: Path, name: str) -> None:
    """A file of ours, and the folders that this leaves empty."""
    (folder / name).unlink(missing_ok=True)
    for parent in Path(name).parents[:-1]:
        with contextlib.suppress(OSError):
            (folder / parent).rmdir()
