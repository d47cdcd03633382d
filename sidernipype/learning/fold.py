"""What a method is given and what it returns. A method is a function from a `Fold` to a `Fit`."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

import numpy as np

from sidernipype.learning.arrays import Array, square
from sidernipype.learning.design import Design
from sidernipype.learning.prior import Prior


@dataclass(frozen=True, kw_only=True)
class Fold(Design):
    """A design with its maps, which methods see through their Gram matrix."""

    #: The Gram matrix of all maps of the analysis, and this fold's rows of it.
    all_gram: Array
    rows: Array
    #: (V, all maps), for the methods that select voxels.
    all_voxels: Array | None = None
    #: Whether the maps to predict may shape the fit, without their labels.
    adapt: bool = True
    #: (n_train, P) factors on C. A zero hides a label from one column.
    costs: Array | None = None
    #: What `sider` expects of the weights; and the factor on its kernel, once that has entered `gram`.
    prior: Prior | None = None
    size: float = 1.0

    _PER_MAP = (*Design._PER_MAP, "rows")

    @classmethod
    def on(cls, design: Design, gram: Array, voxels: Array | None = None) -> Self:
        """The design's maps are the first rows of `gram`."""
        known = {column.name: getattr(design, column.name) for column in fields(Design)}
        return cls(**known, all_gram=gram, rows=np.arange(len(design)), all_voxels=voxels)

    @cached_property
    def gram(self) -> Array:
        return square(self.all_gram, self.rows).astype(float, copy=False)


@dataclass(frozen=True)
class Fit:
    """A method's answer.

    decisions: (maps of the fold, c, P). With P > 1, only those of the maps to predict need be set.
    dual: (maps of the fold, c); a linear model's weights are the maps summed with these.
    weights: (V, c), in place of `dual` for the methods that select voxels.
    notes: whatever else the method learned, for the report.
    along: (r, c); those weights also have the prior's directions, summed with these.
    single: the decisions with each map judged on its own, if the method gives them too.
    """

    decisions: Array
    dual: Array | None = None
    weights: Array | None = None
    notes: dict[str, Array] = field(default_factory=dict)
    single: Array | None = None
    along: Array | None = None

    @property
    def unadapted(self) -> Array:
        return self.decisions if self.single is None else self.single

    def products(self, fold: Fold) -> Array:
        """(maps of the fold, c) each map times the weights."""
        if self.dual is not None and self.along is not None and fold.prior:
            return fold.gram @ self.dual + fold.prior.coordinates[fold.rows] @ self.along
        if self.dual is not None:
            return fold.gram @ self.dual
        assert fold.all_voxels is not None and self.weights is not None
        return (fold.all_voxels.T @ self.weights)[fold.rows]

    def intercept(self, fold: Fold) -> Array:
        """(c,) what to add to the weights' product with a target map to get its decision."""
        return (self.decisions[:, :, 0] - self.products(fold))[fold.target_train].mean(axis=0)
