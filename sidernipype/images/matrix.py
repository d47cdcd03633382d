"""The maps of an analysis on disk, standardised a block of voxels at a time as they are read."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from sidernipype.images.grids import Grid

_BLOCK_BYTES = 1 << 26
_WIDEST_BLOCK = 4096


class Block(NamedTuple):
    values: Array  # (maps, some voxels), standardised
    mean: Array  # what the target's maps lost
    factor: Array  # what they were then multiplied by


@dataclass
class Matrix:
    """Rows are the target's labelled maps, then each source's, then the unlabelled ones.

    sizes: the number of labelled maps of the target and of each source.
    weights: what each labelled map counts for in a voxel's mean and deviation. A gap in a map then
        stands for the voxel's mean. None follows the papers: all count alike, and a gap is a zero.
    Voxels are standardised within each experiment, over its labelled maps, or if `pooled` over
    those of all experiments. Unlabelled maps are the target's. A constant voxel becomes zero.
    """

    path: Path
    grid: Grid
    index: Array
    sizes: list[int]
    n_maps: int
    coverage: dict[str, int] = field(default_factory=dict)
    weights: Array | None = None

    def parts(self) -> list[range]:
        """The voxels, in blocks that fit the cache where they can and the memory always."""
        voxels = range(len(self.index))
        width = min(_WIDEST_BLOCK, _BLOCK_BYTES // (4 * self.n_maps))
        return [voxels[start : start + width] for start in voxels[::width]]

    def block(self, part: range, pooled: bool = False, target_only: bool = False) -> Block:
        values = np.empty((self.sizes[0] if target_only else self.n_maps, len(part)), np.float32)
        with open(self.path, "rb", buffering=0) as file:
            for number, row in enumerate(values):
                os.preadv(file.fileno(), [row.data], 4 * (number * len(self.index) + part.start))
        return Block(values, *self._standardize(values, pooled))

    def blocks(self, pooled: bool = False, target_only: bool = False) -> Iterator[Array]:
        return (self.block(part, pooled, target_only).values for part in self.parts())

    def columns(
        self, voxels: Array | slice, pooled: bool = False, target_only: bool = False
    ) -> Array:
        """(maps, these voxels), in memory."""
        stored = np.memmap(self.path, np.float32, "r", shape=(self.n_maps, len(self.index)))
        block = np.array(stored[: self.sizes[0] if target_only else None, voxels], order="C")
        self._standardize(block, pooled)
        return block

    def _standardize(self, block: Array, pooled: bool) -> tuple[Array, Array]:
        starts = np.cumsum([sum(self.sizes)] if pooled else self.sizes)
        *groups, unlabelled = np.split(block, starts)
        weights = [None] * len(groups) if self.weights is None else np.split(self.weights, starts)
        moments = [standardize(group, own) for group, own in zip(groups, weights) if len(group)]
        known = True if self.weights is None else unlabelled != 0
        np.subtract(unlabelled, moments[0][0], out=unlabelled, where=known)
        unlabelled *= moments[0][1]
        return moments[0]

    def gram_file(self, pooled: bool) -> Path:
        return self.path.with_name("gram_pooled.npy" if pooled else "gram.npy")

    def save(self, values: Array, stem: Path, outside: float = 0.0) -> list[Path]:
        """Write values at the mask's voxels as an image in the target's format."""
        full = np.full(self.grid.size, outside, np.float32)
        full[self.index] = values
        return self.grid.save(full, stem)


def standardize(maps: Array, weights: Array | None) -> tuple[Array, Array]:
    """Scale float32 maps (n, V) in place, as `Matrix` describes. Returns the means and factors."""
    if weights is None:
        mean = maps.mean(axis=0, dtype=float).astype(np.float32)
        maps -= mean
        deviation = np.sqrt(np.einsum("ij,ij->j", maps, maps) / len(maps))
    else:
        known = True if maps.all() else maps != 0
        total = np.maximum(weights.sum() if known is True else weights @ known, 1e-30)
        mean = np.zeros(maps.shape[1], np.float32)
        for _ in range(2):  # the second pass takes out what rounding left of a large mean
            step = weights @ maps / total
            np.subtract(maps, step, out=maps, where=known)
            mean += step
        deviation = np.sqrt(weights @ np.square(maps) / total)
    varies = deviation > 1e-6 * np.abs(mean)
    factor = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)
    maps *= factor
    return mean, factor
