"""BIDS names, through PyBIDS, and the statistical maps of a BIDS derivative."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from sidernipype.datasets.maps import Row
from sidernipype.utils.files import read_json

_MORE_ENTITIES = {
    "name": "statmaps",
    "entities": [
        {"name": "contrast", "pattern": r"[_/]contrast-([^/]+?)_(?:[a-z]+-|statmap)"},
        *({"name": name, "pattern": f"[_/]{name}-([^_/.]+)"} for name in ("stat", "node", "trial")),
    ],
}
_ACQUISITIONS = ("acquisition", "ceagent", "direction")
_VARIANTS = ("desc", "echo", "reconstruction", "part", "res", "den")


@cache
def _entities() -> list[Any]:
    from bids.layout import Config

    configs = [Config.load(config) for config in ("bids", "derivatives", _MORE_ENTITIES)]
    return [entity for config in configs for entity in config.entities.values()]


def parse_entities(path: Path, root: Path) -> dict[str, str]:
    """The entities of a file's name, and of its folders below `root`, never above."""
    from bids.layout import parse_file_entities

    parts = path.relative_to(root).parts
    folders = [part for part in parts[:-1] if part.startswith(("sub-", "ses-", "node-"))]
    found = parse_file_entities("/".join(["", *folders, path.name]), _entities())
    return {name: str(value) for name, value in found.items()}


def identify(entities: dict[str, str]) -> Row:
    """The columns that entities fill. Two acquisitions with one run number are two runs."""
    run = [entities[name] for name in (*_ACQUISITIONS, "run") if name in entities]
    return {
        "subject": f"sub-{entities['subject']}",
        "session": entities.get("session", ""),
        "experiment": entities.get("task", ""),
        "run": "+".join(run),
        "space": "".join(entities.get(name, "") for name in ("space", "cohort")),
        "_variant": " ".join(f"{name}-{entities[name]}" for name in _VARIANTS if name in entities),
        "_entities": entities,
    }


def statmap_rows(files: list[Path], root: Path) -> Iterator[Row]:
    """The z, t and effect maps of single subjects."""
    ours = (root / ".sidernipype").is_dir()
    for path in files:
        entities = parse_entities(path, root)
        stat = {"beta": "effect"}.get(stat := entities.get("stat", "z"), stat)
        if not {"subject", "contrast"} <= set(entities) or stat not in ("z", "t", "effect"):
            continue
        row = identify(entities) | {"path": str(path), "condition": entities["contrast"]}
        sidecar = path.with_name(path.name.split(".")[0] + ".json")
        if ours and sidecar.exists():  # it has the condition as the user spelled it
            row["condition"] = read_json(sidecar).get("Contrast", row["condition"])
        if path.name.endswith(".dscalar.nii"):
            row["space"] = row["space"] or "fsLR"
        yield row | {
            "trial": entities.get("trial", ""),
            "_stat": stat,
            "_level": entities.get("node", ""),
        }


def keep_one_level(rows: list[Row]) -> None:
    """Leave out maps that combine others: FitLins and FEAT keep several levels in one tree."""
    tasks = {row["experiment"] for row in rows if row["experiment"]}
    levels: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if tasks and not row["experiment"] and row.get("_level"):
            row["experiment"] = min(tasks)  # a node that pools tasks loses to the one it pools
            row["_level"] = f"~{row['_level']}"
        if not row.get("_reason"):
            levels[row["experiment"]][row.get("_level", "")].append(row)
    for by_name in levels.values():
        best = min(by_name, key=lambda name: (-max(map(_depth, by_name[name])), name))
        deepest: dict[tuple, int] = defaultdict(int)
        for row in by_name[best]:
            deepest[_kind(row)] = max(deepest[_kind(row)], _depth(row))
        for name, members in by_name.items():
            for row in members:
                if name != best or _depth(row) < deepest[_kind(row)]:
                    row["_reason"] = "another level of the same model is used"


def _kind(row: Row) -> tuple:
    return row["subject"], row["condition"], row.get("_stat")


def _depth(row: Row) -> int:
    return 2 * bool(row.get("run")) + bool(row.get("session"))
