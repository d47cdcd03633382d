"""Every map, read once and kept on disk without its empty voxels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray as Array

from sidernipype.datasets.maps import MapFile
from sidernipype.images.background import looks_cut
from sidernipype.images.grids import Features, Grid, Volume
from sidernipype.images.reading import by_file, read_data, read_map
from sidernipype.images.resampling import sampler
from sidernipype.utils.errors import UserError, raise_together
from sidernipype.utils.files import read_json, write_json
from sidernipype.utils.progress import tracked
from sidernipype.utils.threads import in_order

#: Two rows of features with fewer distinct values than this may be equal by chance.
_TELLING_VALUES = 10


class Record(NamedTuple):
    grid: Grid
    #: Which of the store's maps it is.
    number: int
    n_values: int
    digest: tuple[int, ...]
    looks_cut: bool


@dataclass(frozen=True)
class Store:
    """A folder. For each map, one .npy file has a bit for each voxel, and one the values of those
    voxels whose bit is set. `index.json` lists the maps, and an empty image stands for each grid.
    Features stay in their table."""

    folder: Path
    records: dict[MapFile, Record]

    def covered(self, file: MapFile) -> Array:
        if file.features:
            return np.ones(self.records[file].grid.size, bool)
        record = self.records[file]
        bits = np.load(self.folder / f"{record.number}_covered.npy")
        return np.unpackbits(bits, count=record.grid.size).view(bool)

    def values(self, file: MapFile) -> Array:
        if file.features:
            return next(read_data([file]))[2]
        values = np.zeros(self.records[file].grid.size, np.float32)
        values[self.covered(file)] = np.load(
            self.folder / f"{self.records[file].number}_values.npy"
        )
        return values

    def digest(self, file: MapFile) -> str:
        """A checksum of a map's values. It is empty for a map that could equal another by chance."""
        parts = self.records[file].digest
        return _text(parts) * (len(parts) > 1)

    def checksum(self, file: MapFile, grid: Grid | None = None) -> str:
        """As `digest`, and never empty.

        grid: take it as if the map had been saved on this grid, where that changes none of its values.
        """
        own = self.records[file].grid
        if file.features:
            return _text(_digest(_moved(own, grid or own)(self.values(file))))
        if (
            isinstance(own, Volume)
            and isinstance(grid, Volume)
            and own != grid
            and own.shares_lattice(grid)
        ):
            return _text(_record(0, grid, _moved(own, grid)(self.values(file))).digest)
        return self.digest(file)

    def save(self) -> None:
        grids = {
            grid: n for n, grid in enumerate(dict.fromkeys(r.grid for r in self.records.values()))
        }
        images = [
            grid.save(np.zeros(grid.size), self.folder / f"grid{n}") for grid, n in grids.items()
        ]
        maps = [[file, grids[grid], *rest] for file, (grid, *rest) in self.records.items()]
        names = [[path.name for path in own] for own in images]
        write_json(self.folder / "index.json", {"grids": names, "maps": maps}, None)

    @classmethod
    def load(cls, folder: Path) -> Self:
        index = read_json(folder / "index.json")
        grids = [
            read_map(MapFile(*(str(folder / name) for name in own)))[0] for own in index["grids"]
        ]
        records = {
            MapFile(*file): Record(grids[grid], number, n_values, tuple(digest), looks_cut)
            for file, grid, number, n_values, digest, looks_cut in index["maps"]
        }
        return cls(folder, records)


def _digest(values: Array) -> tuple[int, ...]:
    """Two checksums give 64 bits, in a tenth of the time of a cryptographic hash."""
    half = len(values) // 2
    return crc32(values[:half].data), crc32(values[half:].data)


def _text(parts: tuple[int, ...]) -> str:
    return "".join(f"{part:08x}" for part in parts)


def _record(number: int, grid: Grid, values: Array, folder: Path | None = None) -> Record:
    """With a folder, an image's values are also saved there."""
    if isinstance(grid, Features):
        is_telling = len(np.unique(values)) >= _TELLING_VALUES
        return Record(grid, number, grid.size, _digest(values) if is_telling else (number,), False)
    covered = values != 0
    bits, present = np.packbits(covered), values[covered]
    if folder:
        np.save(folder / f"{number}_covered.npy", bits)
        np.save(folder / f"{number}_values.npy", present)
    return Record(
        grid, number, len(present), (crc32(bits.data), *_digest(present)), looks_cut(present)
    )


@lru_cache(maxsize=2)
def _moved(source: Grid, target: Grid) -> Callable[[Array], Array]:
    return sampler(source, target, np.arange(target.size), "The input")


def read_maps(files: Iterable[MapFile], folder: Path, n_threads: int = 1) -> Store:
    """Read all the files, and only then complain about all the broken ones."""
    numbers = {file: number for number, file in enumerate(dict.fromkeys(files))}
    grids = dict[Grid, Grid]()

    def keep_all(group: list[MapFile]) -> dict[MapFile, Record] | UserError:
        try:
            return {
                file: _record(numbers[file], grids.setdefault(grid, grid), values, folder)
                for file, grid, values in read_data(group)
            }
        except UserError as problem:
            return problem

    folder.mkdir(exist_ok=True)
    results = list(in_order(keep_all, tracked(by_file(numbers)), n_threads))
    raise_together([result for result in results if isinstance(result, UserError)])
    return Store(folder, {f: r for own in results if isinstance(own, dict) for f, r in own.items()})
