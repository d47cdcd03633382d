"""Every map, read once and kept on disk without its empty voxels."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray as Array

from sidernipype.datasets.maps import MapFile
from sidernipype.images.grids import Grid
from sidernipype.images.reading import read_map
from sidernipype.utils.errors import UserError, raise_together
from sidernipype.utils.threads import in_order


@dataclass(frozen=True)
class Record:
    """In the file, at `offset`: a bit for each voxel, then the values of those whose bit is set."""

    grid: Grid
    offset: int
    n_values: int
    digest: tuple[int, ...]


@dataclass(frozen=True)
class Store:
    path: Path
    records: dict[MapFile, Record]

    def covered(self, file: MapFile) -> Array:
        record = self.records[file]
        bits = np.fromfile(self.path, np.uint8, -(-record.grid.size // 8), offset=record.offset)
        return np.unpackbits(bits, count=record.grid.size).view(bool)

    def values(self, file: MapFile) -> Array:
        record = self.records[file]
        start, values = (
            record.offset - (-record.grid.size // 8),
            np.zeros(record.grid.size, np.float32),
        )
        values[self.covered(file)] = np.fromfile(
            self.path, np.float32, record.n_values, offset=start
        )
        return values


def read_maps(files: Iterable[MapFile], path: Path, n_threads: int = 1) -> Store:
    """Read all the files, and only then complain about all the broken ones."""
    lock, grids, unique = threading.Lock(), dict[Grid, Grid](), list(dict.fromkeys(files))

    def keep(file: MapFile) -> Record | UserError:
        try:
            grid, values = read_map(file)
        except UserError as problem:
            return problem
        covered = values != 0
        bits, present = np.packbits(covered), values[covered]
        # 96 bits in all, at a tenth of the time of a cryptographic hash.
        digest = tuple(crc32(part.data) for part in (bits, *np.array_split(present, 2)))
        with lock:
            record = Record(grids.setdefault(grid, grid), out.tell(), len(present), digest)
            out.write(bits.data)
            out.write(present.data)
        return record

    with open(path, "wb") as out:
        results = list(in_order(keep, unique, n_threads))
    raise_together([result for result in results if isinstance(result, UserError)])
    return Store(path, {f: r for f, r in zip(unique, results) if isinstance(r, Record)})
