"""Maps that do not exist yet: where they will be, and the jobs that will make them."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sidernipype.datasets.jobs import Job, Output
from sidernipype.datasets.maps import MapTable
from sidernipype.utils.names import file_labels

_ENTITIES = {"sub": "subject", "ses": "session", "task": "experiment", "run": "run"}
_ENTITIES |= {"trial": "trial", "space": "space", "contrast": "condition", "stat": "statistic"}


def assign_paths(maps: MapTable, folder: Path) -> MapTable:
    """Point each usable map that has a job at the place, below `folder`, where it will be."""
    todo = maps.frame[maps.job.notna() & (maps.reason == "") & (maps.problem == "")]
    todo = todo.assign(subject=[name.removeprefix("sub-") for name in todo["subject"]])
    labels = {column: file_labels(todo[column]) for column in _ENTITIES.values()}
    paths = maps.path.to_dict()
    for index, row in todo.to_dict("index").items():
        parts = [f"{key}-{labels[c][row[c]]}" for key, c in _ENTITIES.items() if row[c]]
        folders = parts[: 1 + bool(row["session"])]
        paths[index] = str(folder.joinpath(*folders, "func", "_".join(parts) + "_statmap.nii.gz"))
    return maps.assign(path=pd.Series(paths, dtype=object))


def jobs_by_subject(maps: MapTable) -> list[list[Job]]:
    """For each person, their jobs, each with the outputs that it is to write."""
    todo = maps[maps.job.notna() & ~maps.path.duplicated()]
    jobs: dict[str, dict[str, Job]] = defaultdict(dict)
    for person, row in zip(todo.people, todo.frame.itertuples()):
        job = jobs[person].setdefault(row.job.source, replace(row.job, outputs=[]))
        job.outputs.append(Output(path=row.path, condition=row.condition, item=row.item))
    return [list(own.values()) for _, own in sorted(jobs.items())]
