"""Who and what each map is: all that is known of an analysis without looking at its voxels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sidernipype.config.presets import DEFAULT, Preset
from sidernipype.learning.arrays import Array, group_codes, group_means, one_hot
from sidernipype.learning.levels import Levels

#: A label belongs to the person if this share of its variance, in some contrast, is between people.
BETWEEN_FROM = 0.9


@dataclass(frozen=True, kw_only=True)
class Design:
    """The labelled maps come first, and the maps to predict follow.

    There is no place for the labels of the maps to predict, so nothing can read them.
    """

    #: (n_train, P) class numbers, or values. Each column is a separate problem, such as a permutation.
    labels: Array
    #: None where a number is predicted.
    n_classes: int | None
    #: These five are (n,) codes. The people of a family are held out and relabelled together.
    people: Array
    families: Array
    experiments: Array
    runs: Array
    sites: Array
    #: (n,) codes. A score is taken within each stratum, and then averaged over them.
    strata: Array
    #: (n,) true for the target's maps, and false for the sources'.
    target: Array
    #: (n, d) covariates, which are read on the training maps.
    covariates: Array
    #: (n, d) a user's own columns for the published penalty, which are read on all maps.
    verbatim: Array
    preset: Preset = DEFAULT

    _PER_MAP: ClassVar[tuple[str, ...]] = (
        *("people", "families", "experiments", "runs", "sites"),
        *("strata", "target", "covariates", "verbatim"),
    )

    @staticmethod
    def of(labels: Array, n_classes: int | None, people: Array, **known: Any) -> Design:
        """From (n_train,) labels. What is not given is the same for all maps, and nobody is related."""
        same, none = np.zeros(len(people), int), np.empty((len(people), 0))
        blank: dict[str, Any] = dict.fromkeys(("experiments", "runs", "sites", "strata"), same)
        blank |= {"families": people, "target": same == 0, "covariates": none, "verbatim": none}
        return Design(labels=labels[:, None], n_classes=n_classes, people=people, **blank | known)

    def __len__(self) -> int:
        return len(self.people)

    @property
    def n_train(self) -> int:
        return len(self.labels)

    @cached_property
    def train(self) -> Array:
        return np.arange(len(self)) < self.n_train

    @cached_property
    def target_train(self) -> Array:
        """The positions of the target's labelled maps."""
        return np.flatnonzero(self.train & self.target)

    @property
    def n_people(self) -> int:
        """How many people have labelled maps in the target."""
        return len(np.unique(self.people[self.target_train]))

    @property
    def n_families(self) -> int:
        return len(np.unique(self.families[self.target_train]))

    @property
    def shares_families(self) -> bool:
        """Whether anybody of the target, or a relative, is in a source too."""
        return bool(np.isin(self.families[self.target_train], self.families[~self.target]).any())

    @cached_property
    def labelled_target(self) -> Self:
        """The design of the target's labelled maps alone."""
        return self.take(self.target_train)

    @cached_property
    def targets(self) -> Array:
        """(n_train, c, P): the values, one ±1 column for two classes, else one for each class."""
        if self.n_classes is None:
            return self.labels[:, None, :].astype(float)
        classes = np.arange(self.n_classes) if self.n_classes > 2 else np.ones(1, int)
        return 2.0 * (self.labels[:, None, :] == classes[:, None]) - 1

    @cached_property
    def levels(self) -> Levels:
        """The runs and people. A person counts anew in each experiment, where their offset differs."""
        people = group_codes(self.experiments, self.people)
        return Levels(people, group_codes(people, self.runs))

    @cached_property
    def between_shares(self) -> Array:
        """For each independent contrast of the target's labels, its share of variance between people."""
        labels, people = self.labels[self.target_train, 0], self.people[self.target_train]
        columns = one_hot(labels) if self.n_classes else labels[:, None].astype(float)
        vectors, lengths, _ = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)
        contrasts = vectors[:, lengths >= 1e-8 * lengths.max()]
        return np.linalg.eigvalsh(contrasts.T @ group_means(contrasts, people))

    @property
    def between(self) -> bool:
        """Whether the label, or one contrast of it, belongs to the person, as a diagnosis or age does."""
        return bool(self.between_shares.max() >= BETWEEN_FROM)

    @property
    def varies_within(self) -> bool:
        """Whether anybody's maps differ in their labels."""
        return bool(self.between_shares.min() < 1 - 1e-9)

    @property
    def has_pairs(self) -> bool:
        """Whether any run of the target has maps of two conditions."""
        own = self.labelled_target
        cells = self.n_classes and group_codes(own.levels.runs, own.labels[:, 0]).max()
        return bool(cells and cells > own.levels.runs.max())

    @property
    def stratified(self) -> bool:
        """Whether `deal` looks at the labels."""
        return self.between and bool(self.n_classes or self.preset.stratifies_numbers)

    def deviations(self, values: Array) -> Array:
        """Values (n, ...) less each person's mean; less their stratum's if the label is the person's."""
        if self.between and not np.ptp(self.strata):
            return values - values.mean(axis=0)
        return values - group_means(values, self.strata if self.between else self.people)

    def deal(self, n_folds: int, rng: np.random.Generator) -> list[Array]:
        """Deal the target's families into folds, and return each fold's people.

        With fewer families than folds, each gets its own. Where the label belongs to the person,
        every fold gets its share of each kind of family.
        """
        own = self.labelled_target
        labels, (families, first) = own.labels[:, 0], np.unique(own.families, return_index=True)
        order = rng.permutation(len(families))
        if self.stratified:
            if self.n_classes:
                has = group_means(one_hot(labels), own.families)[first] > 0
                kinds = np.unique(~has, axis=0, return_inverse=True)[1].ravel()
                strata = group_codes(kinds, own.sites[first])[order]
            else:
                means = group_means(labels, own.families)[first][order]
                strata = np.argsort(np.argsort(means, kind="stable")) // n_folds
            order = order[np.argsort(strata, kind="stable")]
        dealt = (families[order[start::n_folds]] for start in range(min(n_folds, len(families))))
        return [np.unique(own.people[np.isin(own.families, fold)]) for fold in dealt]

    def hold_out(self, people: Array) -> tuple[Self, Array]:
        """Hide the labels of these people and their relatives, and drop their source maps.

        Also returns the positions, in this design, of the maps that the new one is to predict.
        """
        families = self.families[: self.n_train]
        held = np.isin(families, families[np.isin(self.people[: self.n_train], people)])
        test = held & self.target[: self.n_train]
        train = ~test if self.preset.transductive else ~held
        return self.select(np.flatnonzero(train), np.flatnonzero(test)), np.flatnonzero(test)

    def select(self, train: Array, test: Array) -> Self:
        """The design that trains on these labelled positions and predicts those."""
        order = np.concatenate([train, test])
        columns = {name: getattr(self, name)[order] for name in self._PER_MAP}
        return replace(self, labels=self.labels[train], **columns)

    def take(self, which: Array) -> Self:
        """Some of the maps, by position or by a mask. Labelled ones keep their labels."""
        rows = np.arange(len(self))[which]
        return self.select(rows[rows < self.n_train], rows[rows >= self.n_train])
