"""Preprocessed runs, as fMRIPrep lays them out, with their events from the raw dataset."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from sidernipype.config.options import Inputs
from sidernipype.datasets.jobs import job_columns
from sidernipype.datasets.maps import Row, unify_spellings
from sidernipype.datasets.readers.statmaps import identify, parse_entities
from sidernipype.datasets.tables import as_numbers, read_table
from sidernipype.utils.errors import DataError, UserError
from sidernipype.utils.files import read_json
from sidernipype.utils.names import number_key

_OF_A_RUN = ("subject", "session", "task", "acquisition", "ceagent", "direction", "run")


def read_events(path: str | Path) -> pd.DataFrame:
    """Trials that have a type and an onset, in order. One without a duration is an instant."""
    table = read_table(path, ["onset", "duration", "trial_type"])
    events = table[["trial_type"]].assign(
        onset=as_numbers(table["onset"], f"the onset column of {path}"),
        duration=as_numbers(table["duration"], f"the duration column of {path}").fillna(0),
    )
    if (events["duration"] < 0).any():
        raise DataError(f"{path} has a negative duration. Correct it.")
    usable = events[(events["trial_type"] != "") & events["onset"].notna()]
    return usable.sort_values(["onset", "trial_type"]).reset_index(drop=True)


class _RawFiles:
    """The raw dataset's events and sidecars, and BIDS inheritance among them."""

    def __init__(self, root: Path) -> None:
        from bids import BIDSLayout, BIDSLayoutIndexer

        indexer = BIDSLayoutIndexer(validate=False, index_metadata=False)
        layout = BIDSLayout(root, validate=False, indexer=indexer)
        self.files: dict[tuple, list[tuple[dict[str, str], Path]]] = defaultdict(list)
        for suffix, extension in (("events", ".tsv"), ("bold", ".json")):
            for name in layout.get(suffix=suffix, extension=extension, return_type="filename"):
                path = Path(name)
                if "derivatives" not in path.relative_to(layout.root).parts:
                    entities = _of_run(parse_entities(path, Path(layout.root)))
                    self.files[suffix, entities.get("subject")].append((entities, path))

    def inherited(self, suffix: str, run: dict[str, str]) -> list[Path]:
        """The files that apply to a run, the most particular last."""
        candidates = self.files[suffix, None] + self.files[suffix, run["subject"]]
        fitting = [(len(e), path) for e, path in candidates if e.items() <= _of_run(run).items()]
        return [path for _, path in sorted(fitting)]


def _of_run(entities: dict[str, str]) -> dict[str, str]:
    return {k: number_key(v) if k == "run" else v for k, v in entities.items() if k in _OF_A_RUN}


def run_rows(files: list[Path], root: Path, raw_root: Path, inputs: Inputs) -> Iterator[Row]:
    """A row for each condition, or each trial, of each preprocessed run."""
    raw = _RawFiles(raw_root)
    for bold in files:
        entities = parse_entities(bold, root)
        if "subject" not in entities:
            continue
        entities.pop("desc", None)
        row = identify(entities) | {"path": str(bold), "condition": "", "_stat": "z"}
        row["space"] = row["space"] or "func"
        if not (events := raw.inherited("events", entities)):
            yield row | {"_reason": f"the run has no events.tsv in {raw_root}"}
            continue
        try:
            sidecars = [*raw.inherited("bold", entities), *_beside(bold, "_bold", "_bold.json")]
            yield from _conditions(row, bold, events[-1], _timing(bold, sidecars), inputs)
        except UserError as error:
            yield row | {"_problem": f"cannot be modelled: {error}".rstrip(".")}


def _beside(bold: Path, cut_at: str, ending: str) -> list[Path]:
    path = bold.with_name(re.split(cut_at, bold.name)[0] + ending)
    return [path] if path.exists() or path.is_symlink() else []


def _timing(bold: Path, sidecars: list[Path]) -> dict[str, float]:
    metadata: dict[str, Any] = {k: v for path in sidecars for k, v in read_json(path).items()}
    if not isinstance(t_r := metadata.get("RepetitionTime"), int | float) or t_r <= 0:
        raise DataError(f"No sidecar of {bold.name} gives a RepetitionTime. Add it.")
    # Slice-time correction moves each volume to StartTime, within its repetition.
    return {"t_r": t_r, "slice_time_ref": metadata.get("StartTime", 0) / t_r}


def _conditions(
    row: Row, bold: Path, events_file: Path, timing: dict[str, float], inputs: Inputs
) -> Iterator[Row]:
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
    model = {name: getattr(inputs, name) for name in ("confounds", "smoothing_fwhm", "per_trial")}
    types = read_events(events_file)["trial_type"]
    if types.empty:
        yield row | {"_reason": "the run has no trial with a type"}
    types = unify_spellings(types, pd.Series(types.index))
    groups = types.groupby(types.index if inputs.per_trial else types).groups
    for trials in groups.values():
        job = job_columns("glm", bold, dict(files), list(map(int, trials)), **timing, **model)
        trial = str(trials[0] + 1) if inputs.per_trial else ""
        yield row | job | {"condition": types[trials[0]], "trial": trial}
