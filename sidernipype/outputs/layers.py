"""The images of an outcome that are worth looking at, in the order of their importance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import nibabel as nib
import numpy as np
from nilearn.datasets import load_mni152_template

from sidernipype.analysis.scores import chance_of
from sidernipype.images.painting import Painter
from sidernipype.images.resampling import VOXELS, Part, parts_of
from sidernipype.learning.arrays import Array
from sidernipype.outputs.outcome import Outcome
from sidernipype.utils.names import is_adult_mni


@dataclass(frozen=True)
class Layer:
    #: The method and the image, as the table of peaks has them.
    name: str
    #: pattern, weight, regions or searchlight; and the contrast, if there is one.
    kind: str
    contrast: str
    #: At the mask's voxels. `significant` is None if there was no test.
    values: Array
    significant: Array | None
    #: For a score, its chance level. Other values have a sign.
    chance: float | None = None


class Layers:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self._painter = outcome, Painter.read(outcome.folder)
        #: Features are shown on the regions of their atlas, if they have one.
        self.mask = self._painter.mask if self._painter else outcome.mask

    def of(self, *kinds: str) -> Iterator[Layer]:
        """Each is read only when it is reached."""
        outcome, analysis = self.outcome, self.outcome.analysis
        for kind, (desc, stat, sets) in product(kinds, outcome.files):
            is_score = stat == "accuracy"
            if kind != (
                "searchlight" if desc == "searchlight" else "regions" if is_score else stat
            ) or stat.endswith("p"):
                continue
            for number in range(len(sets)):
                values, p = (outcome.values(desc, own, number) for own in (stat, f"{stat}p"))
                if self._painter:
                    values, p = (
                        values[self._painter.features],
                        p[self._painter.features] if len(p) else p,
                    )
                contrast = "" if is_score else " against ".join(analysis.contrasts[number])
                name = f"{desc} {stat}: {contrast}"
                if is_score:
                    name = (
                        "searchlight score"
                        if kind == "searchlight"
                        else f"{desc.removesuffix('Atlas')} score by region"
                    )
                chance = (
                    chance_of(analysis.lineup.headline, analysis.design.n_classes)
                    if is_score
                    else None
                )
                yield Layer(
                    name, kind, contrast, values, p <= 0.05 + 1e-8 if len(p) else None, chance
                )

    def on(self, part: Part, values: Array) -> Array:
        """Values at the mask's voxels, on one whole surface or volume of its grid."""
        full, whole = (
            np.zeros(self.mask.grid.size, values.dtype),
            np.zeros(part.whole.size, values.dtype),
        )
        full[self.mask.index] = values
        whole[part.places] = full[part.positions]
        return whole

    @cached_property
    def voxels(self) -> Part | None:
        """The grid's volume, if the mask has any voxel in it."""
        part = parts_of(self.mask.grid).get(VOXELS)
        return part if part and self.on(part, np.ones(len(self.mask.index), bool)).any() else None

    def image(self, values: Array) -> nib.Nifti1Image:
        assert self.voxels
        return self.voxels.whole.image(self.on(self.voxels, values))

    @property
    def is_on_template(self) -> bool:
        """Whether the MNI152 template is the anatomy of these maps, as far as their names say."""
        spaces = set(self.outcome.analysis.maps.space) - {"", "fsLR"}
        return all(map(is_adult_mni, spaces))

    def anatomy(self) -> nib.Nifti1Image:
        """What lies beneath: the template, or in any other space the mask."""
        return (
            template()
            if self.is_on_template
            else self.image(np.full(len(self.mask.index), 128, np.uint8))
        )


def strongest_place(image: nib.Nifti1Image) -> list[float]:
    """In mm, the voxel with the highest value. Of many, such as a region's, it is the one nearest their middle."""
    values = np.asarray(image.dataobj)
    voxels = np.argwhere(values == values.max())
    middle = voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()]
    return nib.affines.apply_affine(image.affine, middle).tolist()


@cache
def template() -> nib.Nifti1Image:
    """nilearn's MNI152 template, at 2 mm and in bytes."""
    image = load_mni152_template().slicer[::2, ::2, ::2]
    values = np.asarray(image.dataobj)
    return nib.Nifti1Image((255 * values / values.max()).astype(np.uint8), image.affine)
