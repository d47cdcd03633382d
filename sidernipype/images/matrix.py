"""The maps of an analysis on disk, standardised a block of voxels at a time as they are read."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray as Array

from sidernipype.images.mask import Mask
from sidernipype.utils.errors import DataError
from sidernipype.utils.files import read_json, stamp, write_json
from sidernipype.utils.progress import tracked
from sidernipype.utils.threads import in_order

_BLOCK_BYTES = 1 << 26
_WIDEST_BLOCK = 4096


class Block(NamedTuple):
    values: Array  # (maps, some voxels), standardised
    mean: Array  # what the target's maps lost
    factor: Array  # what they were then multiplied by


@dataclass
class Matrix:
    """A folder with the float32 matrix of maps by voxels, `maps.npy`, and the image of its mask.

    Rows are the target's labelled maps, then each source's, then the target's unlabelled ones.
    Voxels are standardised within each experiment, over its labelled maps; or, if `pooled`, over
    those of all experiments. A constant voxel becomes zero. The fields below are in `matrix.json`.
    """

    folder: Path
    #: The file of each row.
    paths: list[str]
    #: The number of labelled maps of the target and of each source.
    sizes: list[int]
    #: How many voxels were lost, dropped as unevenly covered, or kept with gaps.
    coverage: dict[str, int]
    #: What each labelled map counts for in a voxel's mean and deviation. A gap in a map then stands
    #: for the voxel's mean. With None, as in the papers, all count alike and a gap is a zero.
    weights: list[float] | None = None
    #: The size and time that `maps.npy` had when the arrays beside it were computed.
    gram_from: list[int] = field(default_factory=list)
    #: How many experiments, people and maps the library has, and how many of its people are ours too.
    library: dict[str, int] = field(default_factory=dict)
    #: A checksum of each row's map, and then of each other map that the library has.
    digests: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        #: How many threads pass over the voxels.
        self.n_threads = 1

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        return cls(Path(folder), **read_json(Path(folder, "matrix.json")))

    def save(self, **products: Array) -> None:
        """Describe the folder, and keep in it what was computed from the maps, such as `gram`."""
        for name, values in products.items():
            np.save(self.folder / f"{name}.npy", values)
        self.gram_from = list(stamp(self.path)[:2])
        described = {spec.name: getattr(self, spec.name) for spec in fields(self)[1:]}
        write_json(self.folder / "matrix.json", described)

    def saved(self, name: str) -> Array | None:
        """None if there is none, or if somebody has changed the maps since it was computed."""
        path = self.folder / f"{name}.npy"
        current = path.exists() and self.gram_from == list(stamp(self.path)[:2])
        return np.load(path, "r").view(np.ndarray) if current else None

    @property
    def path(self) -> Path:
        return self.folder / "maps.npy"

    @cached_property
    def mask(self) -> Mask:
        return Mask.read(self.folder)

    @cached_property
    def _stored(self) -> Any:
        stored, shape = np.load(self.path, "r"), (len(self.paths), len(self.mask.index))
        if (stored.shape, stored.dtype, stored.flags.c_contiguous) != (shape, np.float32, True):
            raise DataError(f"{self.path} must hold float32 values of shape {shape}, in C order.")
        return stored

    @property
    def n_voxels(self) -> int:
        return self._stored.shape[1]

    def parts(self) -> list[range]:
        """The voxels, in blocks that always fit the memory, and where possible the CPU's cache."""
        voxels = range(self.n_voxels)
        width = min(_WIDEST_BLOCK, _BLOCK_BYTES // (4 * len(self.paths)))
        return [voxels[start : start + width] for start in voxels[::width]]

    def block(self, part: range, pooled: bool = False, target_only: bool = False) -> Block:
        values = np.empty(
            (self.sizes[0] if target_only else len(self.paths), len(part)), np.float32
        )
        start, step = self._stored.offset + 4 * part.start, 4 * self.n_voxels
        # Reading through the memory map would count the whole file as this process's memory.
        with open(self.path, "rb", buffering=0) as file:
            for number, row in enumerate(values):
                os.preadv(file.fileno(), [row.data], start + number * step)
        return Block(values, *self._standardize(values, pooled))

    def blocks(self, pooled: bool = False, target_only: bool = False) -> Iterator[Array]:
        return (self.block(part, pooled, target_only).values for part in self.parts())

    def each_block[Value](
        self,
        function: Callable[[Block, range], Value],
        pooled: bool = False,
        target_only: bool = False,
    ) -> Iterator[Value]:
        """A function of each block and its voxels, in their order. Blocks are read and worked on in threads."""
        return in_order(
            lambda part: function(self.block(part, pooled, target_only), part),
            tracked(self.parts()),
            self.n_threads,
        )

    def columns(self, voxels: Array, pooled: bool = False) -> Array:
        """(maps, these voxels), in memory."""
        block = np.array(self._stored[:, voxels], order="C")
        self._standardize(block, pooled)
        return block

    def _standardize(self, block: Array, pooled: bool) -> tuple[Array, Array]:
        starts = np.cumsum([sum(self.sizes)] if pooled else self.sizes)
        *groups, unlabelled = np.split(block, starts)
        weights = (
            [None] * len(groups)
            if self.weights is None
            else np.split(np.array(self.weights, "f4"), starts)
        )
        moments = [standardize(group, own) for group, own in zip(groups, weights) if len(group)]
        known = True if self.weights is None else unlabelled != 0
        np.subtract(unlabelled, moments[0][0], out=unlabelled, where=known)
        unlabelled *= moments[0][1]
        return moments[0]


def standardize(maps: Array, weights: Array | None) -> tuple[Array, Array]:
    """Scale float32 maps (n, V) in place, as `Matrix` describes. Returns the means and factors."""
    if weights is None:
        mean = maps.mean(axis=0, dtype=float).astype(np.float32)
        maps -= mean
        deviation = np.sqrt(np.einsum("ij,ij->j", maps, maps) / len(maps))
    else:
        known: Any = True if maps.all() else maps != 0
        total = np.maximum(weights.sum() if known is True else weights @ known, 1e-30)
        mean = np.zeros(maps.shape[1], np.float32)
        for _ in range(2):  # The second pass removes the rounding error of a large mean.
            step = weights @ maps / total
            np.subtract(maps, step, out=maps, where=known)
            mean += step
        deviation = np.sqrt(weights @ np.square(maps) / total)
    varies = deviation > 1e-6 * np.abs(mean)
    factor = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)
    maps *= factor
    return mean, factor
