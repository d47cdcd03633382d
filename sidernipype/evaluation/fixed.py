"""Decisions that no label of the target has shaped. Permuting those labels then needs no new fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.utils import gen_batches

from sidernipype.evaluation import statistics
from sidernipype.evaluation.crossval import HeldOut
from sidernipype.evaluation.permutations import Relabelling
from sidernipype.learning.design import Design
from sidernipype.learning.nuisance import basis_of, covariate_columns, residuals
from sidernipype.learning.scoring import Scorer

#: Permutations are scored in batches of about this many values.
_VALUES_AT_ONCE = 4_000_000


def without_covariates(design: Design, held: HeldOut) -> HeldOut:
    """Regress the target's covariates out of the decisions, which keep their mean."""
    design = design.labelled_target
    if not (columns := covariate_columns(design, design.train)).size:
        return held
    decisions, single = (
        np.stack([residuals(repeat, basis_of(columns)) for repeat in own])
        for own in (held.decisions, held.single)
    )
    return replace(held, decisions=decisions, single=single)


def fixed_null(design: Design, kind: str, decisions: Array, n: int, seed: int) -> Array:
    """(n,) scores of this kind, of the same (repeats, maps, c) decisions under permuted labels."""
    design = design.labelled_target
    labels, weights = Relabelling(design).draw(n, seed)
    scores = [np.empty(0)]
    for part in gen_batches(n, max(_VALUES_AT_ONCE // decisions[0].size // 10, 10)) if n else ():
        # The true labels stay in the first column, where the design reads its structure.
        own = replace(design, labels=np.c_[design.labels, labels[:, part]])
        score: Callable[[Array], Array] = partial(statistics.SCORES[kind], own)
        if kind == "balanced_accuracy" and weights is not None:
            score = Scorer(own, np.c_[Scorer(design).weights, weights[:, part]])
        scores.append(np.mean([score(repeat[:, :, None])[1:] for repeat in decisions], axis=0))
    return np.concatenate(scores)
