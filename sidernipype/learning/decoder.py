"""What the estimators share: validation, the Gram matrix, the design and metadata routing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, assert_all_finite, check_array, check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from sidernipype.config.presets import PRESETS
from sidernipype.learning.arrays import Array, codes_of, decide
from sidernipype.learning.design import Design
from sidernipype.learning.encoding import encode
from sidernipype.learning.fitting import fit_method
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import block_product, default_gamma, gram_of, rbf
from sidernipype.learning.library import Library
from sidernipype.learning.prior import Frame, Prior, make_frame
from sidernipype.learning.probabilities import likelihood_factor, probabilities
from sidernipype.learning.registry import METHODS
from sidernipype.utils.errors import listing

_METADATA = {"subjects": True, "experiments": True, "runs": True, "covariates": True}
_BLOCK_WIDTH, _SINGLE_FROM = 4096, 20_000
Names = dict[str, Array | None]


class Decoder(ClassifierMixin, BaseEstimator):
    """Turns X into a Gram matrix and the metadata into a design, and calls a method."""

    __metadata_request__fit: ClassVar = _METADATA | {"families": True}
    __metadata_request__predict_proba: ClassVar = _METADATA
    __metadata_request__predict: ClassVar = _METADATA
    __metadata_request__decision_function: ClassVar = _METADATA
    __metadata_request__score: ClassVar = _METADATA

    _method: ClassVar[str]
    kernel: str
    gamma: float | None
    preset: str

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        subjects: ArrayLike | None = None,
        experiments: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
        families: ArrayLike | None = None,
    ) -> Self:
        """Fit to maps X (n, voxels), or to their kernel (n, n) if it is precomputed.

        subjects, experiments, runs: (n,) names. Equal subject names mean the same person.
        covariates: a data frame, which is encoded, or a numeric matrix.
        families: (n,) names, of subjects who are to be left out together inside the fit.
        """
        self._params = self._checked_params()
        maps, labels = validate_data(
            self, X, y, dtype=[np.float64, np.float32], ensure_all_finite=False
        )
        self._mean = np.full(len(maps), 1 / len(maps), maps.dtype) @ maps
        assert_all_finite(
            self._mean, input_name="X"
        )  # The mean shows any NaN, without another pass over X.
        check_classification_targets(labels)
        self.classes_, self._labels = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class; decoding needs at least two.")
        self._names = _names(maps, subjects, experiments, runs, families)
        check_consistent_length(maps, covariates)
        self._covariates, self._verbatim = pd.DataFrame(index=range(len(maps))), maps[:, :0] * 1.0
        if (
            covariates is not None
            and not self._preset.regresses_covariates
            and not _is_frame(covariates)
        ):
            self._verbatim = _as_matrix(covariates)
        elif covariates is not None:
            self._covariates = _as_frame(covariates)
        self._gram = self._training_kernel(maps)
        self._directions, self._frame = self._prior_frame()
        self._coordinates = self._along_directions(maps)
        fold = self._training_fold()
        fit = self._run(fold)
        self._keep(fit, fold)
        return self

    def decision_function(
        self,
        X: ArrayLike,
        *,
        subjects: ArrayLike | None = None,
        experiments: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
    ) -> Array:
        """(n,) decisions, positive for `classes_[1]`; (n, classes) for more than two classes.

        With `subjects`, the model adapts to each new person, who is taken to bring a mix of
        conditions like the training people's. A person who was in the training data, or who has a
        single map, is never adapted to. Covariates that are not given are estimated from the maps.
        """
        check_is_fitted(self)
        maps = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        check_consistent_length(maps, covariates)
        decisions = self._decide(maps, _names(maps, subjects, experiments, runs), covariates)
        return decisions[:, 0] if len(self.classes_) == 2 else decisions

    def predict(
        self,
        X: ArrayLike,
        *,
        subjects: ArrayLike | None = None,
        experiments: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
    ) -> Array:
        """The class that `decision_function` favours."""
        decisions = self.decision_function(
            X, subjects=subjects, experiments=experiments, runs=runs, covariates=covariates
        )
        return self.classes_[decide(decisions.reshape(len(decisions), -1), len(self.classes_))]

    def predict_proba(
        self,
        X: ArrayLike,
        *,
        subjects: ArrayLike | None = None,
        experiments: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
    ) -> Array:
        """(n, classes) probabilities, calibrated on training people who were left out in turn."""
        decisions = self.decision_function(
            X, subjects=subjects, experiments=experiments, runs=runs, covariates=covariates
        )
        factor = self._likelihood_factor(adapt=subjects is not None)
        return probabilities(factor * decisions.reshape(len(decisions), -1))

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        subjects: ArrayLike | None = None,
        experiments: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
    ) -> float:
        """The accuracy of `predict`."""
        predicted = self.predict(
            X, subjects=subjects, experiments=experiments, runs=runs, covariates=covariates
        )
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    @property
    def coef_(self) -> Array:
        """(1 or classes, voxels) weights, for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ exists only for the linear kernel.")
        weights = np.hstack([self.dual_coef_ @ block for block in self._training_blocks])
        return weights + self._along.T @ self._directions

    @property
    def intercept_(self) -> Array:
        return (
            self._intercept - self.coef_ @ self._mean
            if self.kernel == "linear"
            else self._intercept
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _checked_params(self) -> dict[str, Any]:
        if self.preset not in PRESETS:
            raise ValueError(f"preset must be one of {listing(PRESETS)}, not {self.preset!r}.")
        self._preset, method = PRESETS[self.preset], METHODS[self._method]
        params = {k: v for k, v in self.get_params().items() if k in method.parameters}
        if self.kernel == "precomputed":
            del params["kernel"]
        if not isinstance(params.get("random_state", 0), int | np.integer):
            params["random_state"] = check_random_state(params["random_state"]).randint(2**31)
        return {**method.checked(params, self._method), "kernel": "linear"}

    def _prior_frame(self) -> tuple[Array, Frame | None]:
        """The directions (r, voxels) of the method's prior, which may be none."""
        library = getattr(self, "library", None)
        if not (METHODS[self._method].under(self._preset).has_prior and self.kernel == "linear"):
            if library is not None:
                raise ValueError("A library needs the linear kernel and the default preset.")
            return np.empty((0, self.n_features_in_)), None
        if library is None:
            return make_frame(self._mean)
        library = library if isinstance(library, Library) else Library.load(library)
        directions = library.directions
        if library.about.get("features") and hasattr(self, "feature_names_in_"):
            directions = library.on_features(list(self.feature_names_in_))
        if directions.shape[1] != self.n_features_in_:
            raise ValueError(
                f"The library has {directions.shape[1]} features, and X has {self.n_features_in_}."
            )
        return make_frame(self._mean, None, [(library, directions, None)])

    def _along_directions(self, maps: Array) -> Array:
        directions = self._directions.astype(maps.dtype).T
        return (maps @ directions - self._mean @ directions).astype(float)

    def _blocks(self, maps: Array) -> Iterator[Array]:
        """Centred blocks of columns. Whole-brain maps get single precision, as they do in the command."""
        wide = maps.shape[1] >= _SINGLE_FROM and not self._preset.follows_papers
        for part in gen_batches(maps.shape[1], _BLOCK_WIDTH):
            block = np.empty(maps[:, part].shape, np.float32 if wide else float)
            yield np.subtract(maps[:, part], self._mean[part], out=block)

    def _linear_kernel(self, blocks: Iterable[Array]) -> Array:
        return gram_of(block_product(block, self.n_features_in_) for block in blocks)

    def _training_kernel(self, maps: Array) -> Array:
        if self.kernel == "precomputed":
            if maps.shape[0] != maps.shape[1]:
                raise ValueError(f"A precomputed kernel must be square, not {maps.shape}.")
            return maps.astype(float)
        # The centred blocks are copies, so the caller may change X afterwards.
        self._training_blocks = list(self._blocks(maps))
        gram = self._linear_kernel(self._training_blocks)
        if self.kernel == "linear":
            return gram
        self._norms, self._gamma = np.diag(gram), self.gamma or default_gamma(gram)
        return rbf(gram, self._norms, self._norms, self._gamma)

    def _cross_kernel(self, maps: Array) -> Array:
        if self.kernel == "precomputed":
            return maps
        pairs = zip(self._blocks(maps), self._training_blocks)
        cross = sum(((new @ old.T).astype(float) for new, old in pairs), np.zeros(1))
        if self.kernel == "linear":
            return cross
        norms = sum(((block**2).sum(axis=1) for block in self._blocks(maps)), np.zeros(1))
        return rbf(cross, norms, self._norms, self._gamma)

    def _design(self, new: Names, n_new: int, covariates: ArrayLike | None = None) -> Design:
        """The training maps, followed by new ones."""
        n = len(self._labels)

        def joined(key: str, *missing: Array) -> Array:
            parts = self._names[key], new[key]
            return codes_of(np.concatenate([m if p is None else p for p, m in zip(parts, missing)]))

        unnamed = np.full(n + n_new, "\1")
        strangers = np.char.add("\1", np.arange(n + n_new).astype(str))
        people = joined("subjects", strangers[:n], strangers[n:])
        given = self._names["families"] is not None
        frame = self._covariates.reindex(range(n + n_new))
        if covariates is not None and frame.shape[1]:
            frame = pd.concat([self._covariates, _as_frame(covariates, frame)], ignore_index=True)
        verbatim = np.pad(self._verbatim, ((0, n_new), (0, 0)))
        if covariates is not None and verbatim.size:
            verbatim[n:] = _as_matrix(covariates)
        return Design.of(
            self._labels,
            len(self.classes_),
            people,
            families=joined("families", strangers[:n], strangers[n:]) if given else people.copy(),
            experiments=joined("experiments", unnamed[:n], unnamed[n:]),
            runs=joined("runs", unnamed[:n], unnamed[n:]),
            covariates=encode(frame, n).to_numpy(float),
            verbatim=verbatim,
            preset=self._preset,
        )

    def _fold(self, gram: Array, design: Design, target: Array, new: Array | None = None) -> Fold:
        """`target` marks the training maps whose experiment the new maps belong to.

        new: the new maps' coordinates along the prior's directions.
        """
        n, experiments = len(target), design.experiments.copy()
        own = np.unique(experiments[:n][target])
        experiments[n:] = own[0] if len(own) == 1 else experiments.max() + 1
        is_target = np.pad(target, (0, len(experiments) - n), constant_values=True)
        fold = Fold.on(replace(design, experiments=experiments, target=is_target), gram)
        if self._frame is None:
            return fold
        coordinates = self._coordinates if new is None else np.r_[self._coordinates, new]
        return replace(fold, prior=Prior(self._frame, coordinates, gram, fold))

    def _training_fold(self) -> Fold:
        design = self._design(_names(np.empty(0)), 0)
        return self._fold(self._gram, design, self._default_target())

    def _run(self, fold: Fold) -> Fit:
        return fit_method(METHODS[self._method], self._params, fold)

    def _likelihood_factor(self, adapt: bool) -> float:
        """For a method without probabilities of its own, from five folds of the training people."""
        if METHODS[self._method].under(self._preset).calibrated:
            return 1.0
        everyone = replace(self._training_fold(), adapt=adapt)
        rows, decisions = everyone.target_train, np.zeros(everyone.targets.shape[:2])
        if not np.ptp(everyone.families[rows]):  # A single family has to be split by map.
            everyone = replace(everyone, people=everyone.rows, families=everyone.rows)
        for people in everyone.deal(5, np.random.default_rng(0)):
            fold, test = everyone.hold_out(people)
            if len(np.unique(fold.labels)) == len(self.classes_):
                decisions[test] = self._run(fold).decisions[fold.n_train :, :, 0]
        return likelihood_factor(decisions[rows], self._labels[rows])

    def _default_target(self) -> Array:
        return np.ones(len(self._labels), bool)

    def _keep(self, fit: Fit, fold: Fold) -> None:
        assert fit.dual is not None
        self.dual_coef_, self._intercept = fit.dual.T, fit.intercept(fold)
        self._along = np.empty((0, len(self.dual_coef_))) if fit.along is None else fit.along

    def _decide(self, maps: Array, names: Names, covariates: ArrayLike | None) -> Array:
        """Fit again with the new maps in the fold, as the command does."""
        cross, n = self._cross_kernel(maps), len(self._labels)
        gram = np.block([[self._gram, cross.T], [cross, self._own_kernel(maps, cross)]])
        design = self._design(names, len(maps), covariates)
        decisions, along = np.empty((len(maps), len(self.dual_coef_))), self._along_directions(maps)
        for experiment in np.unique(design.experiments[n:]):
            new = np.flatnonzero(design.experiments[n:] == experiment)
            target, rows = design.experiments[:n] == experiment, np.r_[:n, n + new]
            target = target if target.any() else self._default_target()
            fold = self._fold(gram[np.ix_(rows, rows)], design.take(rows), target, along[new])
            decisions[new] = self._run(fold).decisions[n:, :, 0]
        return decisions

    def _own_kernel(self, maps: Array, cross: Array) -> Array:
        """The kernel among the new maps. A precomputed one gives only their part in the span of the training maps."""
        if self.kernel == "precomputed":
            return cross @ np.linalg.pinv(self._gram, rcond=1e-7, hermitian=True) @ cross.T
        gram = self._linear_kernel(self._blocks(maps))
        norms = np.diag(gram)
        return gram if self.kernel == "linear" else rbf(gram, norms, norms, self._gamma)


def _names(maps: Array, *given: ArrayLike | None) -> Names:
    names: Names = dict.fromkeys(("subjects", "experiments", "runs", "families"))
    for key, values in zip(list(names), given):
        if values is not None:
            names[key] = column = np.asarray(values).astype(str)
            if column.shape != (len(maps),):
                raise ValueError(f"{key} must have one name for each of the {len(maps)} maps.")
    return names


def _is_frame(covariates: ArrayLike) -> bool:
    return isinstance(covariates, pd.DataFrame | pd.Series)


def _as_frame(covariates: ArrayLike, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """Covariates as a frame; with `like`, in that frame's columns."""
    frame = pd.DataFrame(covariates if _is_frame(covariates) else _as_matrix(covariates))
    frame = frame.reset_index(drop=True).copy()
    if like is None:
        return frame
    if set(like) <= set(frame):
        return frame[list(like)]
    if _is_frame(covariates) or frame.shape[1] != like.shape[1]:
        raise ValueError(f"covariates must have the columns that fit was given: {list(like)}.")
    return frame.set_axis(like.columns, axis=1)


def _as_matrix(covariates: ArrayLike) -> Array:
    values = check_array(
        covariates, ensure_2d=False, dtype=float, copy=True, input_name="covariates"
    )
    return values.reshape(len(values), -1)
