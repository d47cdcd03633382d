"""How much memory and disk an analysis will take, judged before its maps are read."""

import os
import re
from collections.abc import Sized

from sidernipype.analysis.lineup import DEFAULT_PERMUTATIONS, requested_methods
from sidernipype.config.options import Options
from sidernipype.config.resources import IDLE, Size, memory_needed
from sidernipype.datasets.library import is_saved
from sidernipype.datasets.maps import MapTable
from sidernipype.learning.registry import METHODS

#: What a map that is still to be made is taken to hold: a brain at 2 mm.
_TYPICAL_BYTES = 1_000_000


def map_bytes(path: str) -> int:
    """About how many bytes a map has once it is masked: its compressed size, or a third of a plain volume."""
    if not os.path.exists(path):
        return _TYPICAL_BYTES
    return os.path.getsize(path) // (
        3 if re.search(r"(?<!scalar)(?<!tseries)\.nii$|\.img$", path) else 1
    )


def size_of(maps: MapTable, conditions: Sized = ()) -> Size:
    first = maps.path.iloc[0]
    n_bytes = len(maps) * map_bytes(first) // int((maps.path == first).sum())
    return Size(len(maps), n_bytes, len(conditions))


def memory_of(size: tuple[int, ...], options: Options, library: int = 0) -> int:
    """The bytes that one step of an analysis of this `Size` needs. library: what its library takes."""
    methods = requested_methods(options)
    holds_voxels = (
        options.searchlight or options.reduce or any(METHODS[name].needs_voxels for name in methods)
    )
    n = DEFAULT_PERMUTATIONS if options.permutations is None else options.permutations
    saved = sum(os.path.getsize(path) for path in options.library if is_saved(path))
    return memory_needed(Size(*size), n, bool(holds_voxels)) + max(library - IDLE, 0) + 4 * saved


def library_memory(maps: MapTable) -> int:
    """The bytes needed to learn a library, or to use it: it is held in memory, with its directions."""
    if not len(maps):
        return 0
    return memory_needed(Size(min(len(maps), 3000), size_of(maps).n_bytes), holds_voxels=True)
