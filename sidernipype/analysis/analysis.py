"""One analysis: its maps and options, and the design and the methods that follow from them."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from sidernipype.analysis.encoding import check_confounding, encode_design
from sidernipype.analysis.folds import check_whole_people
from sidernipype.analysis.lineup import Lineup
from sidernipype.analysis.models import check_models
from sidernipype.analysis.preparing import gram_matrix, prior_of
from sidernipype.config.options import Options
from sidernipype.datasets.checks import check_labels, check_people
from sidernipype.datasets.covariates import covariate_table
from sidernipype.datasets.features import read_features
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.images.atlases import read_atlases
from sidernipype.images.matrix import Matrix
from sidernipype.images.meshes import meshes_for
from sidernipype.images.painting import Painter
from sidernipype.images.reading import inspect, read_map
from sidernipype.images.regions import check_same_space
from sidernipype.learning.arrays import Array, decide
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.learning.registry import METHODS
from sidernipype.utils.errors import UsageError
from sidernipype.utils.names import bare_subject


@dataclass(frozen=True)
class Analysis:
    selection: Selection
    options: Options
    #: A row for each map in use, in place of the covariates that the options name.
    own_covariates: pd.DataFrame | None = None

    def checked(self) -> Self:
        """Itself, unless its maps cannot give a meaningful score or its options do not fit them."""
        options = self.options
        check_labels(self.selection)
        if not (options.within_subject or options.weights):
            check_people(
                self.selection, self.design.labelled_target.families, options.folds is not None
            )
        if options.fold_column and not options.within_subject:
            check_whole_people(self.maps, self.design, options)
        check_models(self.selection, options)
        check_confounding(self.selection, self.design, self.covariates, self.options)
        self._check_anatomy()
        self.lineup.check_library()
        _ = [self.lineup.recipe(method) for method in self.lineup.methods], self.lineup.scheme
        return self

    def _check_anatomy(self) -> None:
        """The options that say where things are."""
        options, first = self.options, self.maps.files[0]
        if first.features:
            if given := [
                name for name in ("mask", "searchlight", "reduce") if getattr(options, name)
            ]:
                raise UsageError(
                    f"--{given[0]} needs images. Choose among features with --features."
                )
            if options.atlas:
                Painter.of(options.atlas, read_features(first.path, first.features).names)
            return
        if options.mesh and os.path.exists(first.path):
            meshes_for(read_map(first)[0], options.mesh)
        space = next(filter(None, self.maps.space), "")
        if options.reduce:
            if given := [name for name in ("atlas", "searchlight") if getattr(options, name)]:
                raise UsageError(
                    f"--{given[0]} needs voxels, and --reduce leaves none. Drop one of the two."
                )
            check_same_space(options.reduce, space)
            inspect(options.reduce, [])
        for path in options.atlas:
            check_same_space(path, space)
        read_atlases(options.atlas)

    @property
    def has_features(self) -> bool:
        """Whether the maps are decoded from features, which a table holds or --reduce makes."""
        return bool(self.maps.features.iloc[0] or self.options.reduce)

    @property
    def maps(self) -> MapTable:
        """The maps in use, in the order of the matrix's rows."""
        return self.selection.used

    @property
    def classes(self) -> list[str]:
        """By number. Of two conditions the first is class 1, so that positive values favour it."""
        conditions = self.selection.conditions
        return conditions[::-1] if len(conditions) == 2 else conditions

    @property
    def contrasts(self) -> list[list[str]]:
        """For each column of a decision, what a positive value favours, and what a negative one."""
        if len(conditions := self.selection.conditions) > 2:
            return [[name, "the rest"] for name in conditions]
        return [conditions or [self.options.label_column or ""]]

    @cached_property
    def covariates(self) -> pd.DataFrame:
        if self.own_covariates is None:
            return covariate_table(self.maps, self.options)
        return self.own_covariates.set_axis(self.maps.frame.index)

    @cached_property
    def design(self) -> Design:
        return encode_design(self.maps, self.classes, self.covariates, self.options)

    @cached_property
    def lineup(self) -> Lineup:
        return Lineup(self.selection, self.options, self.design)

    @cached_property
    def subject_names(self) -> pd.Series:
        """The name of each of the target's people, by their number in the design."""
        maps = self.selection.labelled_target
        names = maps.subject
        if maps.dataset.nunique() > 1:
            names = maps.dataset + "/" + names.map(bare_subject)
        return names.groupby(self.design.labelled_target.people).first()

    def predictions(self, decisions: Array) -> Array:
        """(n, c) decisions to the names of conditions, or to numbers."""
        predicted = decide(decisions, self.design.n_classes)
        return np.array(self.classes)[predicted] if self.classes else predicted

    def design_for(self, method: str) -> Design:
        return replace(self.design, preset=self.lineup.preset(method))

    def fold(self, matrix: Matrix, method: str) -> Fold:
        """All maps, as this method needs them. The unlabelled ones are to be predicted."""
        pooled = self.lineup.pools(method)
        voxels = (
            np.vstack([b.T for b in matrix.blocks(pooled)])
            if METHODS[method].needs_voxels
            else None
        )
        fold = Fold.on(self.design_for(method), gram_matrix(matrix, pooled), voxels)
        has_prior = METHODS[method].under(fold.preset).has_prior
        return replace(fold, prior=prior_of(matrix, fold)) if has_prior else fold

    def target_fold(self, matrix: Matrix) -> Fold:
        return Fold.on(self.design.labelled_target, gram_matrix(matrix))
