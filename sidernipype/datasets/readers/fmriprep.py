"""Preprocessed runs, as fMRIPrep lays them out, with their events from the raw dataset."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sidernipype.config.options import FIRST_LEVEL
from sidernipype.datasets.cells import as_numbers, without_missing
from sidernipype.datasets.entities import identified, parse_entities
from sidernipype.datasets.jobs import Job
from sidernipype.datasets.layouts import query
from sidernipype.datasets.maps import Map
from sidernipype.datasets.reader import Folder, Reader
from sidernipype.datasets.tables import read_table
from sidernipype.datasets.tidying import unify_spellings
from sidernipype.utils.errors import DataError, UserError
from sidernipype.utils.files import read_json, read_text
from sidernipype.utils.names import number_key

_OF_A_RUN = ("subject", "session", "task", "acquisition", "ceagent", "direction", "run")


def read_events(path: str | Path, names: Collection[str] = ()) -> pd.DataFrame:
    """Trials that have a type and an onset, in order. One without a duration is an instant.

    names: types that do not mean a missing one, even if they are spelled like it.
    """
    table = read_table(path, ["onset", "duration", "trial_type"])
    events = (
        without_missing(table["trial_type"], names)
        .to_frame()
        .assign(
            onset=as_numbers(table["onset"], f"the onset column of {path}"),
            duration=as_numbers(table["duration"], f"the duration column of {path}").fillna(0),
        )
    )
    if (events["duration"] < 0).any():
        raise DataError(f"{path} has a negative duration. Correct it.")
    usable = events[(events["trial_type"] != "") & events["onset"].notna()]
    return usable.sort_values(["onset", "trial_type"]).reset_index(drop=True)


def _recognise(folder: Folder) -> list[Path]:
    runs = folder.query(suffix="bold", extension=[".nii", ".nii.gz"])
    return [path for path in runs if re.fullmatch(r"sub-.*_desc-preproc_bold\.nii.*", path.name)]


def _read(files: list[Path], folder: Folder) -> Iterator[Map]:
    """A map for each condition, or each trial, of each preprocessed run."""
    raw = _RawDataset(folder)
    for bold in files:
        entities = parse_entities(bold, folder.root)
        entities.pop("desc", None)
        run = identified(bold, entities, statistic="z")
        run.space = run.space or "func"
        if not (events := raw.events(bold)):
            yield replace(run, reason=f"the run has no events.tsv in {folder.raw_root}")
            continue
        try:
            yield from _conditions(run, bold, events, _timing(bold, raw), folder)
        except UserError as error:
            yield replace(run, problem=f"cannot be modelled: {error}".rstrip("."))


class _RawDataset:
    """The raw files that apply to a preprocessed run."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.layout = folder, folder.layouts.of(folder.raw_root)
        self.root = Path(self.layout.root)
        events = query(self.layout, self.root, suffix="events", extension=".tsv")
        events.sort(key=lambda path: path.parent.name == "func")  # These win over those in beh/.
        self._events = {_of_run(path, self.root): path for path in events}

    def events(self, bold: Path) -> Path | None:
        own = self._events.get(_of_run(bold, self.folder.root))
        return own or next(iter(self.inherited(bold, "events", ".tsv")), None)

    def inherited(self, bold: Path, suffix: str, extension: str) -> list[Path]:
        """The files that a run inherits, the most particular first."""
        place = self.root / bold.relative_to(self.folder.root)
        subject = self.layout.parse_file_entities(str(place)).get("subject")
        wanted = {
            "suffix": suffix,
            "extension": extension,
            "subject": [subject, None],
            "scope": "self",
        }
        nearest = self.layout.get_nearest(
            place, strict=False, all_=True, full_search=True, **wanted
        )
        # PyBIDS also offers files that have an entity which the run lacks. Those do not apply.
        run = _of_run(bold, self.folder.root)
        found = {Path(p): _of_run(Path(p), self.root) for p in nearest}
        return sorted((p for p in found if found[p] <= run), key=lambda p: -len(found[p]))


