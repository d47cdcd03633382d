"""Maps from their files, or messages that say what is wrong with the files."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.typing import NDArray as Array

from sidernipype.datasets.features import read_features
from sidernipype.datasets.hemispheres import right_of
from sidernipype.datasets.maps import BY_CONDITION, MapFile
from sidernipype.images.background import TRUE_ZERO, without_background
from sidernipype.images.formats import Stack, opened
from sidernipype.images.grids import Features, Grid, Surface, Volume
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.names import match, number_key


def read_map(file: MapFile) -> tuple[Grid, Array]:
    """The grid and the flat float32 values as they are stored, with zero in place of NaN."""
    return next(_read([file], clean=False))[1:]


def by_file(files: Iterable[MapFile]) -> list[list[MapFile]]:
    """The distinct maps, grouped by the file that holds them."""
    groups = defaultdict(list)
    for file in dict.fromkeys(files):
        groups[file._replace(row="")].append(file)
    return list(groups.values())


def read_data(files: list[MapFile]) -> Iterator[tuple[MapFile, Grid, Array]]:
    """Maps of one file, in one pass over it, with zero wherever there is no data."""
    return _feature_rows(files) if files[0].features else _read(files, clean=True)


def _feature_rows(files: list[MapFile]) -> Iterator[tuple[MapFile, Grid, Array]]:
    table = read_features(files[0].path, files[0].features)
    grid = Features(table.names)
    for file in files:
        values = table.values[table.rows.index.get_loc(int(file.row))]
        yield file, grid, np.where(values == 0, TRUE_ZERO, values)


def _read(files: list[MapFile], clean: bool) -> Iterator[tuple[MapFile, Grid, Array]]:
    halves = [_read_rows(path, files, clean) for path in files[0][:2] if path]
    for left, *right in zip(*halves, strict=True):
        if right:
            file, grid, values = left
            left = file, Surface((grid.size, right[0][1].size)), np.r_[values, right[0][2]]
        yield left


def _read_rows(
    path: str, files: list[MapFile], clean: bool
) -> Iterator[tuple[MapFile, Grid, Array]]:
    with opened(path) as stack:
        for index, file in sorted((_index_of(file.row, stack, path), file) for file in files):
            values = finite(stack.read(index))
            yield (
                file,
                stack.grid,
                without_background(values, stack.grid, stack.step) if clean else values,
            )


def finite(values: Array) -> Array:
    known = np.isfinite(values)
    return values if known.all() else np.where(known, values, np.float32(0))


def _index_of(row: str, stack: Stack, path: str) -> int:
    """A row is a name, or else a number from 1. A file with one map needs neither."""
    names, name = stack.names, row.removeprefix(BY_CONDITION)
    if len(names) == 1:
        return 0
    if name and any(names) and (found := match(name, filter(None, names))):
        if names.count(found) > 1:
            raise DataError(
                f"{path} has several maps called '{found}'. Number them in a column 'map'."
            )
        return names.index(found)
    if (number := number_key(row)).isdecimal() and 1 <= int(number) <= len(names):
        return int(number) - 1
    raise DataError(
        f"{path} is a 4D file of {len(names)} maps{f', and none is {name!r}' * bool(name)}. Say which "
        f"in a column 'map': 1 to {len(names)}{f', or {listing(filter(None, names))}' * any(names)}."
    )


def inspect(path: str | Path, rows: Iterable[str] = ("",)) -> Stack:
    """Check a file, and that it has these maps, without decompressing it."""
    with opened(str(path)) as stack:
        for row in rows:
            _index_of(row, stack, str(path))
        if str(path).endswith((".nii", ".nii.gz")) and isinstance(stack.grid, Volume):
            stored: Any = nib.load(path).dataobj  # type: ignore[attr-defined]
            needed = stored.offset + np.prod(stored.shape) * stored.dtype.itemsize
            with open(path, "rb") as file:
                file.seek(-4, 2)
                (stated,), size = struct.unpack("<I", file.read()), file.tell()
            # A gzip file ends with the size of its content. If that is not the expected size, read to
            # the end of the image, which fails if it is truncated.
            if (stated != needed % 2**32) if str(path).endswith(".gz") else (size < needed):
                stack.read(len(stack.names) - 1)
        return stack


def plain_files(files: list[MapFile], folder: Path) -> list[list[str]]:
    """For each map, files that stand for it without its table: one each, named after their side.

    They are the map's own where those will do, and otherwise copies in `folder`.
    """
    plain: dict[MapFile, list[str]] = {}
    numbers = {file: number for number, file in enumerate(files)}
    for group in by_file(files):
        path, right, row = group[0][:3]
        is_whole = not row or len(inspect(path, []).names) == 1
        if is_whole and (not right or right_of(Path(path)) == Path(right)):
            plain |= {file: list(filter(None, [path, right])) for file in group}
            continue
        for file, grid, values in read_data(group):
            plain[file] = list(map(str, grid.save(values, folder / f"map{numbers[file]:05}")))
    return [plain[file] for file in files]
