"""Where a map's values lie: voxels, a surface's vertices or a table's columns. Values are always flat."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray as Array

from sidernipype.datasets.tables import to_tsv
from sidernipype.utils.files import write_bytes

#: Affines that differ by rounding put a voxel within this distance of the same place.
TOLERANCE_MM = 0.02


@dataclass(frozen=True)
class Volume:
    """Voxels are numbered as NIfTI stores them, the first axis fastest."""

    shape: tuple[int, ...]
    affine_rows: tuple[float, ...]

    @classmethod
    def of(cls, image: Any) -> Volume:
        return cls(tuple(map(int, image.shape[:3])), tuple(image.affine.ravel().tolist()))

    @property
    def affine(self) -> Array:
        return np.reshape(self.affine_rows, (4, 4))

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def unravel(self, values: Array) -> Array:
        """Flat values as a 3D array."""
        return values.reshape(self.shape, order="F")

    def image(self, values: Array) -> nib.Nifti1Image:
        return nib.Nifti1Image(self.unravel(values), self.affine)

    def box(self, first: Array, last: Array) -> Volume:
        """The grid from one voxel to another, either of which may lie beyond this grid's edge."""
        affine = self.affine @ from_matvec(np.eye(3), first)
        return Volume(tuple((last - first + 1).tolist()), tuple(affine.ravel().tolist()))

    def voxels(self, index: Array) -> Array:
        return np.column_stack(np.unravel_index(index, self.shape, order="F"))

    def positions(self, index: Array) -> Array:
        """(n, 3) in mm."""
        return apply_affine(self.affine, self.voxels(index))

    def shares_lattice(self, other: Volume) -> bool:
        """Whether our voxel centres are the other's, however the axes are flipped or cropped."""
        corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(self.shape) - 1)
        mapping = np.linalg.inv(other.affine) @ self.affine
        error = apply_affine(mapping - mapping.round(), corners) @ other.affine[:3, :3].T
        return bool(
            np.abs(error).max() < TOLERANCE_MM and np.abs(mapping.round()[:3, :3]).sum() == 3
        )

    def save(self, values: Array, stem: Path) -> list[Path]:
        image = self.image(values.astype(np.float32))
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
            name = re.sub("(?=_contrast-)|$", side, stem.name, count=1)
            paths.append(write_bytes(stem.with_name(f"{name}.func.gii"), image.to_bytes()))
        return paths


@dataclass(frozen=True)
class Grayordinates:
    """CIFTI: vertices and voxels, or parcels of them."""

    axis: Any

    def __hash__(self) -> int:
        return self.size

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, Grayordinates) or type(self.axis) is not type(other.axis):
            return False
        return self.axis is other.axis or bool(self.axis == other.axis)

    @property
    def size(self) -> int:
        return len(self.axis)

    def save(self, values: Array, stem: Path) -> list[Path]:
        rows = nib.cifti2.ScalarAxis([stem.name])
        image = nib.Cifti2Image(values.astype(np.float32)[None], (rows, self.axis))
        is_dense = isinstance(self.axis, nib.cifti2.BrainModelAxis)
        image.nifti_header.set_intent("ConnDenseScalar" if is_dense else "ConnParcelScalr")
        end = "dscalar" if is_dense else "pscalar"
        return [write_bytes(Path(f"{stem}.{end}.nii"), image.to_bytes())]


@dataclass(frozen=True)
class Features:
    """The columns of a table. Their "image" is a table too, with a row for each."""

    names: tuple[str, ...]

    def __hash__(self) -> int:
        return self.size

    @property
    def size(self) -> int:
        return len(self.names)

    def save(self, values: Array, stem: Path) -> list[Path]:
        table = pd.DataFrame({"feature": self.names, "value": values.astype(np.float32)})
        return [write_bytes(Path(f"{stem}.tsv"), to_tsv(table, "%.9g"))]


Grid = Volume | Surface | Grayordinates | Features
