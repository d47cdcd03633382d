"""Training on other experiments alone, and testing on the target."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray as Array
from scipy import sparse
from scipy.special import stdtr

from sidernipype.evaluation.crossval import HeldOut, cross_validate
from sidernipype.evaluation.fixed import without_covariates
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.learning.arrays import Groups
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.learning.noise import plain_ridge, trust_in_covariance
from sidernipype.learning.nuisance import basis_of, fixed_effects, residuals
from sidernipype.learning.solvers.ridge import left_out_errors


@dataclass(frozen=True)
class Transfer(Scheme):
    """Each fold trains on the sources, without the people whose target maps it predicts."""

    def restrict[Maps: Design](self, everyone: Maps, recipe: Recipe) -> Maps:
        as_one = replace(everyone, target=np.ones(len(everyone), bool))
        return replace(recipe.restrict(as_one), target=everyone.target)

    def split[Maps: Design](self, everyone: Maps, people: Array) -> tuple[Maps, Array]:
        held = np.isin(everyone.families, everyone.families[np.isin(everyone.people, people)])
        test = np.flatnonzero(held & everyone.target & everyone.train)
        return _trained_on(everyone, ~held & ~everyone.target, test), test

    def whole[Maps: Design](self, everyone: Maps) -> Maps:
        return _trained_on(everyone, ~everyone.target, np.flatnonzero(everyone.target))


def _trained_on[Maps: Design](everyone: Maps, train: Array, test: Array) -> Maps:
    """A method takes the experiments that it trains on for its target."""
    fold = everyone.select(np.flatnonzero(train), test)
    return replace(fold, target=np.ones(len(fold), bool))


def cross_decode(everyone: Fold, recipe: Recipe, scheme: Scheme) -> HeldOut:
    # What a model has learned of a person's offset holds only if the label lies at the same level.
    adapt = scheme.whole(everyone).between == everyone.between
    return without_covariates(
        everyone, cross_validate(replace(everyone, adapt=adapt), recipe, scheme)
    )


def ridge_outputs(everyone: Fold) -> Array:
    """(tested, training) from labels to a ridge regression's outputs, with the tested family left out."""
    tested, trained = everyone.labelled_target, Transfer().whole(everyone).labelled_target
    gram = everyone.gram[np.ix_(~everyone.target, ~everyone.target)]
    size = trust_in_covariance(gram, trained.levels, fixed_effects(trained))
    inverse = plain_ridge(gram, trained, size / 2).inverse
    outputs = everyone.gram[np.ix_(everyone.target_train, ~everyone.target)] @ inverse
    related = tested.families[:, None] == trained.families
    if related.any():
        own = sparse.csr_array((outputs[related], related.nonzero()), related.shape)
        outputs -= own @ left_out_errors(inverse, trained.families)
    return outputs


def ridge_decode(everyone: Fold, outputs: Array) -> HeldOut:
    """As `cross_decode`, by the `ridge_outputs` in place of the folds. The decisions have no threshold."""
    decisions = outputs @ everyone.targets[~everyone.target[everyone.train], :, 0]
    families = everyone.labelled_target.families
    return without_covariates(
        everyone, HeldOut.once(families, decisions, decisions, has_threshold=False)
    )


def agreement_p(everyone: Fold, outputs: Array | None = None) -> float:
    """The one-sided p-value that the two sides share a pattern, with both taken as samples of people.

    Permuting the target's labels is not enough. If the target has a strong effect, then a decoder that
    learned only noise points along it or against it by chance, and does so for every tested person alike.

    The statistic is the product of the target's labels with a ridge's outputs for it. That is a sum over
    pairs of a tested and a training family, and its error is taken over both (Cameron et al. 2011).

    outputs: the `ridge_outputs`, if they are at hand.
    """
    outputs = ridge_outputs(everyone) if outputs is None else outputs
    tested, trained = everyone.labelled_target, Transfer().whole(everyone).labelled_target
    ours, theirs = (own.deviations(own.targets[:, :, 0]) for own in (tested, trained))
    ours = residuals(ours, basis_of(tested.deviations(fixed_effects(tested))))
    terms = Groups(tested.families).sums(outputs * (ours @ theirs.T))
    terms = Groups(trained.families).sums(terms.T).T

    # Spread the terms over one list of families, in which a family may be on both sides.
    sides = [np.unique(own.families) for own in (tested, trained)]
    everybody, apart = np.union1d(*sides), sides[0][:, None] != sides[1]
    pairs = np.zeros((len(everybody),) * 2)
    pairs[np.ix_(*(np.searchsorted(everybody, own) for own in sides))] = apart * (
        terms - terms[apart].mean()
    )
    pairs += pairs.T
    # Each pair's own noise is in the sums of both of its families, so it is subtracted once.
    by_family, n = (pairs.sum(axis=0) ** 2).sum(), min(map(len, sides))
    variance = max(by_family - (pairs**2).sum() / 2, by_family / 2) * n / (n - 1)
    return float(stdtr(n - 1, -terms[apart].sum() / np.sqrt(variance + 1e-300)))
