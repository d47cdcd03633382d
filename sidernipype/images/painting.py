"""Values of features, shown on the brain in the atlas regions that have the features' names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray as Array

from sidernipype.datasets.hemispheres import side_of
from sidernipype.datasets.maps import MapFile
from sidernipype.images.atlases import Atlas, read_atlases
from sidernipype.images.grids import Features, Grid, Surface
from sidernipype.images.mask import Mask
from sidernipype.images.reading import read_map
from sidernipype.images.resampling import sampler
from sidernipype.utils.errors import DataError, listing
from sidernipype.utils.names import tight


@dataclass(frozen=True)
class Painter:
    #: The voxels of the regions that have a feature, on the atlas's grid.
    mask: Mask
    #: For each of those voxels, its feature.
    features: Array

    @classmethod
    def of(cls, paths: list[Path], names: Sequence[str]) -> Self:
        atlases = read_atlases(paths)
        grid, numbers = _grid_of(atlases), {tight(name): n for n, name in enumerate(names)}
        owners = np.full(grid.size, -1, np.int32)
        for atlas in atlases:
            own = np.zeros(atlas.grid.size, np.int32)
            for name, places in atlas.regions:
                own[places] = numbers.get(tight(name), -1) + 1
            if atlas.grid != grid:
                own = sampler(atlas.grid, grid, np.arange(grid.size), atlas.path, nearest=True)(own)
            owners = np.where(own > 0, own - 1, owners)
        if not len(index := np.flatnonzero(owners >= 0)):
            raise DataError(
                f"--atlas {paths[0]}: no region is named as a feature is. The regions start with "
                f"{listing([name for name, _ in atlases[0].regions[:3]])}, and the features with {listing(names[:3])}."
            )
        return cls(Mask(grid, index), owners[index])

    def write(self, folder: Path) -> None:
        self.mask.save(self.features + 1.0, folder / "painted")

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (paths := sorted(folder.glob("painted*"))):
            return None
        grid, values = read_map(MapFile(*map(str, paths)))
        return cls(Mask(grid, index := np.flatnonzero(values)), values[index].astype(int) - 1)


def _grid_of(atlases: list[Atlas]) -> Grid:
    """The first atlas's, with both hemispheres if there are two."""
    sizes = {side_of(atlas.path): atlas.grid.size for atlas in atlases}
    return Surface((sizes["L"], sizes["R"])) if {"L", "R"} <= set(sizes) else atlases[0].grid


def painter_for(mask: Mask, atlas: list[Path]) -> Painter | None:
    """None unless the mask is of features, and there is an atlas."""
    if not (isinstance(mask.grid, Features) and atlas):
        return None
    return Painter.of(atlas, [mask.grid.names[n] for n in mask.index])
