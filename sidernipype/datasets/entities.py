"""The entities of a BIDS name, as PyBIDS reads them, and the fields of a map that they fill."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from bids.layout import Config

from sidernipype.datasets.maps import Map
from sidernipype.utils.names import space_key

#: Those that PyBIDS lacks, and a run whose label is more than a number, as ours can be.
_PLAIN = ("stat", "node", "trial", "taskcontrast", "feature", "model", "run", "cohort")
_MORE_ENTITIES = {
    "name": "statmaps",
    "entities": [
        {"name": "contrast", "pattern": r"[_/]contrast-([^/]+?)_(?:[a-z]+-|statmap)"},
        *({"name": name, "pattern": f"[_/]{name}-([^_/.]+)"} for name in _PLAIN),
    ],
}
_ACQUISITIONS = ("acquisition", "ceagent", "direction")
_VARIANTS = ("feature", "desc", "echo", "reconstruction", "part", "res", "den")
#: Entities of other kinds of file, whose patterns are slow.
_UNUSED = ("scans", "fmap", "from", "to", "mode")


@cache
def _patterns() -> dict[str, re.Pattern]:
    configs = [Config.load(config) for config in ("bids", "derivatives", _MORE_ENTITIES)]
    return {
        name: e.regex
        for config in configs
        for name, e in config.entities.items()
        if name not in _UNUSED
    }


def known_entities() -> list[str]:
    return [*_patterns(), *_UNUSED]


def parse_entities(path: Path, root: Path) -> dict[str, str]:
    """The entities of a file's name, and of its folders below `root`.

    Those in a layout's index come from the whole path, so a dataset that is kept in a folder
    called `task-old` would get the wrong task.
    """
    parts = path.parts[len(root.parts) : -1]
    folders = [part for part in parts if part.startswith(("sub-", "ses-", "node-"))]
    name = "/".join(["", *folders, path.name])
    return {
        entity: hit[1] for entity, pattern in _patterns().items() if (hit := pattern.search(name))
    }


def run_label(entities: dict[str, str]) -> str:
    """Two acquisitions with one run number are two runs."""
    return "+".join(entities[name] for name in (*_ACQUISITIONS, "run") if entities.get(name))


def identified(path: Path, entities: dict[str, str], **fields: Any) -> Map:
    """The map with these entities."""
    return Map(
        str(path),
        f"sub-{entities['subject']}",
        session=entities.get("session", ""),
        experiment=entities.get("task", ""),
        run=run_label(entities),
        trial=entities.get("trial", ""),
        space=space_key("".join(entities.get(name, "") for name in ("space", "cohort"))),
        variant=" ".join(f"{name}-{entities[name]}" for name in _VARIANTS if name in entities),
        level=entities.get("node", entities.get("model", "") * ("taskcontrast" in entities)),
        entities=entities,
        **fields,
    )
