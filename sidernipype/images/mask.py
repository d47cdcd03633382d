"""The voxels that an analysis uses."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray as Array

from sidernipype.datasets.maps import MapFile
from sidernipype.images.grids import Grid
from sidernipype.images.reading import read_map


@dataclass(frozen=True)
class Mask:
    grid: Grid
    #: The numbers of the voxels, in rising order.
    index: Array

    def save(self, values: Array | float, stem: Path, outside: float = 0.0) -> list[Path]:
        """Write values at the mask's voxels as an image in the grid's format."""
        full = np.full(self.grid.size, outside, np.float32)
        full[self.index] = values
        return self.grid.save(full, stem)

    def write(self, folder: Path) -> list[Path]:
        return self.save(1.0, folder / "mask")

    @classmethod
    def read(cls, folder: Path) -> Self:
        grid, values = read_map(MapFile(*map(str, sorted(folder.glob("mask*")))))
        return cls(grid, np.flatnonzero(values))
