"""The tables of an analysis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sidernipype.analysis import Analysis
from sidernipype.datasets.maps import COLUMNS, IDENTITY, people_of
from sidernipype.datasets.selection import Selection
from sidernipype.evaluation import statistics
from sidernipype.evaluation.crossval import mean_score
from sidernipype.evaluation.permutations import p_values
from sidernipype.learning.dependence import explained_share
from sidernipype.learning.fold import Array, decide, group_means
from sidernipype.methods import MSL_PAPER, REFERENCES
from sidernipype.steps import Results

_SCORES = [
    *("analysis", "target", "method", "accuracy", "balanced_accuracy", "single_map_accuracy"),
    *("chance", "ci_low", "ci_high", "p_value", "auc", "sources"),
]


@dataclass(frozen=True)
class Tables:
    analysis: Analysis
    results: Results

    @property
    def methods(self) -> list[str]:
        order = dict.fromkeys([*self.analysis.recipes, *self.results.held_out])
        return [method for method in order if method in self.results.held_out]

    @property
    def n_classes(self) -> int | None:
        return self.analysis.skeleton.n_classes

    @cached_property
    def labels(self) -> Array:
        return self.analysis.skeleton.labels[self.analysis.skeleton.target_train, 0]

    @cached_property
    def people(self) -> Array:
        return self.analysis.skeleton.design.people[self.analysis.skeleton.target_train]

    @cached_property
    def names(self) -> pd.Series:
        """Each target person's name, by their number."""
        maps = self.analysis.target_maps
        names = people_of(maps) if maps["dataset"].nunique() > 1 else maps["subject"]
        return names.groupby(self.people).first()

    def predicted(self, method: str) -> Array:
        """(n, repeats)"""
        return decide(self.results.held_out[method].decisions.transpose(1, 2, 0), self.n_classes)

    def estimate(self, method: str) -> statistics.Estimate:
        return statistics.estimate(self.labels, self.predicted(method), self.people, self.n_classes)

    def centered_score(self, method: str) -> float:
        """Of the plain fit, with each new person's decisions moved to the training mean."""
        held = self.results.held_out[method]
        several = (np.bincount(self.people)[self.people] > 1)[:, None]
        pairs = zip(held.single, held.training_means)
        shifted = [d - (group_means(d, self.people) - mean) * several for d, mean in pairs]
        return mean_score(self.analysis.skeleton, np.array(shifted))

    @cached_property
    def scores(self) -> pd.DataFrame:
        table = pd.DataFrame([self._score_row(method) for method in self.methods])
        return table.reindex(columns=list(dict.fromkeys([*_SCORES, *table])))

    def _score_row(self, method: str) -> dict[str, Any]:
        analysis, held = self.analysis, self.results.held_out[method]
        estimate, null, predicted = (
            self.estimate(method),
            self.results.null(method),
            self.predicted(method),
        )
        single, labels = mean_score(analysis.skeleton, held.single), self.labels[:, None]
        if self.n_classes:
            own = {
                "accuracy": (predicted == labels).mean(),
                "balanced_accuracy": estimate.value,
                "single_map_accuracy": single,
                "chance": 1 / self.n_classes,
                "auc": np.mean([statistics.auc(self.labels, d) for d in held.decisions]),
            }
        else:
            errors = predicted - labels
            own = {
                "chance": 0.0,
                "correlation": estimate.value,
                "single_map_correlation": single,
                "r2": 1 - (errors**2).mean() / labels.var(),
                "mean_absolute_error": np.abs(errors).mean(),
            }
        dependence = np.mean([explained_share(d, self.people) for d in held.decisions])
        return own | {
            "analysis": analysis.selection.name,
            "target": analysis.selection.target,
            "sources": ", ".join(analysis.selection.sources),
            "method": method,
            **dict(
                zip(
                    ("ci_low", "ci_high"),
                    statistics.interval(estimate, len(labels), self.n_classes),
                )
            ),
            "p_value": float(p_values(estimate.value, null)) if len(null) else np.nan,
            "permutations": len(null),
            "smallest_p": analysis.smallest_p(method) if len(null) else np.nan,
            "sd_over_repeats": np.std(
                [mean_score(analysis.skeleton, d[None]) for d in held.decisions]
            ),
            "subject_dependence": np.nan if analysis.between else round(dependence, 4),
            "uses_held_out_maps": held.adapted,
            "n_subjects": analysis.n_people,
            "n_maps": len(labels),
        }

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each requested method against the reference rows, and MSL against its paper's rivals."""
        estimates = {method: self.estimate(method) for method in self.methods}
        ordered = sorted(self.methods, key=lambda method: method in REFERENCES)
        return pd.DataFrame(
            {"method": a, "against": b, **statistics.compare(estimates[a], estimates[b])}
            for a, b in combinations(ordered, 2)
            if a in self.analysis.requested and (b in REFERENCES or {a, b} <= MSL_PAPER)
        )

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """People by methods: accuracy when held out, or the mean absolute error."""
        labels = self.labels[:, None]
        per_map = {
            method: (
                self.predicted(method) == labels
                if self.n_classes
                else abs(self.predicted(method) - labels)
            ).mean(axis=1)
            for method in self.methods
        }
        return (
            pd.DataFrame(per_map).groupby(self.people).mean().set_axis(self.names.rename("subject"))
        )

    def confusion(self, method: str) -> pd.DataFrame:
        """For each true condition, the share of predictions of each."""
        names, order = np.array(self.analysis.classes), self.analysis.selection.conditions
        predicted = self.predicted(method)
        true = names[self.labels].repeat(predicted.shape[1])
        table = pd.crosstab(true, names[predicted].ravel(), normalize="index")
        return table.reindex(index=order, columns=order, fill_value=0.0)

    @cached_property
    def sources(self) -> pd.DataFrame:
        """For `sider`: each source's trust over the folds, and its gain over the target alone."""
        held, names = self.results.held_out.get("sider"), sorted(self.analysis.selection.sources)
        if not (held and names and "trust" in held.notes[0] and "sider-alone" in self.methods):
            return pd.DataFrame()
        trust = (
            pd.DataFrame([note["trust"] for note in held.notes])
            .reindex(columns=range(len(names) + 1))
            .fillna(0)
            .mean()
        )
        alone = self.estimate("sider-alone").value
        scores = self.results.single_source.get("sider", {names[0]: self.estimate("sider").value})
        table = pd.DataFrame(
            {"source": names, "trust": trust[1:], "score": [scores[n] for n in names]}
        )
        return table.assign(gain=table["score"] - alone)

    def subject_weights(self, method: str) -> tuple[pd.DataFrame, dict[str, float]] | None:
        """MSL's β over folds, and how well it agrees across folds and across members."""
        notes = self.results.held_out[method].notes
        if "beta" not in notes[0] or all(np.ptp(note["beta"]) < 1e-3 for note in notes):
            return None
        # Relative to equal weights, which depend on how many people a fold has.
        betas = [
            pd.Series(n["beta"].mean(axis=0) * len(n["people"]) ** 0.5, n["people"]) for n in notes
        ]
        by_fold = pd.DataFrame(betas).reindex(columns=self.names.index)
        agreement = {"folds": statistics.mean_correlation(by_fold.to_numpy())}
        if len(notes[0]["beta"]) > 1:
            agreement["members"] = float(
                np.mean([statistics.mean_correlation(n["beta"]) for n in notes])
            )
        table = pd.DataFrame({"subject": self.names, "weight": by_fold.mean(), "sd": by_fold.std()})
        return table.assign(folds=by_fold.count()), agreement

    @cached_property
    def single_subjects(self) -> pd.DataFrame:
        """Accuracy of each training subject's own SVM (rows) on each held-out subject (columns)."""
        if "svm-single" not in self.methods:
            return pd.DataFrame()
        parts = [
            pd.DataFrame(
                decide(note["members"], self.n_classes) == self.labels[note["test"], None],
                self.people[note["test"]],
                note["people"],
                float,
            )
            for note in self.results.held_out["svm-single"].notes
        ]
        table = pd.concat(parts).groupby(level=0).mean().T.sort_index()
        return table.rename(index=self.names, columns=self.names)

    @cached_property
    def regions(self) -> pd.DataFrame:
        regions = self.results.regions
        parts = [
            pd.DataFrame(
                {
                    "method": method,
                    "region": list(regions),
                    "voxels": list(map(len, regions.values())),
                    "balanced_accuracy" if self.n_classes else "correlation": local.scores,
                    "p_fwe": np.where(
                        np.isnan(local.scores) | (not len(local.null)),
                        np.nan,
                        p_values(local.scores, local.null),
                    ),
                }
            )
            for method, local in self.results.in_regions.items()
        ]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """What the search chose in each fold."""
        searched = [m for m in self.methods if self.analysis.recipe(m).search != "none"]
        return pd.DataFrame(
            {"method": method, "fit": number, "parameter": name, "value": value}
            for method in searched
            for number, params in enumerate(self.results.held_out[method].params, 1)
            for name, value in params.items()
        )

    @cached_property
    def predictions(self) -> pd.DataFrame:
        table = pd.concat(self._prediction_parts(), ignore_index=True)
        table = table.assign(analysis=self.analysis.selection.name, condition=table["_label"])
        columns = ["analysis", "method", "repeat", "fold", "path", "subject", "condition"]
        return table[[*columns, "predicted", "decision", "dataset", "session", "run", "trial"]]

    def _prediction_parts(self) -> Iterator[pd.DataFrame]:
        maps = self.analysis.maps[[*COLUMNS, "_label"]]

        def rows(which: pd.DataFrame, decisions: Array, **columns: Any) -> pd.DataFrame:
            names = self.analysis.predictions(decisions)
            return which.assign(**columns, predicted=names, decision=decisions.max(axis=1))

        for method in self.methods:
            held = self.results.held_out[method]
            repeats, n, c = held.decisions.shape
            yield rows(
                maps.iloc[np.tile(np.arange(n), repeats)],
                held.decisions.reshape(-1, c),
                method=method,
                repeat=np.arange(1, repeats + 1).repeat(n).astype(str),
                fold=(held.folds.ravel() + 1).astype(str),
            )
            if (final := self.results.finals.get(method)) and len(final.unlabelled):
                yield rows(
                    maps[maps["_label"] == ""], final.unlabelled, method=method, repeat="", fold=""
                )


def maps_table(found: pd.DataFrame | None, selections: list[Selection]) -> pd.DataFrame:
    """Every map found, the analyses that used it, and otherwise the reason why none did."""
    seen = pd.concat([s.maps.assign(_analysis=s.name) for s in selections]).set_index("_found")
    found = seen[~seen.index.duplicated()] if found is None else found
    used = seen[seen["_reason"] == ""].groupby(level=0)["_analysis"].agg(", ".join)
    reasons = seen.groupby(level=0)["_reason"].first().reindex(found.index)
    reasons = reasons.fillna(found["_reason"].replace("", "its experiment is in no analysis"))
    table = found[[c for c in found if not c.startswith("_")]].assign(
        statistic=found["_stat"],
        used=found.index.isin(used.index),
        analyses=used,
        reason=reasons.mask(found.index.isin(used.index), ""),
    )
    right = table.assign(path=found["_right"])[found["_right"] != ""]
    return pd.concat([table, right]).sort_values([*IDENTITY, "path"])
