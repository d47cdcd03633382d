"""The steps of an analysis between its matrix and its outputs. Each fills a part of `Results`."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.datasets.covariates import site_table
from sidernipype.datasets.selection import Selection
from sidernipype.evaluation import curves
from sidernipype.evaluation.crossval import HeldOut, cross_scores, cross_validate, model_of
from sidernipype.evaluation.permutations import null_scores
from sidernipype.evaluation.searchlight import searchlight
from sidernipype.images.matrix import Matrix
from sidernipype.images.regions import atlas_regions, spheres
from sidernipype.learning.arrays import Array, codes_of
from sidernipype.learning.encoding import encode
from sidernipype.learning.fold import Fold
from sidernipype.learning.kernels import block_product, gram_of
from sidernipype.learning.likeness import alike_groups
from sidernipype.utils.threads import in_order


@dataclass(frozen=True)
class Final:
    """The fit to all labelled maps."""

    model: Array | None  # dual coefficients (maps, c), voxel weights (V, c), or None if not linear
    intercept: Array | None  # (c,)
    decisions: Array  # (labelled target maps, c)
    unlabelled: Array  # (unlabelled maps, c)
    notes: dict[str, Array]
    params: dict[str, Any]


@dataclass(frozen=True)
class Local:
    """Scores in several places, and the best of them under each permutation."""

    scores: Array
    null: Array


@dataclass
class Results:
    """By method. Parts that were made separately add up."""

    held_out: dict[str, HeldOut] = field(default_factory=dict)
    single_source: dict[str, Array] = field(default_factory=dict)  # held-out decisions, by source
    finals: dict[str, Final] = field(default_factory=dict)
    nulls: dict[tuple[str, int], Array] = field(default_factory=dict)
    regions: dict[str, Array] = field(default_factory=dict)  # each region's voxels
    in_regions: dict[str, Local] = field(default_factory=dict)
    in_spheres: dict[int, Local] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, f.name) | getattr(other, f.name) for f in fields(self)))

    def null(self, method: str) -> Array:
        return np.concatenate([[], *(v for (name, _), v in self.nulls.items() if name == method)])


def gram(matrix: Matrix, pooled: bool, n_threads: int) -> Array:
    def product(part: range) -> Array:
        return block_product(matrix.block(part, pooled).values, len(matrix.index))

    return gram_of(in_order(product, matrix.parts(), n_threads))


def mark_alike(selection: Selection, gram: Array) -> Selection:
    """Give people whose maps are far more alike than any others' a common name, in `_alike`."""
    maps = selection.used[selection.used.labelled]
    people = codes_of(maps.people)
    classes = codes_of(maps.source + "/" + (maps.label.astype(str) if selection.conditions else ""))
    fixed = encode(site_table(maps).assign(source=maps.source)).to_numpy()
    groups = pd.Series(alike_groups(gram[: len(maps), : len(maps)], people, classes, fixed))
    alike = groups.where(groups.isin(groups[groups != people]), -1).set_axis(maps.frame.index)
    alike = alike.reindex(selection.maps.frame.index, fill_value=-1)
    return replace(selection, maps=selection.maps.assign(alike=alike))


def validate(analysis: Analysis, matrix: Matrix, method: str) -> Results:
    """Cross-validate, and with several sources also with each of them on its own."""
    fold, recipe = analysis.fold(matrix, method), analysis.recipe(method)
    results = Results(held_out={method: cross_validate(fold, recipe, analysis.scheme)})
    if (
        method == "sider"
        and len(analysis.selection.sources) > 1
        and not analysis.preset.follows_papers
    ):
        for source in analysis.selection.sources:
            own = fold.take(analysis.maps.source.isin(["", source]).to_numpy())
            results.single_source[source] = cross_validate(own, recipe, analysis.scheme).decisions
    return results


