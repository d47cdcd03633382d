"""Cross-validation over whole people."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from sidernipype.evaluation.recipe import Params, Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.learning.arrays import Array
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.scoring import Scorer
from sidernipype.learning.units import seen_maps
from sidernipype.utils.progress import tracked


@dataclass
class HeldOut:
    """What cross-validation predicted for the n labelled target maps, in their order."""

    folds: Array  # (repeats, n)
    decisions: Array  # (repeats, n, c)
    single: Array  # (repeats, n, c), with no held-out person adapted to
    shared: Array  # (repeats, n, c), as a shared model gives them: without the covariates too
    training_means: Array  # (repeats, n, c), the shared model's mean on each map's training fold
    adapted: bool = False
    #: Whether the decisions are log-likelihoods.
    calibrated: bool = False
    #: False if only the order of the decisions has a meaning.
    has_threshold: bool = True
    models: list[Array] = field(default_factory=list)  # per fold: duals over all maps, or weights
    notes: list[dict[str, Array]] = field(default_factory=list)
    params: list[Params] = field(default_factory=list)

    @classmethod
    def once(cls, folds: Array, decisions: Array, single: Array, **more: Any) -> Self:
        """From (n,) folds and (n, c) decisions, where there is neither a repeat nor a model to share."""
        adapted, none = not np.array_equal(decisions, single), np.empty(0)
        return cls(folds[None], decisions[None], single[None], none, none, adapted, **more)


def mean_score(design: Design, decisions: Array) -> float:
    """The score of (repeats, n, c) decisions on the target's labelled maps."""
    return float(Scorer(design)(decisions.transpose(1, 2, 0)).mean())


def model_of(fit: Fit, fold: Fold) -> Array | None:
    """A linear fit's dual coefficients over all maps and any directions of the prior, or its voxel weights."""
    if fit.dual is None:
        return fit.weights
    dual = np.zeros((len(fold.all_gram), fit.dual.shape[1]))
    dual[fold.rows] = fit.dual
    return dual if fit.along is None else np.r_[dual, fit.along]


def cross_validate(everyone: Fold, recipe: Recipe, scheme: Scheme) -> HeldOut:
    everyone = scheme.restrict(everyone, recipe)
    shape = (scheme.repeats, len(everyone.target_train), everyone.targets.shape[1])
    result = HeldOut(np.zeros(shape[:2], int), *np.zeros((4, *shape)))
    result.calibrated = recipe.info.under(everyone.preset).calibrated
    for repeat, splits in enumerate(tracked(scheme.draw(everyone))):
        for number, people in enumerate(tracked(splits)):
            fold, rows = scheme.split(everyone, people)
            test, tuned = np.searchsorted(everyone.target_train, rows), recipe.tuned(fold)
            fit = tuned.fit(fold)
            result.folds[repeat, test] = number
            result.decisions[repeat, test] = fit.decisions[fold.n_train :, :, 0]
            single = shared = _unadapted(fit, fold, tuned)
            if fold.covariates.size and (fit.dual is not None or fit.weights is not None):
                shared = fit.products(fold) + fit.intercept(fold)
            result.adapted |= _adapts(fit, fold, recipe)
            result.single[repeat, test] = single[fold.n_train :]
            result.shared[repeat, test] = shared[fold.n_train :]
            result.training_means[repeat, test] = shared[fold.target_train].mean(axis=0)
            if (model := model_of(fit, fold)) is not None:
                result.models.append(model.astype(np.float32))
            result.notes.append(
                {k: v for k, v in fit.notes.items() if k != "coef"} | {"test": test}
            )
            result.params.append(tuned.params)
    return result


def _adapts(fit: Fit, fold: Fold, recipe: Recipe) -> bool:
    """Whether the fit used a held-out person's other maps."""
    if fit.single is not None:
        return fit.single is not fit.decisions
    allowed = recipe.info.under(fold.preset).adapts
    return allowed and bool(seen_maps(fold)[fold.n_train :].any())


def _unadapted(fit: Fit, fold: Fold, recipe: Recipe) -> Array:
    if fit.single is not None or not _adapts(fit, fold, recipe):
        return fit.unadapted[:, :, 0]
    if recipe.info.centers and fit.dual is not None and not fold.covariates.size:
        return fit.products(fold) + fit.intercept(fold)
    return recipe.fit(replace(fold, adapt=False)).decisions[:, :, 0]


def cross_scores(
    everyone: Fold,
    recipe: Recipe,
    repeats: list[list[Array]],
    relabelled: Array | None = None,
    weights: Array | None = None,
) -> Array:
    """The score alone: (1,), or (P,) for these (n_train, P) relabellings and the maps' weights."""
    # Stratified folds have about equal means of the true numbers, but not of shuffled ones. That would
    # bias the null scores, so each fold's training mean is subtracted from its predictions.
    recenter = (
        relabelled is not None
        and not everyone.n_classes
        and everyone.stratified
        and not np.ptp(everyone.strata)
    )
    everyone = recipe.restrict(
        everyone if relabelled is None else replace(everyone, labels=relabelled)
    )
    scorer, total = Scorer(everyone, weights), np.zeros(everyone.labels.shape[1])
    decisions = np.zeros(scorer.design.targets.shape)
    for splits in tracked(repeats):
        for people in tracked(splits):
            fold, rows = everyone.hold_out(people)
            shift = fold.labels[fold.target_train].mean(axis=0) if recenter else 0
            test = np.searchsorted(everyone.target_train, rows)
            decisions[test] = recipe.decisions(fold)[fold.n_train :] - shift
        total += scorer(decisions)
    return total / max(len(repeats), 1)
