"""Maps that are still to be made from first-level results or preprocessed runs.

Rows that share a `_job` are made together: {"kind", "source", "files", "settings"} as JSON.
A row's `_item` says which part of the job's work is that map.
"""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from sidernipype.datasets.maps import Row
from sidernipype.utils.names import file_labels, subject_key


def job_columns(
    kind: str, source: Path, files: dict[str, Path | None], item: Any, **settings: Any
) -> Row:
    present = {role: str(path) for role, path in files.items() if path is not None}
    job = {"kind": kind, "source": str(source), "files": present, "settings": settings}
    return {"_job": json.dumps(job), "_item": json.dumps(item)}


def assign_paths(maps: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Point each usable row that has a job at the place, below `folder`, where it will be."""
    todo = maps[(maps["_job"] != "") & (maps["_reason"] == "") & (maps["_problem"] == "")]
    named = todo.assign(subject=todo["subject"].str.removeprefix("sub-")) if len(todo) else todo
    entities = {"sub": "subject", "ses": "session", "task": "experiment", "run": "run"}
    entities |= {"trial": "trial", "space": "space", "contrast": "condition", "stat": "_stat"}
    labels = {column: file_labels(named[column]) for column in entities.values()}
    paths = []
    for row in named.to_dict("records"):
        parts = [f"{key}-{labels[c][row[c]]}" for key, c in entities.items() if row[c]]
        folders = parts[: 1 + bool(row["session"])]
        paths.append(str(folder.joinpath(*folders, "func", "_".join(parts) + "_statmap.nii.gz")))
    maps = maps.copy()
    maps.loc[todo.index, "path"] = paths
    return maps


def jobs_by_subject(maps: pd.DataFrame) -> list[list[dict[str, Any]]]:
    """For each person, their jobs, each with the "outputs" that it is to write."""
    todo = maps[maps["_job"] != ""].drop_duplicates("path")
    return [
        [
            json.loads(job) | {"outputs": [_output(row) for row in rows.to_dict("records")]}
            for job, rows in own.groupby("_job")
        ]
        for _, own in todo.groupby([todo["dataset"], todo["subject"].map(subject_key)])
    ]


def _output(row: Row) -> dict[str, Any]:
    return {"path": row["path"], "condition": row["condition"], "item": json.loads(row["_item"])}