def permute(analysis: Analysis, matrix: Matrix, method: str, part: int, n_parts: int) -> Results:
    start, stop = np.array([part, part + 1]) * analysis.n_permutations(method) // n_parts
    if start == stop:
        return Results()
    fold, recipe = analysis.fold(matrix, method), analysis.recipe(method)
    return Results(nulls={(method, part): null_scores(fold, recipe, analysis.scheme, start, stop)})


def fit(analysis: Analysis, matrix: Matrix, method: str) -> Results:
    """Fit all labelled maps, adapting to nobody, and predict the unlabelled ones."""
    recipe = analysis.recipe(method)
    everyone = recipe.restrict(analysis.fold(matrix, method))
    plain, labelled = replace(everyone, adapt=False), everyone.take(everyone.train)
    tuned = recipe.tuned(labelled)
    answer = predictor = tuned.fit(plain)
    if analysis.options.adapt and not everyone.train.all():
        predictor = tuned.fit(everyone)
    model = model_of(answer, plain)
    final = Final(
        model,
        None if model is None else answer.intercept(plain),
        answer.decisions[plain.target_train, :, 0],
        predictor.decisions[everyone.n_train :, :, 0],
        {name: note for name, note in answer.notes.items() if name != "coef"},
        tuned.params,
    )
    return Results(finals={method: final})


def decode_regions(analysis: Analysis, matrix: Matrix, method: str) -> Results:
    """The whole analysis again in each region, on the same folds and permutations."""
    space = next(filter(None, analysis.maps.space), "")
    regions = atlas_regions(analysis.options.atlas, matrix.grid, matrix.index, space)
    recipe, scheme, n = analysis.recipe(method), analysis.scheme, analysis.n_permutations(method)
    scores, null = np.full(len(regions), np.nan), np.full(n, -np.inf)
    for number, positions in enumerate(regions.values()):
        voxels = matrix.columns(positions, analysis.pools(method)).astype(float)
        if not voxels.any():
            continue
        fold = Fold.on(analysis.design_for(method), voxels @ voxels.T, voxels.T)
        scores[number] = cross_scores(fold, recipe, scheme.draw(fold))[0]
        if n:
            null = np.maximum(null, null_scores(fold, recipe, scheme, 0, n))
    return Results(regions=regions, in_regions={method: Local(scores, null)})


def decode_spheres(analysis: Analysis, matrix: Matrix, part: int, n_parts: int) -> Results:
    """The searchlight on the target's maps, for one stretch of the mask's voxels."""
    start, stop = np.array([part, part + 1]) * len(matrix.index) // n_parts
    if start == stop:
        return Results()
    fold, scheme = analysis.target_fold(matrix), analysis.scheme
    batch = max(1, 2_000_000 // (fold.n_train**2 * scheme.repeats))
    radius = analysis.options.searchlight or 0
    members = spheres(matrix.grid, matrix.index, radius, slice(start, stop), batch)
    voxels = np.hstack(list(matrix.blocks(target_only=True)))
    n = analysis.n_sphere_permutations
    scores = searchlight(voxels, members, fold, scheme.draw(fold), n, scheme.seed)
    return Results(in_spheres={part: Local(*scores)})


def trace_curves(analysis: Analysis, matrix: Matrix) -> Results:
    """What the papers' figures show, for the methods that were asked for."""
    found: dict[str, Any] = {}
    scheme = analysis.scheme
    if "sider" in analysis.requested:
        fold, recipe = analysis.fold(matrix, "sider"), analysis.recipe("sider")
        for name in ("C", "hsic_weight"):
            found[name] = curves.sensitivity(fold, recipe, scheme, name)
        if analysis.classes:
            found["convergence"] = curves.convergence(fold)
        found["people"] = {
            name: curves.learning_curve(
                analysis.fold(matrix, name), analysis.recipe(name), scheme.seed
            )
            for name in ("sider", "sider-alone", "svm")
            if name in analysis.recipes
        }
    if "msl-ensemble" in analysis.requested:
        recipe = analysis.recipe("msl-ensemble")
        found["ensemble"] = curves.ensemble_sizes(
            analysis.fold(matrix, recipe.method), recipe, scheme
        )
    return Results(curves=found)
