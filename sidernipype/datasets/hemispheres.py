"""Which hemisphere a surface file holds, as its name says, and the pairing of the two."""

import os
import re
from pathlib import Path

from sidernipype.datasets.maps import IDENTITY, MapTable

SURFACE_SUFFIXES = (".gii", ".mgz", ".mgh", ".annot")
#: The ways to name a side, the surest first. "left" may also be a condition.
_SIDES = [
    re.compile(rf"(?:^|(?<=[._-])){start}({words})(?=[._-])")
    for start, words in (("hemi-", "L|R"), ("", "lh|rh"), ("", "L|R"), ("", "left|right"))
]
_RIGHT_OF = {"L": "R", "lh": "rh", "left": "right"}


def _named_side(name: str) -> re.Match | None:
    found = (hit for pattern in _SIDES for hit in reversed(list(pattern.finditer(name))))
    return next(found, None) if name.endswith(SURFACE_SUFFIXES) else None


def side_of(path: str | Path) -> str:
    """L or R; empty for a file that is no surface, or whose name does not tell."""
    return found[1][0].upper() if (found := _named_side(os.path.basename(path))) else ""


def right_of(path: Path) -> Path | None:
    """Where the right hemisphere's file would be, if this is a left one's."""
    if not (found := _named_side(path.name)) or found[1] not in _RIGHT_OF:
        return None
    return path.with_name(
        path.name[: found.start(1)] + _RIGHT_OF[found[1]] + path.name[found.end(1) :]
    )


def pair_hemispheres(maps: MapTable) -> MapTable:
    """One row for the two files of a map."""
    if not any(is_surface := [path.endswith(SURFACE_SUFFIXES) for path in maps.path]):
        return maps
    surfaces = maps[is_surface]
    # Where the files' names do not tell, their folders' may, as in z/lh/sig.mgh.
    folders = surfaces.path.str.extract(r".*[/._-]([lr])h(?=[/._-])", expand=False)
    named = (own := surfaces.path.map(side_of)).where(own != "", folders)
    sides = surfaces.extra.get("hemi", named).fillna("").astype(object).str[:1].str.upper()
    if sides.nunique() < 2:
        return maps
    frame, paired = maps.frame.copy(), []
    for _, group in surfaces.frame.sort_values("path").groupby(
        [*IDENTITY, "space", "statistic", "variant", "row"]
    ):
        left, right = (group.index[sides[group.index] == side] for side in "LR")
        if len(left) == len(right) == len(group) / 2:
            frame.loc[left, "right"] = frame.loc[right, "path"].to_numpy()
            paired += list(right)
        else:
            frame.loc[group.index, "problem"] = "lacks its other hemisphere. Add it, or drop both"
    return MapTable.of(
        frame.drop(paired), maps.extra.drop(paired).drop(columns="hemi", errors="ignore")
    )
