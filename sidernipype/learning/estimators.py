"""scikit-learn classifiers around the same functions that the command calls."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sidernipype.learning.arrays import Array
from sidernipype.learning.decoder import Decoder, Names
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.library import Library
from sidernipype.learning.methods.msl_ensemble import member_decisions
from sidernipype.learning.voting import vote


class SIDeR(Decoder):
    """A kernel machine penalised for depending on experiment, subject and run (Zhou et al. 2020).

    Parameters
    ----------
    C : the weight of the loss.
    hsic_weight : the weight of the penalty, the paper's λ̃.
    loss : "hinge", "square" or "logistic". "auto" is square, and hinge for the published preset.
    kernel : "linear", "rbf" or "precomputed".
    gamma : of the RBF kernel; by default one over the mean squared distance between maps.
    solver : for the hinge loss, "admm" or the interior-point reference "cvxopt".
    preset : "published" is Algorithm 1 exactly.
    target : the experiment of new maps that come without `experiments`; the others are sources.
        By default such maps get a fit to all experiments alike.
    library : a `Library` of other people's maps, or the path of a saved one.

    Attributes
    ----------
    classes_, dual_coef_, intercept_, and coef_ for the linear kernel.
    source_trust_ : for each source of `target`, its weight; at 1 it counts as the target does.
    """

    _method = "sider"

    def __init__(
        self,
        C: float = 1.0,
        hsic_weight: float = 100.0,
        *,
        loss: str = "auto",
        kernel: str = "linear",
        gamma: float | None = None,
        solver: str = "admm",
        preset: str = "default",
        target: str | int | None = None,
        library: Library | str | Path | None = None,
    ) -> None:
        self.C = C
        self.hsic_weight = hsic_weight
        self.loss = loss
        self.kernel = kernel
        self.gamma = gamma
        self.solver = solver
        self.preset = preset
        self.target = target
        self.library = library

    def _default_target(self) -> Array:
        if self.target is None:
            return super()._default_target()
        target = np.asarray(self._names["experiments"] == str(self.target))
        if not target.any():
            raise ValueError(f"target={self.target!r} is not among the experiments given to fit.")
        return target

    def _keep(self, fit: Fit, fold: Fold) -> None:
        super()._keep(fit, fold)
        sources = np.flatnonzero(~fold.target & ("trust" in fit.notes))
        names = np.asarray(self._names["experiments"])
        self.source_trust_ = {
            str(names[i]): float(fit.notes["trust"][fold.experiments[i]]) for i in sources
        }

    def _decide(self, maps: Array, names: Names, covariates: ArrayLike | None) -> Array:
        unnamed = names["subjects"] is names["experiments"] is None
        if covariates is None and (self._verbatim.size or unnamed):
            products = self._cross_kernel(maps) @ self.dual_coef_.T
            return products + self._along_directions(maps) @ self._along + self._intercept
        return super()._decide(maps, names, covariates)


class _MultipleSubjects(Decoder):
    voting: Any = "soft"

    def _design(self, new: Names, n_new: int, covariates: ArrayLike | None = None) -> Design:
        design = super()._design(new, n_new, covariates)
        if self._names["subjects"] is None:  # Take all training maps to be one subject's.
            design.people[: len(self._labels)] = design.people.max() + 1
        return replace(design, experiments=np.zeros_like(design.experiments))

    def _keep(self, fit: Fit, fold: Fold) -> None:
        if len(set(np.atleast_1d(np.asarray(self._names["experiments"])))) > 1:
            message = "MSL takes no sources, and pools the experiments. Give it the target's maps."
            warnings.warn(message, stacklevel=3)
        self._members = fit.notes["coef"]
        self.dual_coef_ = (self._members.mean(axis=2) if fit.dual is None else fit.dual).T
        self._along = np.empty((0, len(self.dual_coef_)))
        self._intercept = -self.dual_coef_ @ self._gram.mean(axis=0)
        self.member_weights_ = fit.notes["beta"]
        self.subject_weights_ = self.member_weights_.mean(axis=0)
        names = self._names["subjects"]
        self.subjects_ = (
            np.zeros(1, int)
            if names is None
            else np.unique(names)[np.isin(np.unique(fold.people), fit.notes["people"])]
        )

    def _decide(self, maps: Array, names: Names, covariates: ArrayLike | None) -> Array:
        if self._covariates.size:
            return super()._decide(maps, names, covariates)
        fold = self._fold(self._gram, self._design(names, len(maps)), self._default_target())
        centered = np.r_[self._gram, self._cross_kernel(maps)] - self._gram.mean(axis=0)
        members = member_decisions(centered, fold, self._members)[fold.n_train :]
        return vote(members, fold.n_classes, self.voting)


class MSL(_MultipleSubjects):
    """Multiple Subject Learning: one kernel per subject, and a weight for each (Takerkart 2014).

    Parameters
    ----------
    C, kernel, gamma : as in `SIDeR`.
    eliminate : drop subjects of small weight, as many as helps on other training subjects.
    preset : "published" never centres a new person's decisions.
    random_state : seeds the arrangement of each subject's maps into tuples.

    Attributes
    ----------
    classes_, dual_coef_, intercept_, and coef_ for the linear kernel.
    subjects_, subject_weights_ : the subjects who have every class, and their β.
    """

    _method = "msl"

    def __init__(
        self,
        C: float = 1.0,
        *,
        eliminate: bool = False,
        kernel: str = "linear",
        gamma: float | None = None,
        preset: str = "default",
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.eliminate = eliminate
        self.kernel = kernel
        self.gamma = gamma
        self.preset = preset
        self.random_state = random_state


class MSLEnsemble(MSL):
    """The mean decision of `MSL` over random arrangements of the maps (the paper's MSL*).

    Parameters
    ----------
    n_estimators : how many arrangements.
    voting : "soft" averages the decisions; "hard" counts votes.
    n_diverse : keep only this many members, chosen for their diversity on the training maps.

    The other parameters and the attributes are those of `MSL`; `member_weights_` has each
    member's β.
    """

    _method = "msl-ensemble"

    def __init__(
        self,
        n_estimators: int = 50,
        C: float = 1.0,
        *,
        voting: str = "soft",
        n_diverse: int | None = None,
        eliminate: bool = False,
        kernel: str = "linear",
        gamma: float | None = None,
        preset: str = "default",
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            C,
            eliminate=eliminate,
            kernel=kernel,
            gamma=gamma,
            preset=preset,
            random_state=random_state,
        )
        self.n_estimators = n_estimators
        self.voting = voting
        self.n_diverse = n_diverse