def _of_run(path: Path, root: Path) -> frozenset[tuple[str, str]]:
    entities = parse_entities(path, root).items()
    return frozenset((k, number_key(v) if k == "run" else v) for k, v in entities if k in _OF_A_RUN)


def _beside(bold: Path, cut_at: str, ending: str) -> list[Path]:
    path = bold.with_name(re.split(cut_at, bold.name)[0] + ending)
    return [path] if path.exists() or path.is_symlink() else []


def _timing(bold: Path, raw: _RawDataset) -> dict[str, float]:
    metadata = own = next(map(read_json, _beside(bold, "_bold", "_bold.json")), {})
    corrected = own.get("SliceTimingCorrected")
    unstated = "StartTime" not in own and (
        _corrects_in_silence(bold) if corrected is None else corrected
    )
    for sidecar in (
        raw.inherited(bold, "bold", ".json") if unstated or "RepetitionTime" not in own else []
    ):
        metadata = read_json(sidecar) | metadata
    if not isinstance(t_r := metadata.get("RepetitionTime"), int | float) or t_r <= 0:
        raise DataError(f"No sidecar of {bold.name} gives a RepetitionTime. Add it.")
    # Slice-time correction moves each volume to StartTime, by default the middle of its acquisition.
    start, slices = metadata.get("StartTime", 0), sorted(set(metadata.get("SliceTiming") or []))
    if unstated and len(slices) > 1:
        start = min(slices[-1] + slices[1], t_r) / 2
    return {"t_r": t_r, "slice_time_ref": start / t_r}


def _corrects_in_silence(bold: Path) -> bool:
    """Whether a run comes from an fMRIPrep before 20.2.4, which did not record its slice-time correction."""
    root = next((own.parent for own in bold.parents if own.name.startswith("sub-")), bold.parent)
    described = (
        read_json(path) if os.path.lexists(path := root / "dataset_description.json") else {}
    )
    maker = [*described.get("GeneratedBy", []), described.get("PipelineDescription", {})][0]
    version = tuple(map(int, re.findall(r"\d+", str(maker.get("Version", "")))[:3]))
    if "fmriprep" not in maker.get("Name", "fmriprep").lower() or version >= (20, 2, 4):
        return False
    # Its text for a paper tells whether it was run with --ignore slicetiming.
    return not (text := root / "logs/CITATION.md").exists() or "3dTshift" in read_text(text)


def _conditions(
    run: Map, bold: Path, events_file: Path, timing: dict[str, float], folder: Folder
) -> Iterator[Map]:
    inputs = folder.inputs
    masks = [
        p for end in ("", ".gz") for p in _beside(bold, "_desc-", f"_desc-brain_mask.nii{end}")
    ]
    endings = ("_desc-confounds_timeseries.tsv", "_desc-confounds_regressors.tsv")
    confounds = [path for ending in endings for path in _beside(bold, "_space-|_desc-", ending)]
    if inputs.confounds == ["none"]:
        confounds = []
    elif not confounds:
        raise DataError("It has no confounds file. Restore that, or pass --confounds none.")
    files = {"bold": bold, "events": events_file}
    files |= dict(zip(["mask"], masks)) | dict(zip(["confounds"], confounds))
    model = {name: getattr(inputs, name) for name in FIRST_LEVEL}
    types = read_events(events_file, folder.conditions)["trial_type"]
    if names := sorted(set(types) - set(without_missing(types))):
        model["names"] = names
    if types.empty:
        yield replace(run, reason="the run has no trial with a type")
    types = unify_spellings(types, pd.Series(types.index))
    groups = types.groupby(types.index if inputs.per_trial else types).groups
    run.job = Job.of("glm", bold, files, **timing, **model)
    for trials in groups.values():
        trial = str(trials[0] + 1) if inputs.per_trial else ""
        yield replace(run, condition=types[trials[0]], trial=trial, item=list(map(int, trials)))


READER = Reader("runs", _recognise, _read, last_resort=True)
