"""One map from its file, or a message that says what is wrong with the file."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.volumeutils import apply_read_scaling
from numpy.typing import NDArray as Array

from sidernipype.datasets.maps import MapFile
from sidernipype.images.grids import Grayordinates, Grid, Surface, Volume
from sidernipype.utils.errors import DataError, UserError, listing
from sidernipype.utils.files import require, stamp
from sidernipype.utils.names import match


@contextmanager
def _blaming(path: str | Path) -> Iterator[None]:
    """Turn any error in reading a file into a message that names the file and the likely cause."""
    require(path)
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        with open(path, "rb") as file:
            pointer = file.read(40)
        if pointer.startswith(b"version https://git-lfs"):
            raise DataError(
                f"{path} is a Git LFS pointer, not an image. Run `git lfs pull`."
            ) from None
        if pointer.startswith(b"/annex/objects"):
            raise DataError(f"{path} is a git-annex pointer. Run `datalad get` on it.") from None
        cause = str(error).split("\n")[0]
        raise DataError(f"{path} is truncated or not an image ({cause}). Copy it again.") from None


def _read_compressed(path: str) -> tuple[Volume, Array]:
    """A .nii.gz through isal, in one piece of memory. That takes a quarter of nibabel's time."""
    with igzip.open(path) as stream:
        first = nib.Nifti1Header.may_contain_header(stream.read(348))
        stream.seek(0)
        image: Any = (nib.Nifti1Image if first else nib.Nifti2Image).from_stream(stream)
        _require_3d(image, path)
        stored, grid = image.dataobj, Volume.of(image)
        stream.seek(stored.offset)
        values = np.frombuffer(
            stream.read(grid.size * stored.dtype.itemsize), stored.dtype, grid.size
        )
        stream.read()  # The checksum is tested at the end.
    return grid, apply_read_scaling(values, stored.slope, stored.inter).astype(
        np.float32, copy=False
    )


def _require_3d(image: Any, path: str | Path) -> None:
    if len(image.shape) < 3 or np.prod(image.shape[3:]) > 1:
        raise DataError(
            f"{path} has shape {image.shape}, and a map is one 3D volume. Split a 4D file into maps."
        )


def read_map(file: MapFile) -> tuple[Grid, Array]:
    """The grid and the flat float32 values, with zero wherever there is no data."""
    grid, values = _read(file.path, file.row)
    if file.right:
        other, right = _read(file.right, "")
        grid, values = Surface((grid.size, other.size)), np.concatenate([values, right])
    finite = np.isfinite(values)
    return grid, values if finite.all() else np.where(finite, values, np.float32(0))


@lru_cache(maxsize=4)
def _cifti(path: str, state: tuple) -> tuple[Grayordinates, list[str], Any]:
    """Keep a CIFTI file open, because its header is slow to parse and each of its rows may be a map."""
    image: Any = nib.load(path, mmap=False)
    names, places = (image.header.get_axis(axis) for axis in (0, 1))
    return Grayordinates(places), list(names.name), image.dataobj


def _read(path: str, row: str) -> tuple[Grid, Array]:
    with _blaming(path):
        if path.endswith((".dscalar.nii", ".dlabel.nii")):
            grid, names, rows = _cifti(path, stamp(path))
            if (found := names[0] if len(names) == 1 else match(row, names)) is None:
                raise DataError(
                    f"{path} has no row '{row}'. Name one of {listing(names)} in a column 'map'."
                )
            return grid, np.asarray(rows[names.index(found)], np.float32)
        if path.endswith(".nii.gz"):
            return _read_compressed(path)
        image: Any = nib.load(path)
        if isinstance(image, nib.GiftiImage):
            if len(image.darrays) != 1 or np.squeeze(image.darrays[0].data).ndim != 1:
                raise DataError(f"{path} holds more than one map. Save each in a file of its own.")
            values = np.ravel(image.darrays[0].data).astype(np.float32)
            structure = image.meta.get("AnatomicalStructurePrimary", "")
            return Surface((len(values),), (structure,)), values
        _require_3d(image, path)
        return Volume.of(image), np.asarray(image.dataobj, np.float32).ravel(order="F")


def inspect(path: str | Path, *, is_map: bool = True) -> Any:
    """Check a file without decompressing it, and return the image, unread."""
    with _blaming(path):
        image: Any = nib.load(path)
        if isinstance(image, nib.Nifti1Image):
            if is_map:
                _require_3d(image, path)
            needed = image.dataobj.offset + np.prod(image.shape) * image.get_data_dtype().itemsize  # type: ignore[attr-defined]
            with open(path, "rb") as file:
                file.seek(-4, 2)
                (stated,), size = struct.unpack("<I", file.read()), file.tell()
            # A gzip file ends with the size of its content. If that is not the expected size, read to
            # the end of the image, which fails if it is truncated.
            if (stated != needed % 2**32) if str(path).endswith(".gz") else (size < needed):
                image.dataobj[..., -1]
        return image


def plain_files(file: MapFile, stem: Path) -> list[str]:
    """Files that stand for a map without its table: one each, named after their hemisphere.

    They are the map's own where those will do, and otherwise copies whose names start with `stem`.
    """
    if file.right:
        as_they_are = "hemi-L" in Path(file.path).name and file.right == file.path.replace(
            "hemi-L", "hemi-R"
        )
    else:
        as_they_are = not file.row or len(_cifti(file.path, stamp(file.path))[1]) == 1
    if as_they_are:
        return list(filter(None, file[:2]))
    grid, values = read_map(file)
    return list(map(str, grid.save(values, stem)))
