"""Where a map's values lie: a volume's voxels, or a surface's vertices. Values are always flat."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.affines import apply_affine
from numpy.typing import NDArray as Array

from sidernipype.utils.errors import DataError
from sidernipype.utils.files import write_bytes

#: Affines that differ by rounding put a voxel within this distance of the same place.
TOLERANCE_MM = 0.02


@dataclass(frozen=True)
class Volume:
    """Voxels are numbered as NIfTI stores them, the first axis fastest."""

    shape: tuple[int, ...]
    affine_rows: tuple[float, ...]

    @classmethod
    def of(cls, image: Any) -> "Volume":
        return cls(tuple(map(int, image.shape[:3])), tuple(image.affine.ravel().tolist()))

    @property
    def affine(self) -> Array:
        return np.reshape(self.affine_rows, (4, 4))

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def voxels(self, index: Array) -> Array:
        return np.column_stack(np.unravel_index(index, self.shape, order="F"))

    def positions(self, index: Array) -> Array:
        """(n, 3) in mm."""
        return apply_affine(self.affine, self.voxels(index))

    def shares_lattice(self, other: "Volume") -> bool:
        """Whether our voxel centres are the other's, however the axes are flipped or cropped."""
        corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(self.shape) - 1)
        mapping = np.linalg.inv(other.affine) @ self.affine
        error = apply_affine(mapping - mapping.round(), corners) @ other.affine[:3, :3].T
        return bool(
            np.abs(error).max() < TOLERANCE_MM and np.abs(mapping.round()[:3, :3]).sum() == 3
        )

    def save(self, values: Array, stem: Path) -> list[Path]:
        image = nib.Nifti1Image(
            values.astype(np.float32).reshape(self.shape, order="F"), self.affine
        )
        image.header.set_xyzt_units("mm")
        content = igzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
        return [write_bytes(Path(f"{stem}.nii.gz"), content)]


@dataclass(frozen=True)
class Surface:
    """GIFTI: one file, or the left hemisphere's vertices followed by the right's."""

    sizes: tuple[int, ...]
    structures: tuple[str, ...] = ("CortexLeft", "CortexRight")

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def save(self, values: Array, stem: Path) -> list[Path]:
        paths, parts = [], np.split(values.astype(np.float32), np.cumsum(self.sizes)[:-1])
        for part, structure in zip(parts, self.structures):
            meta = nib.gifti.GiftiMetaData(
                {"AnatomicalStructurePrimary": structure} if structure else {}
            )
            image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(part)], meta=meta)
            side = {"CortexLeft": "_hemi-L", "CortexRight": "_hemi-R"}.get(structure, "")
            name = stem.name.replace("_contrast-", f"{side}_contrast-", 1)
            paths.append(write_bytes(stem.with_name(f"{name}.func.gii"), image.to_bytes()))
        return paths


@dataclass(frozen=True)
class Grayordinates:
    """CIFTI."""

    axis: nib.cifti2.BrainModelAxis

    def __hash__(self) -> int:
        return self.size

    @property
    def size(self) -> int:
        return len(self.axis)

    def save(self, values: Array, stem: Path) -> list[Path]:
        rows = nib.cifti2.ScalarAxis([stem.name])
        image = nib.Cifti2Image(values.astype(np.float32)[None], (rows, self.axis))
        image.nifti_header.set_intent("ConnDenseScalar")
        return [write_bytes(Path(f"{stem}.dscalar.nii"), image.to_bytes())]


Grid = Volume | Surface | Grayordinates


def interpolate(values: Array, grid: Volume, voxels: Array) -> Array:
    """Trilinear interpolation at (n, 3) voxel coordinates; zero outside the field of view."""
    from scipy.ndimage import map_coordinates

    volume = values.reshape(grid.shape, order="F")
    return map_coordinates(volume, voxels.T, order=1, mode="grid-constant")


def sampler(
    source: Grid, target: Grid, index: Array, name: object, *, nearest: bool = False
) -> Callable[[Array], Array]:
    """A function from values on `source` to values at `index` of `target`. Zero means no data.

    Interpolation averages only the neighbours that have data, and needs them to be the majority.
    """
    if not (isinstance(source, Volume) and isinstance(target, Volume)):
        if source != target and getattr(source, "sizes", 0) != getattr(target, "sizes", 1):
            raise DataError(
                f"{name} is not on the same surface or in the same format as the target's maps "
                f"({source.size} values against {target.size}). Resample it to theirs."
            )
        return lambda values: values[index]
    if source == target:
        return lambda values: values[index]
    voxels = apply_affine(np.linalg.inv(source.affine), target.positions(index))
    if nearest or target.shares_lattice(source):
        whole = np.floor(voxels + 0.5).astype(int)
        inside = ((whole >= 0) & (whole < source.shape)).all(axis=1)
        flat = np.ravel_multi_index(tuple(whole.T), source.shape, mode="clip", order="F")
        return lambda values: values[flat] * inside
    near = np.flatnonzero(((voxels > -1) & (voxels < source.shape)).all(axis=1))
    voxels = voxels[near]

    def resample(values: Array) -> Array:
        covered = interpolate((values != 0).astype(np.float32), source, voxels)
        result = np.zeros(len(index), np.float32)
        result[near] = (
            interpolate(values, source, voxels) * (covered >= 0.5) / np.maximum(covered, 0.5)
        )
        return result

    return resample
