"""One analysis, checked and encoded: its maps, its design, and what will be run on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from sidernipype.config.options import Options
from sidernipype.config.presets import DEFAULT, PRESETS, Preset
from sidernipype.datasets.checks import check_people
from sidernipype.datasets.covariates import covariate_table, site_table
from sidernipype.datasets.families import family_names
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.evaluation.permutations import smallest_p
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.images.matrix import Matrix
from sidernipype.learning.arrays import Array, codes_of, decide, group_codes
from sidernipype.learning.design import Design
from sidernipype.learning.encoding import encode
from sidernipype.learning.fold import Fold
from sidernipype.learning.likeness import joined
from sidernipype.learning.nuisance import unexplained_share
from sidernipype.learning.registry import METHODS, REFERENCES
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import match

DEFAULT_PERMUTATIONS = 1000
#: With less of the label than this left over by the covariates, nothing is left to decode.
_LEAST_UNEXPLAINED = 0.01


def requested_methods(options: Options) -> list[str]:
    names = [match(name, [*METHODS, "all"]) or name for name in options.method]
    if unknown := [name for name in names if name not in (*METHODS, "all")]:
        raise UsageError(f"--method: there is no {listing(unknown)}. There are {listing(METHODS)}.")
    return list(METHODS if "all" in names else dict.fromkeys(names))


def method_params(options: Options) -> dict[str, dict[str, Any]]:
    """Checked parameters by method. `sider-alone` has those of `sider`, unless it has its own."""
    params: dict[str, dict[str, Any]] = {name: {} for name in METHODS}
    for key, value in options.param.items():
        method, _, name = key.partition(".")
        if method not in {*requested_methods(options), *REFERENCES} or not name:
            raise UsageError(f"--param {key}: write METHOD.NAME=VALUE, for a method in --method.")
        params[method] |= METHODS[method].checked({name: value}, method)
    return params | {"sider-alone": params["sider"] | params["sider-alone"]}


@dataclass(frozen=True)
class Analysis:
    """Building one raises if its maps cannot give a meaningful score."""

    selection: Selection
    options: Options

    def __post_init__(self) -> None:
        families = pd.Series(self.families[: len(self.target_maps)], self.target_maps.frame.index)
        check_people(self.selection, families, self.options.folds is not None)
        self._check_confounding()
        _ = self.recipes, self.scheme

    @cached_property
    def maps(self) -> MapTable:
        """The maps in use, in the order of the matrix's rows."""
        return self.selection.used

    @cached_property
    def target_maps(self) -> MapTable:
        return self.selection.labelled_target

    @property
    def classes(self) -> list[str]:
        """By number. Of two conditions the first is class 1, so that positive values favour it."""
        conditions = self.selection.conditions
        return conditions[::-1] if len(conditions) == 2 else conditions

    def predictions(self, decisions: Array) -> Array:
        """(n, c) decisions to the names of conditions, or to numbers."""
        predicted = decide(decisions, len(self.classes) or None)
        return np.array(self.classes)[predicted] if self.classes else predicted

    @property
    def preset(self) -> Preset:
        return PRESETS[self.options.preset]

    @cached_property
    def covariates(self) -> pd.DataFrame:
        return covariate_table(self.maps, self.options)

    @cached_property
    def groupings(self) -> pd.DataFrame:
        """The sites, and any categorical covariate that groups people as a site does."""
        people, known = self.maps.people, self.covariates[: len(self.target_maps)]
        categories = [c for c in known if known[c].dtype == object]
        constant = [
            c for c in categories if known[c].groupby(people[: len(known)]).nunique().max() == 1
        ]
        return site_table(self.maps, self.options.label_column).assign(**self.covariates[constant])

    @cached_property
    def families(self) -> Array:
        """A number for each map, shared by relatives and by people whose maps are alike."""
        people, pairs = pd.Series(codes_of(self.maps.people)), [np.empty((0, 2), int)]
        names = [family_names(self.maps, self.options).to_numpy()]
        if self.options.groups_relatives:
            names.append(np.where(self.maps.alike < 0, "", self.maps.alike.astype(str)))
        for name in names:
            pairs.append(np.c_[people, people.groupby(name).transform("min")][name != ""])
        return joined(people.max() + 1, np.vstack(pairs))[people]

    def _check_confounding(self) -> None:
        """Refuse a label that a site or the covariates determine, wholly or in one contrast."""
        fold, table = self.design.labelled_target, self.groupings.assign(**self.covariates)
        table = table[: fold.n_train]
        # Where the site is no covariate, a blank says nothing.
        names = [c for c in table if c in self.covariates or table[c].all()]
        for chosen in [[name] for name in names] + [names] * (len(names) > 1):
            if unexplained_share(fold, encode(table[chosen]).to_numpy(float)) < _LEAST_UNEXPLAINED:
                raise DataError(
                    f"In '{self.selection.name}', {listing(chosen)} determines the label"
                    f"{', or one side of it' * (len(self.classes) > 2)}: a score would only show "
                    f"that the values of {listing(chosen)} differ. Add maps that break the tie."
                )

    @cached_property
    def design(self) -> Design:
        """All maps, the unlabelled ones to be predicted."""
        maps = self.maps
        text = maps.label[maps.labelled]
        labels = text.map(self.classes.index) if self.classes else text.map(float)
        sites = (codes_of(column) for _, column in self.groupings.items())
        return Design.of(
            labels.to_numpy(int if self.classes else float),
            len(self.classes) or None,
            codes_of(maps.people),
            families=self.families,
            experiments=codes_of(maps.source),
            runs=codes_of(maps.session + "/" + maps.run),
            sites=group_codes(np.zeros(len(maps), int), *sites),
            target=(maps.source == "").to_numpy(bool),
            covariates=encode(self.covariates, len(labels)).to_numpy(float),
        )

    def preset_for(self, method: str) -> Preset:
        """The MSL paper has no reference rows, so beside its methods they keep our defaults."""
        protocols = {METHODS[name].protocol for name in self.requested}
        return self.preset if METHODS[method].protocol in protocols else DEFAULT

    def pools(self, method: str) -> bool:
        """Whether this method's voxels are standardised over all experiments, as in the paper."""
        uses_sources = self.selection.sources and METHODS[method].sources != "ignored"
        return self.preset_for(method).pools_experiments and bool(uses_sources)

    def design_for(self, method: str) -> Design:
        return replace(self.design, preset=self.preset_for(method))

    def fold(self, matrix: Matrix, method: str) -> Fold:
        pooled = self.pools(method)
        voxels = (
            np.vstack([b.T for b in matrix.blocks(pooled)])
            if METHODS[method].needs_voxels
            else None
        )
        return Fold.on(self.design_for(method), np.load(matrix.gram_file(pooled)), voxels)

    def target_fold(self, matrix: Matrix) -> Fold:
        return Fold.on(self.design.labelled_target, np.load(matrix.gram_file(False), "r"))

    @cached_property
    def n_people(self) -> int:
        return self.target_maps.people.nunique()

    @property
    def n_families(self) -> int:
        return len(np.unique(self.families[: len(self.target_maps)]))

    @cached_property
    def requested(self) -> list[str]:
        """The methods that were asked for; of `all`, those that apply."""
        return list(filter(self.runs, requested_methods(self.options)))

    @cached_property
    def references(self) -> list[str]:
        """The rows that always stand beside them."""
        wanted = [r for r in REFERENCES if r != "sider-alone" or self.selection.sources]
        return [name for name in wanted if name not in self.requested and not self._obstacle(name)]

    @cached_property
    def recipes(self) -> dict[str, Recipe]:
        return {name: self.recipe(name) for name in [*self.requested, *self.references]}

    def runs(self, method: str) -> bool:
        """False for a method that `all` passes over."""
        return not (match("all", self.options.method) and self._obstacle(method))

    def recipe(self, method: str) -> Recipe:
        if obstacle := self._obstacle(method):
            raise UsageError(
                f"--method {method} cannot run on '{self.selection.name}': {obstacle}."
            )
        params = method_params(self.options)[method]
        if not self.classes and params.get("loss", "square") not in ("square", "auto"):
            raise UsageError(f"--param {method}.loss: a number is predicted with the square loss.")
        follows = self.preset_for(method).follows_papers
        search = self.options.search or (METHODS[method].protocol.search if follows else "none")
        return Recipe(method, params, search, self.options.random_seed)

    @cached_property
    def scheme(self) -> Scheme:
        folds = self.options.folds
        theirs = {
            METHODS[name].protocol.folds for name in self.requested if name not in REFERENCES[1:]
        }
        if self.preset.follows_papers and folds is None and any(theirs):
            if len(theirs) > 1:
                raise UsageError(
                    "--preset published: the two papers use different folds, and all methods share "
                    "theirs. Choose with --folds."
                )
            folds = "loso"
        n, who = self.n_families, "subjects" if self.n_families == self.n_people else "families"
        n_folds = n if folds == "loso" else folds or min(5, n)
        if n_folds > n:
            raise UsageError(
                f"--folds {n_folds}: '{self.selection.name}' has {n} {who}. Use fewer folds."
            )
        if n - ceil(n / n_folds) < 2:
            raise DataError(f"--folds {n_folds} leaves too few {who} to train on. Use more folds.")
        repeats = 1 if n_folds == n else self.options.repeats or 10
        return Scheme(n_folds, repeats, self.options.random_seed)

    def n_permutations(self, method: str) -> int:
        if method not in self.requested:
            return 0
        if self.options.permutations is not None:
            return self.options.permutations
        cheap = METHODS[method].batched and self.recipes[method].search == "none"
        return DEFAULT_PERMUTATIONS * cheap

    @property
    def n_sphere_permutations(self) -> int:
        return (
            DEFAULT_PERMUTATIONS if self.options.permutations is None else self.options.permutations
        )

    def smallest_p(self, method: str) -> float:
        return smallest_p(self.recipes[method].restrict(self.design), self.n_permutations(method))

    def _obstacle(self, name: str) -> str:
        method = METHODS[name]
        if method.sources == "required" and not self.selection.sources:
            return "it needs a source. Add --source"
        if not self.classes and not method.regresses:
            return "it cannot predict a number. Use sider or svm"
        one_each = not self.design.varies_within if self.classes else self.design.between
        if method.conditions_each != "one" and one_each:
            return "it needs several conditions per person, and each has one. Use sider or svm"
        if method.conditions_each == "all":
            kinds = self.target_maps.label.groupby(self.target_maps.people).nunique()
            if (kinds == len(self.classes)).mean() <= 0.5:
                return "most subjects lack a condition, and it needs them all. Use sider"
        return ""
