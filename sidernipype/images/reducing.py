"""From images to features, through nilearn's maskers: means over regions, or loadings on maps."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from nilearn.maskers import NiftiLabelsMasker, NiftiMapsMasker
from numpy.typing import NDArray as Array
from sklearn.utils import gen_batches

from sidernipype.images.background import TRUE_ZERO
from sidernipype.images.formats import opened
from sidernipype.images.mask import Mask
from sidernipype.images.painting import Painter
from sidernipype.images.reading import finite, inspect
from sidernipype.images.region_names import region_names
from sidernipype.images.regions import atlas_regions
from sidernipype.images.resampling import sampler
from sidernipype.utils.errors import DataError

#: Maps are reduced in batches of about this many values.
_VALUES_AT_ONCE = 1 << 26


def _in_a_row(values: Array) -> nib.Nifti2Image:
    """Values (V,) or (V, n) as an image of the mask's voxels alone, which suits surfaces too."""
    return nib.Nifti2Image(values[:, None, None], np.eye(4))


@dataclass(frozen=True)
class Reducer:
    mask: Mask
    names: list[str]
    #: (V,) each voxel's region from 1, or (V, k) the maps. Those outside the mask are left out.
    parts: Array

    @classmethod
    def of(cls, path: Path, mask: Mask) -> Self:
        if len(inspect(path, []).names) == 1:
            regions = {
                k: v for k, v in atlas_regions([path], mask.grid, mask.index).items() if len(v)
            }
            labels = np.zeros(len(mask.index), np.int32)
            for number, positions in enumerate(regions.values(), 1):
                labels[positions] = number
            return cls(mask, list(regions), labels)
        with opened(str(path)) as stack:
            sample = sampler(stack.grid, mask.grid, mask.index, path, nearest=True)
            maps = np.stack(
                [sample(finite(stack.read(n))) for n in range(len(stack.names))], axis=1
            )
        names = region_names(path, numbers := list(range(1, maps.shape[1] + 1)))
        if not len(present := np.flatnonzero(maps.any(axis=0))):
            raise DataError(
                f"--reduce {path} is empty wherever the maps have data. Check that it is in their space."
            )
        return cls(
            mask,
            [names.get(n + 1) or stack.names[n] or str(numbers[n]) for n in present.tolist()],
            maps[:, present],
        )

    @cached_property
    def _masker(self) -> Any:
        kind = NiftiLabelsMasker if self.parts.ndim == 1 else NiftiMapsMasker
        return kind(
            _in_a_row(self.parts), resampling_target=None, standardize=None, reports=False
        ).fit()

    def reduced(self, maps: Array, known: Array) -> Array:
        """(n, V) maps with zero for no data, to (n, k). In a gap, the mean of the `known` maps stands in."""
        batches = list(gen_batches(len(maps), max(_VALUES_AT_ONCE // maps.shape[1], 1)))
        mean, parts = self.mean_of(maps, known), []
        for batch in batches:
            filled = np.where(maps[batch] == 0, mean, maps[batch])
            with warnings.catch_warnings(action="ignore"):  # They are about the image's header.
                parts.append(self._masker.transform(_in_a_row(filled.T)).reshape(len(filled), -1))
        features = np.vstack(parts).astype(np.float32)
        return np.where(features == 0, TRUE_ZERO, features)

    @staticmethod
    def mean_of(maps: Array, known: Array) -> Array:
        total, count = np.zeros((2, maps.shape[1]))
        for row in np.flatnonzero(known):
            total += maps[row]
            count += maps[row] != 0
        return (total / np.maximum(count, 1)).astype(np.float32)

    @property
    def painter(self) -> Painter:
        """Where maps overlap, a voxel shows the feature of the strongest."""
        inside = self.parts.reshape(len(self.parts), -1).any(axis=1)
        features = self.parts - 1 if self.parts.ndim == 1 else np.abs(self.parts).argmax(axis=1)
        return Painter(Mask(self.mask.grid, self.mask.index[inside]), features[inside])

    def on_voxels(self, weights: Array) -> Array:
        """(V,) weights whose product with a map is that of these weights (k,) with its features."""
        if self.parts.ndim == 1:
            return np.r_[0, weights / np.bincount(self.parts)[1:]][self.parts]
        return self.parts @ (self._inverse @ weights)

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.pinv((self.parts.T @ self.parts).astype(float), 1e-7, hermitian=True)
