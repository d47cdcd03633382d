"""Which methods an analysis runs, and with what parameters, search and permutations."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from sidernipype.analysis.folds import check_training, people_by_value
from sidernipype.config.options import Options
from sidernipype.config.presets import DEFAULT, PRESETS, Preset
from sidernipype.datasets.holdouts import held_together, without_undecodable
from sidernipype.datasets.library import is_saved
from sidernipype.datasets.selection import Selection
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.evaluation.statistics import FORCED_CHOICE
from sidernipype.evaluation.transfer import Transfer
from sidernipype.learning.arrays import Array
from sidernipype.learning.design import Design
from sidernipype.learning.method import MSL_PROTOCOL
from sidernipype.learning.registry import METHODS, REFERENCES
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import match

DEFAULT_PERMUTATIONS = 1000
#: Up to this many maps, the folds are drawn ten times by default.
_FULLY_REPEATED = 2500
#: With more maps or conditions than these, refitting for the permutations would be most of a run.
_FEW_MAPS, _FEW_CONDITIONS = 1000, 8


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
class Lineup:
    selection: Selection
    options: Options
    design: Design

    @cached_property
    def requested(self) -> list[str]:
        """The methods that were asked for; of `all`, those that apply."""
        return (
            [] if self.options.weights else list(filter(self.runs, requested_methods(self.options)))
        )

    @cached_property
    def references(self) -> list[str]:
        """The methods that always stand beside them."""
        if self.options.weights:
            return []
        is_helped = self.has_sources or self.options.library or self.options.within_subject
        wanted = [name for name in REFERENCES if name != "sider-alone" or is_helped]
        return [name for name in wanted if name not in self.requested and not self._obstacle(name)]

    @property
    def methods(self) -> list[str]:
        return [*self.requested, *self.references]

    @property
    def headline(self) -> str:
        """The score that leads. Across experiments it is the forced choice, which needs no threshold."""
        if self.options.train_on and self.design.has_pairs:
            return FORCED_CHOICE
        return "balanced_accuracy" if self.design.n_classes else "correlation"

    @property
    def has_sources(self) -> bool:
        """Whether other experiments help the target, and do not take its place in training."""
        return bool(self.selection.sources) and not self.options.train_on

    def check_library(self) -> None:
        """Refuse a library that no method would use."""
        options = self.options
        if options.save_library and all(map(is_saved, options.library)):
            raise UsageError(
                "--save-library needs a --library of datasets or tables to learn from."
            )
        if not options.library:
            return
        if self.design.preset.follows_papers:
            raise UsageError("--library is no part of the papers. Drop it, or --preset published.")
        if (
            "sider" not in self.requested
            or self.recipe("sider").params.get("kernel", "linear") != "linear"
        ):
            raise UsageError(
                "Only sider with its linear kernel uses --library. Add it to --method."
            )

    def compares(self, method: str, rival: str) -> bool:
        """Each requested method is set against the references, and the MSL paper's against each other."""
        if self.options.weights:
            return True
        return method in self.requested and (
            rival in REFERENCES
            or METHODS[method].protocol == METHODS[rival].protocol == MSL_PROTOCOL
        )

    def runs(self, method: str) -> bool:
        """False for a method that `all` passes over."""
        return not (match("all", self.options.method) and self._obstacle(method))

    def preset(self, method: str) -> Preset:
        """The MSL paper has no reference rows, so beside its methods they keep our defaults."""
        protocols = {METHODS[name].protocol for name in self.requested}
        return PRESETS[self.options.preset] if METHODS[method].protocol in protocols else DEFAULT

    def pools(self, method: str) -> bool:
        """Whether this method's voxels are standardised over all experiments together."""
        uses_sources = bool(self.selection.sources) and METHODS[method].sources != "ignored"
        return uses_sources and self.preset(method).pools_experiments

    def recipe(self, method: str) -> Recipe:
        if obstacle := self._obstacle(method):
            raise UsageError(
                f"--method {method} cannot run on '{self.selection.name}': {obstacle}."
            )
        params = method_params(self.options)[method]
        if not self.design.n_classes and params.get("loss", "square") not in ("square", "auto"):
            raise UsageError(f"--param {method}.loss: a number is predicted with the square loss.")
        is_personal = self.options.within_subject and METHODS[method].personal
        if unused := [
            name for name in params if is_personal and name not in ("C", "kernel", "gamma")
        ]:
            raise UsageError(
                f"--param {method}.{unused[0]} has no part in --within-subject. Drop it."
            )
        usual = METHODS[method].protocol.search if self.preset(method).follows_papers else "none"
        return Recipe(method, params, self.options.search or usual, self.options.random_seed)

    @property
    def chosen_folds(self) -> list[list[Array]] | None:
        """For the closed form: the folds, if the user chose them. Otherwise it leaves out each family."""
        is_chosen = self.options.folds is not None or self.options.repeats is not None
        return self.scheme.draw(self.design) if is_chosen else None

    def has_closed_form(self, method: str) -> bool:
        """Whether a ridge in closed form may stand in for a method: the default one, with nothing chosen for it."""
        recipe, options = self.recipe(method), self.options
        # Cross-decoding needs folds only for shared people, and its closed form has no threshold.
        crosses = (
            options.train_on
            and self.design.shares_families
            and self.headline != "balanced_accuracy"
        )
        return (
            bool(options.question == "decode" or crosses)
            and recipe.info.under(self.preset(method)).has_prior
            and (recipe.params, recipe.search, options.folds, options.repeats)
            == ({}, "none", None, None)
        )

    def tests_in_closed_form(self, method: str) -> bool:
        """Whether the p-value of all voxels is the closed form's too."""
        is_large = len(self.design) > _FEW_MAPS or (self.design.n_classes or 0) > _FEW_CONDITIONS
        return is_large and not self.options.train_on and self.has_closed_form(method)

    @property
    def n_draws(self) -> int:
        """The number of permutations, wherever they are quick."""
        return (
            DEFAULT_PERMUTATIONS if self.options.permutations is None else self.options.permutations
        )

    def n_permutations(self, method: str) -> int:
        if method not in self.requested:
            return 0
        is_quick = self.options.train_on or self.recipe(method).is_batched
        return self.n_draws if is_quick or self.options.permutations else 0

    @cached_property
    def scheme(self) -> Scheme:
        """The folds, which all methods share."""
        options, design = self.options, self.design
        if options.weights:
            return Scheme(1, 1, options.random_seed)
        if options.within_subject:
            return Scheme(self.runs_apart[0].max() + 1, 1, options.random_seed)
        if options.fold_column:
            people = people_by_value(self.selection.used, design)
            scheme = Scheme(len(people), 1, options.random_seed, people)
        elif options.train_on and not design.shares_families:
            scheme = Scheme(1, 1, options.random_seed, [np.unique(design.labelled_target.people)])
        else:
            scheme = self._dealt()
        if options.train_on:
            scheme = Transfer(**vars(scheme))
            check_training(design, scheme, f"--train-on {' '.join(options.train_on)}")
        elif scheme.fixed:
            check_training(design, scheme, f"--folds {options.folds}")
        return scheme

    @cached_property
    def runs_apart(self) -> list[Array]:
        """For --within-subject: codes of the maps that are held out together, and relabelled together."""
        maps = self.selection.labelled_target
        if len(without_undecodable(maps, self.selection.conditions, self.options).usable) < len(
            maps
        ):
            raise UsageError(
                "With these folds, some subjects must be left out. Give folds to CollectMaps."
            )
        return [own.to_numpy() for own in held_together(maps, self.options)]

    def _dealt(self) -> Scheme:
        folds, own = self.options.folds, self.design.labelled_target
        theirs = {
            METHODS[name].protocol.folds for name in self.requested if name not in REFERENCES[1:]
        }
        if own.preset.follows_papers and folds is None and "loso" in theirs:
            if len(theirs) > 1:
                raise UsageError(
                    "--preset published: the two papers use different folds, and all methods share "
                    "theirs. Choose with --folds."
                )
            folds = "loso"
        n, who = own.n_families, "subjects" if own.n_families == own.n_people else "families"
        n_folds = n if isinstance(folds, str) else folds or min(5, n)
        if n_folds > n:
            raise UsageError(
                f"--folds {n_folds}: '{self.selection.name}' has {n} {who}. Use fewer folds."
            )
        if n - ceil(n / n_folds) < 2:
            raise DataError(f"--folds {n_folds} leaves too few {who} to train on. Use more folds.")
        # A fit's time grows with the cube of the maps, so the largest studies get fewer repeats. That would
        # cost a test its power, unless the test does not use the folds.
        repeats = 10
        if all(map(self.tests_in_closed_form, self.requested)):
            repeats = min(max(round(10 * (_FULLY_REPEATED / len(self.design)) ** 3), 2), 10)
        return Scheme(
            n_folds,
            1 if n_folds == n else self.options.repeats or repeats,
            self.options.random_seed,
        )

    def _obstacle(self, name: str) -> str:
        """Why a method cannot run on these maps; empty if it can."""
        method = METHODS[name]
        own = (
            Transfer().whole(self.design) if self.options.train_on else self.design
        ).labelled_target
        if self.options.within_subject:
            return "" if method.batched else "it is for decoding across people. Use sider or svm"
        if method.sources == "required" and self.options.train_on:
            return "it needs training maps of the tested experiment. Use sider or svm"
        if method.sources == "required" and not self.has_sources:
            return "it needs a source. Add --source"
        if not own.n_classes and not method.regresses:
            return "it cannot predict a number. Use sider or svm"
        if method.conditions_each != "one" and (
            not own.varies_within if own.n_classes else own.between
        ):
            return "it needs several conditions per person, and each has one. Use sider or svm"
        if method.conditions_each == "all":
            counts = pd.Series(own.labels[:, 0]).groupby(own.people).nunique()
            if (counts == own.n_classes).mean() <= 0.5:
                return "most subjects lack a condition, and it needs them all. Use sider"
        return ""
