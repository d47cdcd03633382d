"""Subject, task, session and run from the paths of results that are not named as BIDS has it."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from pathlib import Path

from sidernipype.datasets.entities import run_label
from sidernipype.datasets.maps import Map
from sidernipype.utils.errors import listing
from sidernipype.utils.names import space_key

_START = r"(?<![A-Za-z0-9])"
_PATTERNS = {
    "subject": _START + r"(?:sub-([A-Za-z0-9]+)|sub(?:j|ject)?_?(\d+))",
    "session": _START + r"(?:ses-([A-Za-z0-9]+)|ses(?:sion)?_?(\d+))",
    "experiment": _START + r"(?:task-([A-Za-z0-9]+)|(task\d+))",
    "run": r"(?<![A-Za-z])run[-_]?(\d+)",
    "acquisition": _START + r"acq-([A-Za-z0-9]+)",
    "ceagent": _START + r"ce-([A-Za-z0-9]+)",
    "direction": _START + r"dir-([A-Za-z0-9]+)",
    "space": _START + r"space-([A-Za-z0-9+]+(?:_cohort-[A-Za-z0-9]+)?)",
    "model": _START + r"model-?(\d+)",
}
#: Words in a folder's name that tell a person's visits apart.
_VISIT = re.compile(
    r"(?i)(?<![a-z])(?:(?:day|visit|time|timepoint|tp|week|wave)[-_ ]?\d+"
    r"|pre|post|baseline|follow-?up)(?![a-z0-9])"
)


def named_in(text: str) -> dict[str, str]:
    """The entities in a path; the last of each counts."""
    found = {name: list(re.finditer(p, text, re.IGNORECASE)) for name, p in _PATTERNS.items()}
    return {name: hits[-1][hits[-1].lastindex or 0] for name, hits in found.items() if hits}


class FolderNames:
    """Identifies each of a set of result folders below `root`."""

    def __init__(self, folders: list[Path], root: Path) -> None:
        self.folders, self.root = folders, root
        parents = [folder.parent if folder != root else root for folder in folders]
        self.shared = Path(os.path.commonpath(parents or [root]))

    def describe(self, folder: Path, *recorded: str) -> Map:
        """The folder's subject, task and so on: from its path, else from paths that the tool recorded, else guessed."""
        found: dict[str, str] = {}
        for text in recorded[::-1]:
            found |= named_in(text)
        found |= named_in("/".join(folder.relative_to(self.root).parts or folder.parts[-3:]))
        subject = found.get("subject") or named_in(self.root.name).get("subject")
        label, visit = (f"sub-{subject}", "") if subject else self._guess_subject(folder)
        rest = _bare(folder.name.replace(label, ""))
        if not subject:
            rest = _VISIT.sub("", rest).strip("_-. ")
        number = re.search(r"\d*$", rest)
        found.setdefault("run", number[0] if number else "")
        return Map(
            str(folder),
            label,
            session=found.get("session", visit),
            experiment=found.get("experiment", re.sub(r"[\W\d_]+$", "", rest)),
            run=run_label(found),
            space=space_key(found.get("space", "")),
            variant=f"model-{found['model']}" if "model" in found else "",
            entities={key: found[key] for key in found.keys() - {"subject", "session", "space"}},
            problem="" if subject else self._doubts.get(label, ""),
        )

    def _guess_subject(self, folder: Path) -> tuple[str, str]:
        """The subject and session, from the first folder name that differs between the results.

        Two runs or visits must never become two people. So the subject is that name without words such
        as day2, up to its first word with a number. The rest is the session. If it is the result's own
        name, only its first word is used.
        """
        names = list(map(_bare, folder.relative_to(self.shared).parts or [folder.name]))
        visits = [visit for name in names for visit in _VISIT.findall(name)]
        *parents, own = (_VISIT.sub("", name).replace("__", "_").strip("_-. ") for name in names)
        name = next(filter(None, [*parents, own.split("_")[0]]), self.shared.name)
        parts = re.fullmatch(r"(\D*\d[^_]*)_(.+)", name)
        return (parts[1], "_".join([parts[2], *visits])) if parts else (name, "_".join(visits))

    @cached_property
    def _doubts(self) -> dict[str, str]:
        """For each guessed subject who could be the same person as another, a problem that says so."""
        groups = _possible_people({self._guess_subject(folder)[0] for folder in self.folders})
        return {
            name: f"does not name its subject, and {listing(group, 3)} could be one person. Put "
            "sub-<label> in the folders' names, or list the maps in a table"
            for group in groups
            for name in group
        }


def _possible_people(names: Iterable[str]) -> list[list[str]]:
    """Names that differ only in their last word, where that word looks like a visit.

    HC1, HC2, PT1 and PT2 are groups of people. But where the same few endings follow many
    beginnings, or an ending is no number, as in P01a and P01b, it is the beginning that names a person.
    """
    endings: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    words = {name: tuple(re.findall(r"\d+|[^\W\d_]+", name)) or ("",) for name in sorted(names)}
    for name, own in words.items():
        endings[own[:-1]][name] = own[-1]
    extended = [[name, *endings[own]] for name, own in words.items() if own in endings]
    groups = [own for start, own in endings.items() if start and len(own) > 1]
    counts = Counter(ending for group in groups for ending in group.values())
    recur = sum(n > 1 for n in counts.values()) > len(counts) / 2
    are_visits = len(groups) >= min(4, len(counts)) or not any(map(str.isdecimal, counts))
    return extended + [list(group) for group in groups if recur and are_visits]


def _bare(name: str) -> str:
    """A folder's name without its entities, its suffix and the pluses of a rerun."""
    name = re.sub(r"\+*\.g?feat$", "", name)
    return re.sub("|".join(_PATTERNS.values()), "", name, flags=re.IGNORECASE).strip("_-. ")


def distinct_contrasts(contrasts: Mapping[int, tuple[str, Hashable]]) -> dict[int, tuple[str, str]]:
    """From each contrast's name and weights to a name of its own, and any reason to leave it out."""
    first = {own: number for number, own in reversed(list(contrasts.items()))}
    counts = Counter(name for name, _ in first)
    return {
        number: (
            f"{name} (contrast {first[name, weights]})" if counts[name] > 1 else name,
            "" if first[name, weights] == number else "it repeats an earlier contrast",
        )
        for number, (name, weights) in contrasts.items()
    }
