"""What happens around every method: the prior's kernel, and the regression on the covariates."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.method import Method
from sidernipype.learning.nuisance import fit_without_covariates
from sidernipype.learning.prior import Metric


def through_prior(fold: Fold, metric: Metric) -> Fold:
    """The fold with its prior's kernel in place of the Gram matrix."""
    assert fold.prior
    kernel, rows = fold.prior.kernel(metric, fold.rows), np.arange(len(fold))
    return replace(fold, all_gram=kernel, rows=rows, all_voxels=None, prior=None, size=metric.size)


def fit_method(method: Method, params: dict[str, Any], fold: Fold) -> Fit:
    function = partial(method.function, **params)
    is_linear = params.get("kernel", "linear") == "linear"
    if not (fold.prior and method.under(fold.preset).has_prior and is_linear):
        return fit_without_covariates(function, fold)

    metric = fold.prior.metric(fold.rows[: fold.n_train])
    fit = fit_without_covariates(function, through_prior(fold, metric))
    assert fit.dual is not None
    along = metric.core @ (fold.prior.coordinates[fold.rows].T @ fit.dual)
    notes = fit.notes | {"library_trust": metric.trust}
    return replace(fit, dual=metric.rest * fit.dual, along=along, notes=notes)
