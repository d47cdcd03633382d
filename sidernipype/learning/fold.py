"""What a method is given and what it returns.

A method is a function from a `Fold` to a `Fit`. A fold has no place for the labels of the maps
to predict, so no method can read them.
"""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from sidernipype.config.presets import DEFAULT, Preset
from sidernipype.learning.arrays import Array


@dataclass(frozen=True)
class Design:
    """What is known of each map besides its label. All but the last two are (n,)."""

    people: Array
    families: Array  # people who are held out and relabelled together
    experiments: Array
    runs: Array
    sites: Array
    target: Array
    covariates: Array  # (n, d)
    verbatim: Array  # (n, d), columns of the published penalty, read on all maps

    @classmethod
    def of(cls, n: int, **known: Array) -> Self:
        """A design in which what is not given says nothing: a person per map, one experiment."""
        same, none = np.zeros(n, int), np.empty((n, 0))
        people = known.get("people", np.arange(n))
        blank = cls(people, people, same, same, same, np.ones(n, bool), none, none)
        return replace(blank, **known)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True)
class Fold:
    """Labelled maps, followed by maps to predict.

    all_gram: the Gram matrix of every map of the analysis, of which this fold has `rows`.
    labels: (n_train, P) class numbers, or values. Each column is a separate problem.
    n_classes: None for regression.
    adapt: whether the maps to predict may shape the fit, without their labels.
    published: follow the papers where our defaults differ from them.
    costs: (n_train, P) factors on C. Zero hides a label from one column.
    all_voxels: (V, all maps), for the methods that select voxels.
    """

    all_gram: Array
    rows: Array
    design: Design
    labels: Array
    n_classes: int | None
    adapt: bool = True
    preset: Preset = DEFAULT
    costs: Array | None = None
    all_voxels: Array | None = None

    @cached_property
    def gram(self) -> Array:
        return self.all_gram[self.rows[:, None], self.rows].astype(float, copy=False)

    @property
    def n_train(self) -> int:
        return len(self.labels)

    @cached_property
    def train(self) -> Array:
        return np.arange(len(self.rows)) < self.n_train

    @cached_property
    def target_train(self) -> Array:
        """Positions of the labelled target maps."""
        return np.flatnonzero(self.train & self.design.target)

    @cached_property
    def targets(self) -> Array:
        """(n_train, c, P): the values, one ±1 column for two classes, else one for each class."""
        if self.n_classes is None:
            return self.labels[:, None, :].astype(float)
        classes = np.arange(self.n_classes) if self.n_classes > 2 else np.ones(1, int)
        return 2.0 * (self.labels[:, None, :] == classes[:, None]) - 1

    def select(self, train: Array, test: Array) -> Self:
        """The fold that trains on these labelled positions and predicts those."""
        order = np.concatenate([train, test])
        return replace(
            self, rows=self.rows[order], design=self.design.take(order), labels=self.labels[train]
        )

    def hold_out(self, people: Array) -> tuple[Self, Array]:
        """Hide these people's labels. Returns the fold, and where its test maps are in this one.

        Their relatives go with them. So do their source maps, except under the published preset.
        """
        families = self.design.families[: self.n_train]
        held = np.isin(families, families[np.isin(self.design.people[: self.n_train], people)])
        test = held & self.design.target[: self.n_train]
        train = ~test if self.preset.transductive else ~held
        return self.select(np.flatnonzero(train), np.flatnonzero(test)), np.flatnonzero(test)

    def only(self, keep: Array) -> Self:
        return self.select(np.flatnonzero(keep & self.train), np.flatnonzero(keep & ~self.train))


@dataclass(frozen=True)
class Fit:
    """A method's answer.

    decisions: (maps of the fold, c, P). With P > 1, only those of the maps to predict need be set.
    dual: (maps of the fold, c); a linear model's weights are the maps summed with these.
    weights: (V, c), in place of `dual` for the methods that select voxels.
    notes: whatever else the method learned, for the report.
    single: the decisions with each map judged on its own, if the method gives them too.
    """

    decisions: Array
    dual: Array | None = None
    weights: Array | None = None
    notes: dict[str, Array] = field(default_factory=dict)
    single: Array | None = None

    @property
    def unadapted(self) -> Array:
        return self.decisions if self.single is None else self.single

    def products(self, fold: Fold) -> Array:
        """(maps of the fold, c) each map times the weights."""
        if self.dual is not None:
            return fold.gram @ self.dual
        assert fold.all_voxels is not None
        return (fold.all_voxels.T @ self.weights)[fold.rows]

    def intercept(self, fold: Fold) -> Array:
        """(c,) what to add to the weights' product with a target map to get its decision."""
        return (self.decisions[:, :, 0] - self.products(fold))[fold.target_train].mean(axis=0)
