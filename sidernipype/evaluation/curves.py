"""The numbers behind the two papers' figures."""

from dataclasses import replace

import numpy as np

from sidernipype.config.presets import PUBLISHED
from sidernipype.evaluation.crossval import cross_scores, cross_validate
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.learning.arrays import Array, decide, one_hot
from sidernipype.learning.fold import Fold
from sidernipype.learning.kernels import base_kernel, spread
from sidernipype.learning.methods.sider import published_kernel
from sidernipype.learning.scoring import Scorer
from sidernipype.learning.solvers.interior import interior_point
from sidernipype.learning.voting import vote

POOL = 500
ENSEMBLE_SIZES = (1, 2, 5, 10, 20, 50, 100)


def sensitivity(fold: Fold, recipe: Recipe, scheme: Scheme, name: str) -> dict[float, float]:
    """The score against C or λ̃, over the paper's ranges, with the other at its default."""
    units = recipe.units(fold)
    unit, recipe = units.get(name, 10.0), recipe.fixing(**units | recipe.params)
    values = np.logspace(-3, 4, 8) if name == "C" else np.r_[0, np.logspace(-2, 2, 5)] * unit
    repeats = scheme.draw(fold)
    return {float(v): cross_scores(fold, recipe.fixing(**{name: v}), repeats)[0] for v in values}


def learning_curve(fold: Fold, recipe: Recipe, seed: int, n_draws: int = 20) -> dict[int, float]:
    """The score against the number of labelled target people, on all the others.

    Each map is judged on its own, so that methods can be compared; the paper's SIDeR always adapts.
    """
    fold = recipe.restrict(replace(fold, adapt=fold.preset.transductive))
    rng = np.random.default_rng(seed)
    families = fold.families[fold.target_train]
    people = np.sort(fold.people[fold.target_train][np.unique(families, return_index=True)[1]])
    curve = {}
    for size in np.unique(np.linspace(2, max(2, 0.8 * len(people)), 6).astype(int)):
        scores = []
        for _ in range(n_draws):
            few, test = fold.hold_out(rng.permutation(people)[size:])
            scores.append(
                Scorer(fold.take(test))(recipe.fixing().fit(few).decisions[few.n_train :])
            )
        curve[int(size)] = float(np.mean(scores))
    return curve


def convergence(fold: Fold, C: float = 1.0, max_steps: int = 15) -> list[tuple[float, float]]:
    """The primal and dual cost of eq. 14, with λ = 1, at each step of the interior-point method."""
    fold = replace(fold, preset=PUBLISHED).take(fold.train)
    gram = published_kernel(base_kernel(fold), fold, 1 / (fold.n_train - 1) ** 2).matrix
    signs, gram = fold.targets[:, 0, 0], gram / spread(gram)
    box = np.minimum(C * signs, 0), np.maximum(C * signs, 0)
    costs = [interior_point(gram, signs, *box, None, steps)[2] for steps in range(1, max_steps + 1)]
    return list(dict.fromkeys(costs))


def ensemble_sizes(fold: Fold, recipe: Recipe, scheme: Scheme, n_draws: int = 100) -> Array:
    """(sizes, draws, people): each person's single-map accuracy under ensembles drawn from one pool."""
    pooled = recipe.fixing(n_estimators=POOL, n_diverse=None)
    notes = cross_validate(replace(fold, adapt=False), pooled, replace(scheme, repeats=1)).notes
    rows, rng = fold.target_train, np.random.default_rng(scheme.seed)
    labels, voting = fold.labels[rows, 0], recipe.params.get("voting", "soft")
    hits = np.zeros((len(ENSEMBLE_SIZES), n_draws, len(rows)))
    for size, draws in zip(ENSEMBLE_SIZES, hits):
        for draw in draws:
            chosen = rng.choice(POOL, size, replace=False)
            for note in notes:
                members = note["members"].take(chosen, axis=2, mode="wrap")
                predicted = decide(vote(members, fold.n_classes, voting), fold.n_classes)
                draw[note["test"]] = predicted == labels[note["test"]]
    owners = one_hot(fold.people[rows])
    return hits @ owners / owners.sum(axis=0)
