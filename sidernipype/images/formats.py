"""Each image format as one thing: a grid, and a number of maps on it that can be read in turn."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from nibabel.volumeutils import apply_read_scaling
from numpy.typing import NDArray as Array

from sidernipype.datasets.hemispheres import side_of
from sidernipype.images.grids import Features, Grayordinates, Grid, Surface, Volume
from sidernipype.utils.errors import DataError, UserError
from sidernipype.utils.files import require, stamp

_STRUCTURES = {"L": "CortexLeft", "R": "CortexRight", "": ""}


@dataclass(frozen=True)
class Stack:
    grid: Grid
    #: Each map's name; empty where the format has none.
    names: list[str]
    #: The flat float32 values of the map with this index. Rising indices are the fastest.
    read: Callable[[int], Array]
    #: The distance between two values that can be stored; 0 unless they are stored as integers.
    step: float = 0.0
    #: The names of the labels, where the file is an atlas that has its own.
    labels: dict[int, str] = field(default_factory=dict)


@contextmanager
def opened(path: str) -> Iterator[Stack]:
    """Any error, in opening or in reading, becomes a message that names the file."""
    with blaming(path):
        if path.endswith(".nii.gz"):
            with igzip.open(path) as stream:
                yield _compressed(path, stream)
        elif re.search(r"\.[dp](scalar|tseries|label)\.nii$", path):
            yield _cifti(path, stamp(path))
        elif path.endswith(".tsv"):
            yield _feature_values(path)
        elif path.endswith(".annot"):
            yield _annotation(path)
        elif isinstance(image := nib.load(path), nib.GiftiImage):
            yield _gifti(path, image)
        else:
            yield (
                _cifti(path, stamp(path))
                if isinstance(image, nib.Cifti2Image)
                else _volumes(path, image)
            )


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Turn any error in reading a file into a message that names the file and the likely cause."""
    require(path)
    try:
        yield
    except UserError, MemoryError:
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


def _volumes(path: str, image: Any) -> Stack:
    """Also FreeSurfer's surfaces, which it stores as a volume that is one voxel wide."""
    shape, stored = image.shape, image.dataobj
    if len(shape) < 3:
        raise DataError(f"{path} has shape {shape}, and a map is a 3D volume. Check the file.")
    if isinstance(image, nib.MGHImage) and shape[1] == 1:
        grid: Grid = Surface((int(np.prod(shape[:3])),), (_STRUCTURES[side_of(path)],))
    else:
        grid = Volume.of(image)
        _require_orientation(path, image)

    def read(index: int) -> Array:
        volume = (
            stored[..., *np.unravel_index(index, shape[3:], order="F")] if shape[3:] else stored
        )
        return np.asarray(volume, np.float32).flatten(order="F")

    step = abs(getattr(stored, "slope", 1.0)) * (stored.dtype.kind in "iu")
    return Stack(grid, [""] * int(np.prod(shape[3:])), read, float(step))


def _require_orientation(path: str, image: Any) -> None:
    if isinstance(image, nib.Nifti1Pair):
        known = image.header["qform_code"] or image.header["sform_code"]
    else:  # An Analyze image has none, unless SPM has put one in a .mat file beside it.
        known = not isinstance(image, nib.AnalyzeImage) or Path(path).with_suffix(".mat").exists()
    if not known:
        raise DataError(
            f"{path} states no orientation (no qform or sform), so left and right are unknown. "
            "Save it with the affine of its template."
        )


def _compressed(path: str, stream: Any) -> Stack:
    """A .nii.gz through isal, each map in one piece. That takes a quarter of nibabel's time."""
    first = nib.Nifti1Header.may_contain_header(stream.read(348))
    stream.seek(0)
    image: Any = (nib.Nifti1Image if first else nib.Nifti2Image).from_stream(stream)
    stack, stored = _volumes(path, image), image.dataobj
    n_bytes = stack.grid.size * stored.dtype.itemsize

    def read(index: int) -> Array:
        stream.seek(stored.offset + index * n_bytes)
        values = np.frombuffer(stream.read(n_bytes), stored.dtype, stack.grid.size)
        if index == len(stack.names) - 1:
            stream.read()  # The checksum is tested at the end.
        return apply_read_scaling(values, stored.slope, stored.inter).astype(np.float32, copy=False)

    return replace(stack, read=read)


@lru_cache(maxsize=4)
def _cifti(path: str, state: tuple) -> Stack:
    """These are kept, because their headers are slow to parse."""
    image: Any = nib.load(path, mmap=False)
    rows, places = (image.header.get_axis(axis) for axis in (0, 1))
    values, labels = np.asarray(image.dataobj, np.float32), getattr(rows, "label", [{}])[0]
    names = list(map(str, getattr(rows, "name", [""] * len(rows))))
    labels = {int(key): name for key, (name, _) in labels.items()}
    return Stack(Grayordinates(places), names, lambda index: values[index].copy(), labels=labels)


def _gifti(path: str, image: Any) -> Stack:
    if not image.darrays or image.get_arrays_from_intent("pointset"):
        raise DataError(f"{path} holds a mesh or nothing, and no values. Give the map's file.")
    values = np.vstack([np.atleast_2d(array.data.T) for array in image.darrays]).astype(np.float32)
    names = [array.meta.get("Name", "") for array in image.darrays]
    structure = image.meta.get("AnatomicalStructurePrimary") or _STRUCTURES[side_of(path)]
    return Stack(
        Surface((values.shape[1],), (structure,)),
        names if len(names) == len(values) else [""] * len(values),
        values.__getitem__,
        labels={one.key: one.label for one in image.labeltable.labels if getattr(one, "label", "")},
    )


def _annotation(path: str) -> Stack:
    """FreeSurfer counts its labels from 0, and gives −1 to a vertex that has none."""
    numbers, _, names = nib.freesurfer.read_annot(path)
    grid = Surface((len(numbers),), (_STRUCTURES[side_of(path)],))
    labels = {number: name.decode() for number, name in enumerate(names, 1)}
    return Stack(grid, [""], lambda _: (numbers + 1).astype(np.float32), labels=labels)


def _feature_values(path: str) -> Stack:
    """What `Features.save` wrote."""
    table = pd.read_csv(
        path, sep="\t", dtype={"feature": str, "value": "f4"}, keep_default_na=False
    )
    return Stack(
        Features(tuple(table["feature"])), [""], lambda _: table["value"].to_numpy(copy=True)
    )


def files_of(path: Path) -> list[Path]:
    """An image's file, and the others that it may consist of."""
    if not path.name.endswith((".img", ".hdr", ".img.gz", ".hdr.gz", ".HEAD", ".BRIK", ".BRIK.gz")):
        return [path]
    stem = re.sub(r"\.\w+(\.gz)?$", "", path.name)
    ends = ("img", "hdr", "mat", "HEAD", "BRIK", "img.gz", "hdr.gz", "BRIK.gz")
    return [own for end in ends if (own := path.with_name(f"{stem}.{end}")).exists()]
