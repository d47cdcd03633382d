"""Subject, task, session and run from the paths of results that are not named as BIDS has it."""

import re
from pathlib import Path

from sidernipype.datasets.maps import Row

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


def describe(folder: Path, root: Path, *recorded: str) -> Row:
    """Identify a folder of results by its path below `root`, then by paths that the tool recorded.

    Failing those, the subject is the first folder below `root`, and the task is what else the
    folder's own name says.
    """
    below = folder.relative_to(root).parts
    found: dict[str, str] = {}
    for text in recorded[::-1]:
        found |= named_in(text)
    found |= named_in("/".join(below or folder.parts[-3:]))
    stem = folder.name.split(".")[0].rstrip("+")
    subject = found.get("subject") or named_in(root.name).get("subject")
    label = f"sub-{subject}" if subject else (below or (stem,))[0].split(".")[0].rstrip("+")
    rest = re.sub("|".join(_PATTERNS.values()), "", stem.replace(label, ""), flags=re.IGNORECASE)
    if "run" not in found and (number := re.search(r"\d+$", rest)):
        found["run"] = number[0]
    return {
        "subject": label,
        "session": found.get("session", ""),
        "experiment": found.get("experiment", re.sub(r"^[\W_]+|[\W\d_]+$", "", rest)),
        "run": found.get("run", ""),
        "space": found.get("space", ""),
        "_variant": f"model-{found['model']}" if "model" in found else "",
        "_entities": {"model": found.get("model", "")},
    }
