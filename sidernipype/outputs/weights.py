"""Back to voxels: the images of an analysis, and their sidecars."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sidernipype._version import __version__
from sidernipype.evaluation.crossval import mean_score
from sidernipype.evaluation.patterns import forward_pattern, voxel_p_values
from sidernipype.evaluation.permutations import p_values
from sidernipype.images.grids import Grid
from sidernipype.images.matrix import Matrix
from sidernipype.images.model import FORMAT_VERSION
from sidernipype.images.peaks import peaks
from sidernipype.learning.arrays import Array
from sidernipype.learning.registry import METHODS
from sidernipype.outputs.tables import Tables
from sidernipype.utils.files import write_json
from sidernipype.utils.names import capitalized, file_labels

_MEANINGS = {
    "weight": "Weights on standardised voxels. They are not activations, and have no p-values.",
    "model": "decision = Intercept + the sum over voxels of this image times a map.",
    "mean": "The target's mean map. It stands in where a new map has no data.",
    "stability": "The share of folds whose weight has the sign of the final one.",
    "pattern": "The forward pattern: each voxel's correlation with the decision, in the target.",
    "patternp": "Family-wise corrected p-values for each voxel's association with the label.",
    "accuracy": "The cross-validated score of the region or sphere.",
    "accuracyp": "Family-wise corrected p-values of the score, over regions or spheres.",
}


@dataclass
class Images:
    """What was written, and what the report shows of it."""

    grid: Grid
    index: Array
    coverage: dict[str, int]
    weight_maps: list[Path] = field(default_factory=list)
    values: dict[tuple[str, str], Array] = field(default_factory=dict)  # by (desc, stat): (V, c)
    stability: dict[str, float] = field(default_factory=dict)
    peaks: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass
class _Summary:
    """A model's weights, gathered a block of voxels at a time so that the folds' are never kept."""

    stack: Array  # (maps or V, c, 1 + folds)
    parts: list[tuple[Array, ...]] = field(default_factory=list)
    products: Any = 0.0

    def add(self, weights: Array) -> None:
        final, folds = weights[:, :, 0], weights[:, :, 1:] if weights.shape[2] > 1 else weights
        flat = folds.reshape(-1, folds.shape[2])
        self.products += (flat.T @ flat).astype(float)
        agreement = (
            np.count_nonzero((folds > 0) == (final > 0)[:, :, None], axis=2) / folds.shape[2]
        )
        self.parts.append((final.copy(), folds.mean(axis=2), agreement * (final != 0)))

    @property
    def mean_cosine(self) -> float:
        norms = np.sqrt(np.diag(self.products)) + 1e-30
        return float(
            (self.products / np.outer(norms, norms))[~np.eye(len(norms), dtype=bool)].mean()
        )


class ImageWriter:
    def __init__(self, tables: Tables, matrix: Matrix, folder: Path) -> None:
        self.tables, self.matrix, self.folder = tables, matrix, folder
        self.analysis, self.results = tables.analysis, tables.results
        self.images = Images(matrix.grid, matrix.index, matrix.coverage)
        self._p_values: dict[int, Array] = {}  # by the number of draws; no method changes them
        conditions = self.analysis.selection.conditions
        labels = file_labels(conditions)
        if len(conditions) == 2:
            self.contrasts = {
                f"{labels[conditions[0]]}Vs{capitalized(labels[conditions[1]])}": conditions
            }
        elif conditions:
            self.contrasts = {f"{labels[name]}VsRest": [name, "the rest"] for name in conditions}
        else:
            column = self.analysis.options.label_column or ""
            self.contrasts = {file_labels([column])[column]: [column]}

    def write(self) -> Images:
        linear = [
            method for method, final in self.results.finals.items() if final.model is not None
        ]
        for pooled in dict.fromkeys(map(self.analysis.pools, linear)):
            self._weights([m for m in linear if self.analysis.pools(m) == pooled], pooled)
        for method in linear:
            if method in self.analysis.requested:
                self._pattern(method)
        self._regions()
        self._searchlight()
        return self.images

    def _stem(self, contrast: str, desc: str, stat: str) -> Path:
        target = self.analysis.selection.target
        spaces = sorted(set(self.analysis.target_maps.space) - {""})[:1]
        where = "".join(f"_space-{label}" for label in file_labels(spaces).values())
        name = f"task-{file_labels([target])[target]}{where}_contrast-{contrast}_desc-{desc.replace('-', '')}"
        return self.folder / f"{name}_stat-{stat}_statmap"

    def _save(
        self, desc: str, stat: str, values: Array, extra: list[dict] | None = None
    ) -> list[str]:
        """Values (V, c) as an image for each contrast; (V,) as one for all conditions together.

        Returns the names of the last image's files.
        """
        contrasts = self.contrasts if values.ndim == 2 or len(self.contrasts) == 1 else {"all": []}
        values = values.reshape(len(values), -1)
        self.images.values[desc, stat] = values.astype(np.float32)
        for number, (contrast, sides) in enumerate(contrasts.items()):
            stem = self._stem(contrast, desc, stat)
            paths = self.matrix.save(values[:, number], stem, outside=float(stat.endswith("p")))
            sidecar = {
                "Description": _MEANINGS[stat],
                "Method": desc,
                **dict(zip(("Positive", "Negative"), [*sides, None, None])),
                "Images": [path.name for path in paths],
                "GeneratedBy": f"sidernipype {__version__}",
            }
            write_json(Path(f"{stem}.json"), sidecar | (extra[number] if extra else {}))
            self.images.weight_maps += paths * (stat == "weight")
        return [path.name for path in paths]

    def _weights(self, methods: list[str], pooled: bool) -> None:
        """One pass over the voxels for all these methods."""
        summaries = {method: _Summary(self._stack(method)) for method in methods}
        duals = [s for method, s in summaries.items() if not METHODS[method].needs_voxels]
        moments = []
        for part in self.matrix.parts():
            block, *moment = self.matrix.block(part, pooled)
            moments.append(moment)
            for summary in duals:
                summary.add(np.tensordot(block.T, summary.stack, 1))
        mean, factor = (np.concatenate(part)[:, None].astype(float) for part in zip(*moments))
        fills = self.matrix.weights is not None and set(methods) & set(self.analysis.requested)
        mean_files = self._save("target", "mean", mean[:, 0]) if fills else None
        for method, summary in summaries.items():
            if not summary.parts:
                summary.add(summary.stack)
            final, over_folds, agreement = map(np.concatenate, zip(*summary.parts))
            params = [{"Parameters": self.results.finals[method].params}] * len(self.contrasts)
            self._save(
                method,
                "weight",
                over_folds if self.analysis.preset.averages_weights else final,
                params,
            )
            if method in self.analysis.requested:
                model = (final * factor).astype(np.float32)
                sidecars = self._model_sidecars(method, (model * mean).sum(axis=0), mean_files)
                self._save(method, "model", model, sidecars)
                if summary.stack.shape[2] > 2:
                    self._save(method, "stability", agreement)
                    self.images.stability[method] = summary.mean_cosine

    def _stack(self, method: str) -> Array:
        held = self.results.held_out.get(method)
        wanted = held and (
            self.analysis.preset.averages_weights or method in self.analysis.requested
        )
        models: list[Any] = [
            self.results.finals[method].model,
            *(held.models if held and wanted else []),
        ]
        return np.dstack(models).astype(np.float32)

    def _model_sidecars(
        self, method: str, shift: Array, mean_files: list[str] | None
    ) -> list[dict[str, Any]]:
        final, between, scores = self.results.finals[method], self.analysis.design.between, None
        if held := self.results.held_out.get(method):
            scores = {
                "Measure": "balanced accuracy" if self.analysis.classes else "correlation",
                "SingleMap": mean_score(self.analysis.design, held.shared),
                "Centered": None if between else self.tables.centered_score(method),
            }
        assert final.intercept is not None
        means = final.decisions.mean(axis=0, dtype=float)
        return [
            {
                "FormatVersion": FORMAT_VERSION,
                "Intercept": float(intercept),
                "MeanDecision": None if between else mean,
                "MeanImages": mean_files,
                "Covariates": list(self.analysis.covariates),
                "Set": [f"{self._stem(c, method, 'model').name}.json" for c in self.contrasts],
                "Space": sorted(set(self.analysis.target_maps.space) - {""}),
                "Statistic": next(filter(None, self.analysis.target_maps.statistic), None),
                "TrainingSubjects": self.analysis.n_people,
                "CrossValidated": scores,
            }
            for intercept, mean in zip(final.intercept - shift, means)
        ]

    def _pattern(self, method: str) -> None:
        fold, decisions = (
            self.analysis.design.labelled_target,
            self.results.finals[method].decisions,
        )
        if (
            not self.analysis.preset.regresses_covariates
        ):  # whose decisions come from maps with the covariates left in
            fold = replace(fold, covariates=np.empty((fold.n_train, 0)))
        pattern = forward_pattern(self.matrix.blocks(target_only=True), decisions, fold)
        self._save(method, "pattern", pattern)
        if n := self.analysis.n_permutations(method):
            if n not in self._p_values:
                blocks, fold = (
                    self.matrix.blocks(target_only=True),
                    self.analysis.target_fold(self.matrix),
                )
                self._p_values[n] = voxel_p_values(blocks, fold, n, self.analysis.scheme.seed)
            p = self._p_values[n]
            self._save(method, "patternp", p)
            for column, sides in enumerate(self.contrasts.values()):
                self._add_peaks(
                    pattern[:, column], p[:, column], method, f"pattern: {' against '.join(sides)}"
                )

    def _add_peaks(self, values: Array, p: Array, method: str, image: str) -> None:
        found = peaks(values, p, self.matrix.grid, self.matrix.index)
        found = found.assign(method=method, image=image)[["method", "image", *found]]
        if len(found):
            self.images.peaks = pd.concat([self.images.peaks, found], ignore_index=True)

    def _regions(self) -> None:
        """Where regions overlap, a voxel shows the best of them."""
        for method, local in self.results.in_regions.items():
            scores, p = np.zeros(len(self.matrix.index)), np.ones(len(self.matrix.index))
            members = list(self.results.regions.values())
            for region in np.argsort(local.scores)[: np.isfinite(local.scores).sum()]:
                scores[members[region]] = local.scores[region]
                p[members[region]] = p_values(local.scores[region], local.null)
            self._save(f"{method}Atlas", "accuracy", scores)
            if len(local.null):
                self._save(f"{method}Atlas", "accuracyp", p)

    def _searchlight(self) -> None:
        if parts := [part for _, part in sorted(self.results.in_spheres.items())]:
            scores = np.concatenate([part.scores for part in parts])
            self._save("searchlight", "accuracy", scores)
            if len(null := np.max([part.null for part in parts], axis=0)):
                self._save("searchlight", "accuracyp", p := p_values(scores, null))
                self._add_peaks(scores, p, "searchlight", "score")
