"""Subject, task, session and run from the paths of results that are not named as BIDS has it."""

import os
import re
from pathlib import Path

from sidernipype.datasets.maps import Map

_START = r"(?<![A-Za-z0-9])"
_PATTERNS = {
    "subject": _START + r"(?:sub-([A-Za-z0-9]+)|sub(?:j|ject)?_?(\d+))",
    "session": _START + r"(?:ses-([A-Za-z0-9]+)|ses(?:sion)?_?(\d+))",
    "experiment": _START + r"(?:task-([A-Za-z0-9]+)|(task\d+))",
    "run": r"(?<![A-Za-z])run[-_]?(\d+)",
    "space": _START + r"space-([A-Za-z0-9]+)",
    "model": _START + r"model-?(\d+)",
}


def named_in(text: str) -> dict[str, str]:
    """The entities in a path; the last of each counts."""
    found = {name: list(re.finditer(p, text, re.IGNORECASE)) for name, p in _PATTERNS.items()}
    return {name: hits[-1][hits[-1].lastindex or 0] for name, hits in found.items() if hits}


class FolderNames:
    """Identifies each of a set of result folders below `root`."""

    def __init__(self, folders: list[Path], root: Path) -> None:
        self.root = root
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
        number = re.search(r"\d*$", rest)
        return Map(
            str(folder),
            label,
            session=found.get("session", visit),
            experiment=found.get("experiment", re.sub(r"[\W\d_]+$", "", rest)),
            run=found.get("run", number[0] if number else ""),
            space=found.get("space", ""),
            variant=f"model-{found['model']}" if "model" in found else "",
            entities={"model": found.get("model", "")},
        )

    def _guess_subject(self, folder: Path) -> tuple[str, str]:
        """The subject and session, from the first folder name that differs between the results.

        Two runs or visits must never become two people. So the subject is that name up to its first word with
        a number, and the rest is the session. If it is the result's own name, only its first word is used.
        """
        *parents, own = map(_bare, folder.relative_to(self.shared).parts or [folder.name])
        name = next(filter(None, [*parents, own.split("_")[0]]), self.shared.name)
        parts = re.fullmatch(r"(\D*\d[^_]*)_(.+)", name)
        return (parts[1], parts[2]) if parts else (name, "")


def _bare(name: str) -> str:
    """A folder's name without its entities, its suffix and the pluses of a rerun."""
    name = re.sub(r"\+*\.g?feat$", "", name)
    return re.sub("|".join(_PATTERNS.values()), "", name, flags=re.IGNORECASE).strip("_-. ")
