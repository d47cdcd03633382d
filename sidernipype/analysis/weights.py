"""What does the decoder look like? The fit to all labelled maps, turned back into images."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.models import training_record
from sidernipype.analysis.patterns import pattern_answer
from sidernipype.analysis.preparing import directions_of
from sidernipype.analysis.question import Answer, Question, Results, Statmap, Task, Values
from sidernipype.config.options import Options
from sidernipype.evaluation.crossval import HeldOut, mean_score, model_of
from sidernipype.images.grids import Features
from sidernipype.images.matrix import Block, Matrix
from sidernipype.images.model import FORMAT_VERSION
from sidernipype.learning.arrays import Array, group_means
from sidernipype.learning.registry import METHODS
from sidernipype.utils.progress import stage

_WEIGHT = "Weights on standardised voxels. They are not activations, and have no p-values."
_MODEL = "decision = Intercept + the sum over voxels of this image times a map."
_MEAN = "The target's mean map. It stands in where a new map has no data."
_STABILITY = "The share of folds whose weight has the sign of the final one."
#: Up to this many maps times columns of labels, a final hinge fit is solved to full precision by
#: cvxopt. Folds, and larger fits, use the faster ADMM.
_EXACT_UP_TO = 400


class FinalFit(Question):
    name, doing, options = "fit", "fitting {}", ("adapt", "search", "random_seed")

    def applies(self, options: Options) -> bool:
        return not options.weights

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        return [Task(method) for method in methods + ["references"] * (not options.within_subject)]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """Fit all labelled maps, adapting to nobody, and predict the unlabelled ones."""
        recipe = analysis.lineup.recipe(task.method)
        scheme, design = analysis.lineup.scheme, analysis.design
        everyone = scheme.whole(scheme.restrict(analysis.fold(matrix, task.method), recipe))
        labelled, new = np.isin(everyone.rows, design.target_train), everyone.rows >= design.n_train
        plain, tuned = replace(everyone, adapt=False), recipe.tuned(everyone.take(everyone.train))
        params = tuned.params
        if "solver" in recipe.info.parameters and plain.targets.size <= _EXACT_UP_TO:
            tuned = tuned.fixing(**{"solver": "cvxopt"} | params)
        fit = predictor = tuned.fit(plain)
        if analysis.options.adapt and new.any():
            predictor = tuned.fit(everyone)
        model, unlabelled = model_of(fit, plain), predictor.decisions[new, :, 0]
        paths = analysis.maps.names[~analysis.maps.labelled]
        return {
            # Dual coefficients (maps, c), or voxel weights (V, c), or None if the fit is not linear.
            "model": model,
            "intercept": None if model is None else fit.intercept(plain),
            "decisions": fit.decisions[labelled, :, 0],
            "unlabelled": unlabelled,
            "predicted": dict(zip(paths, analysis.predictions(unlabelled).tolist())),
            "params": params,
        }

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        lineup = analysis.lineup
        fits = {
            method: own[0]
            for method, own in results[self.name].items()
            if own[0]["model"] is not None
        }
        held = {
            method: HeldOut(**own[0]["held_out"])
            for name in ("validate", "transfer")
            for method, own in results[name].items()
        }
        decisions = {m: fits[m]["decisions"] for m in fits if m in lineup.requested}
        with stage(0, 0.6):
            answer = pattern_answer(analysis, matrix, decisions)
        images, stability = [], []
        for pooled in dict.fromkeys(map(lineup.pools, fits)):
            summaries = {
                m: _Summary.of(analysis, m, fits[m], held.get(m))
                for m in fits
                if lineup.pools(m) == pooled
            }
            with stage(0.6, 1):
                mean, factor = _sum_voxels(matrix, pooled, summaries)
            if matrix.weights is not None and set(summaries) & set(lineup.requested):
                images.append(Statmap("target", "mean", _MEAN, mean[:, 0]))
            for method, summary in summaries.items():
                final, over_folds, agreement = map(np.concatenate, zip(*summary.parts))
                weights = over_folds if analysis.design.preset.averages_weights else final
                params = [{"Parameters": fits[method]["params"]}] * final.shape[1]
                images.append(Statmap(method, "weight", _WEIGHT, weights, params))
                if method not in lineup.requested:
                    continue
                model = (final * factor).astype(np.float32)
                sidecars = _model_sidecars(
                    analysis, matrix, fits[method], held.get(method), (model * mean).sum(axis=0)
                )
                images.append(Statmap(method, "model", _MODEL, model, sidecars))
                if summary.stack.shape[2] > 2:
                    images.append(Statmap(method, "stability", _STABILITY, agreement))
                    stability.append((method, summary.mean_cosine))
        details = {"stability": pd.DataFrame(stability, columns=["method", "weight_stability"])}
        answer = replace(answer, images=images + answer.images, details=details)
        if isinstance(grid := matrix.mask.grid, Features) and fits:
            names = np.array(grid.names)[matrix.mask.index]
            answer.tables["weights"] = _ranked_features(analysis, names, answer.images)
        return answer


def _ranked_features(analysis: Analysis, names: Array, images: list[Statmap]) -> pd.DataFrame:
    """For each method and contrast, the features by the size of their weight."""
    columns = {
        "weight": "weight",
        "stability": "stability",
        "pattern": "pattern",
        "patternp": "p_fwe",
    }
    weighted, parts = [image.desc for image in images if image.stat == "weight"], []
    for method in (
        name for name in dict.fromkeys([*analysis.lineup.methods, *weighted]) if name in weighted
    ):
        own = {columns[i.stat]: i.values for i in images if i.desc == method and i.stat in columns}
        for number, sides in enumerate(analysis.contrasts):
            table = pd.DataFrame({"feature": names} | {k: v[:, number] for k, v in own.items()})
            table = table.sort_values("weight", key=abs, ascending=False, kind="stable")
            keys = {
                "method": method,
                "contrast": " against ".join(sides),
                "rank": np.arange(len(names)) + 1,
            }
            parts.append(table.assign(**keys)[[*keys, *table]])
    return pd.concat(parts)


@dataclass
class _Summary:
    """A model's weights, gathered a block of voxels at a time so that the folds' are never kept."""

    stack: Array  # (maps or V, c, 1 + folds)
    parts: list[tuple[Array, ...]] = field(default_factory=list)
    products: Any = 0.0

    @classmethod
    def of(cls, analysis: Analysis, method: str, fit: Values, held: HeldOut | None) -> Self:
        wanted = analysis.design.preset.averages_weights or method in analysis.lineup.requested
        return cls(
            np.dstack([fit["model"], *(held.models if held and wanted else [])]).astype(np.float32)
        )

    @staticmethod
    def reduced(weights: Array) -> tuple[Array, ...]:
        """From weights (V, c, 1 + folds): the final ones, the folds' mean, agreement and products."""
        final, folds = weights[:, :, 0], weights[:, :, 1:] if weights.shape[2] > 1 else weights
        flat = folds.reshape(-1, folds.shape[2])
        agreement = (
            np.count_nonzero((folds > 0) == (final > 0)[:, :, None], axis=2) / folds.shape[2]
        )
        return (
            final.copy(),
            folds.mean(axis=2),
            (agreement * (final != 0)).astype(np.float32),
            flat.T @ flat,
        )

    def add(self, reduced: tuple[Array, ...]) -> None:
        self.parts.append(reduced[:3])
        self.products += reduced[3].astype(float)

    @property
    def mean_cosine(self) -> float:
        norms = np.sqrt(np.diag(self.products)) + 1e-30
        return float(
            (self.products / np.outer(norms, norms))[~np.eye(len(norms), dtype=bool)].mean()
        )


