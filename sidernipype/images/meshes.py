"""The surfaces on which values at vertices are drawn."""

from pathlib import Path
from typing import Any

from nilearn.datasets import load_fsaverage
from nilearn.surface import load_surf_mesh

from sidernipype.datasets.hemispheres import right_of, side_of
from sidernipype.images.grids import Grid
from sidernipype.images.resampling import Part, parts_of
from sidernipype.utils.errors import DataError, UsageError
from sidernipype.utils.files import require

#: The vertices of fsaverage5, 6 and 7. Each starts with those of the one before.
_FSAVERAGE = (10_242, 40_962, 163_842)


def hemispheres_of(grid: Grid) -> dict[str, Part]:
    """By "left" and "right". A surface that names no side is taken for the left."""
    sides = {
        "": "left",
        "CIFTI_STRUCTURE_CORTEX_LEFT": "left",
        "CIFTI_STRUCTURE_CORTEX_RIGHT": "right",
    }
    return {sides[name]: part for name, part in parts_of(grid).items() if name in sides}


def meshes_for(grid: Grid, paths: list[Path]) -> dict[str, Any]:
    """For each side of the grid that has one: the given mesh, or else nilearn's fsaverage5."""
    rights = [right for right in map(right_of, paths) if right and right.exists()]
    paths = list(dict.fromkeys(paths + rights))
    named = {{"L": "left", "R": "right"}.get(side_of(path), ""): path for path in paths}
    sides = hemispheres_of(grid)
    given = dict(zip(sorted(sides), paths)) if "" in named else named
    if paths and not sides:
        raise UsageError("--mesh is for maps on a surface, and these are not. Drop it.")
    meshes = {}
    for side, part in sides.items():
        if side in given:
            meshes[side] = _read(given[side], part.whole.size)
        elif part.whole.size in _FSAVERAGE:
            meshes[side] = load_fsaverage()["inflated"].parts[side]
    return meshes


def _read(path: Path, n_vertices: int) -> Any:
    require(path)
    try:
        mesh = load_surf_mesh(path)
    except Exception as error:
        raise DataError(f"--mesh {path} is not a surface that can be read ({error}).") from None
    if mesh.n_vertices != n_vertices:
        raise DataError(
            f"--mesh {path} has {mesh.n_vertices:,} vertices, and the maps have {n_vertices:,}. Give theirs."
        )
    return mesh