def _sum_voxels(matrix: Matrix, pooled: bool, summaries: dict[str, _Summary]) -> list[Array]:
    """One pass over the voxels for all these methods. Returns each voxel's mean and factor, (V, 1)."""
    duals = [own for method, own in summaries.items() if not METHODS[method].needs_voxels]
    moments, directions = [], directions_of(matrix)

    def weights_of(summary: _Summary, block: Array, part: range) -> Array:
        # Coefficients beyond the maps' belong to the directions of the prior.
        own, along = np.split(summary.stack, [len(block)])
        weights = np.tensordot(block.T, own, 1)
        if len(along):
            weights += np.tensordot(directions[:, part.start : part.stop].T, along, 1)
        return weights

    def summed(block: Block, part: range) -> tuple[tuple, list]:
        return block[1:], [own.reduced(weights_of(own, block.values, part)) for own in duals]

    for moment, reduced in matrix.each_block(summed, pooled):
        moments.append(moment)
        for summary, own in zip(duals, reduced):
            summary.add(own)
    for summary in summaries.values():
        if not summary.parts:  # Its stack has voxel weights already.
            summary.add(summary.reduced(summary.stack))
    return [np.concatenate(part)[:, None].astype(float) for part in zip(*moments)]


def _model_sidecars(
    analysis: Analysis, matrix: Matrix, fit: Values, held: HeldOut | None, shift: Array
) -> list[dict[str, Any]]:
    """shift: (c,) the model's product with the mean map."""
    design, maps, scores = analysis.design.labelled_target, analysis.selection.labelled_target, None
    if held:
        # This is what `sidernipype-apply --center` does to each new person's decisions.
        several = (np.bincount(design.people)[design.people] > 1)[:, None]
        pairs = zip(held.shared, held.training_means)
        centered = np.array(
            [own - (group_means(own, design.people) - mean) * several for own, mean in pairs]
        )
        scores = {
            "Measure": "balanced accuracy" if analysis.classes else "correlation",
            "SingleMap": mean_score(design, held.shared),
            "Centered": None if design.between else mean_score(design, centered),
        }
    trained = analysis.design.train & ~(analysis.design.target & bool(analysis.options.train_on))
    trained_on = training_record(analysis.maps, trained, matrix.digests)
    return [
        {
            "FormatVersion": FORMAT_VERSION,
            "Intercept": float(intercept),
            "MeanDecision": None if design.between else mean,
            "Covariates": list(analysis.covariates),
            "Space": sorted(set(maps.space) - {""}),
            "Statistic": next(filter(None, maps.statistic), None),
            "TrainingSubjects": analysis.lineup.scheme.whole(analysis.design).n_people,
            "CrossValidated": scores,
            **trained_on,
        }
        for intercept, mean in zip(
            fit["intercept"] - shift, fit["decisions"].mean(axis=0, dtype=float)
        )
    ]
