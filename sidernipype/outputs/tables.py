"""The tables of an analysis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.steps import Results
from sidernipype.datasets.maps import IDENTITY, PUBLIC, MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.evaluation import statistics
from sidernipype.evaluation.crossval import mean_score
from sidernipype.evaluation.permutations import p_values
from sidernipype.learning.arrays import Array, decide, group_means, one_hot
from sidernipype.learning.dependence import explained_share
from sidernipype.learning.method import MSL_PROTOCOL
from sidernipype.learning.probabilities import likelihood_factor, probabilities
from sidernipype.learning.registry import METHODS, REFERENCES
from sidernipype.learning.scoring import unit_length

FORCED_CHOICE = "forced_choice_accuracy"
_SCORES = [
    *("analysis", "target", "method", "accuracy", "balanced_accuracy", "single_map_accuracy"),
    *(FORCED_CHOICE, "chance", "ci_low", "ci_high", "p_value", "auc", "sources"),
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
        return self.analysis.design.n_classes

    @cached_property
    def labels(self) -> Array:
        return self.analysis.design.labels[self.analysis.design.target_train, 0]

    @cached_property
    def people(self) -> Array:
        return self.analysis.design.people[self.analysis.design.target_train]

    @cached_property
    def names(self) -> pd.Series:
        """Each target person's name, by their number."""
        maps = self.analysis.target_maps
        names = maps.people if maps.dataset.nunique() > 1 else maps.subject
        return names.groupby(self.people).first()

    def predicted(self, method: str) -> Array:
        """(n, repeats)"""
        return decide(self.results.held_out[method].decisions.transpose(1, 2, 0), self.n_classes)

    def estimate(self, method: str) -> statistics.Estimate:
        return statistics.estimate(self.analysis.design, self.results.held_out[method].decisions)

    @cached_property
    def kinds(self) -> dict[str, dict[str, statistics.Estimate]]:
        """Each kind of score, by the name of its column, with the methods that have it.

        A score that uses a person's other maps answers an easier question than one that does not.
        Only scores of one kind may be compared.
        """
        fold, held = self.analysis.design, {m: self.results.held_out[m] for m in self.methods}
        forced = {m: statistics.forced_choice(fold, h.decisions) for m, h in held.items()}
        kinds = {
            self.adapted_kind: {m: self.estimate(m) for m, h in held.items() if h.adapted},
            self.single_kind: {m: statistics.estimate(fold, h.single) for m, h in held.items()},
            FORCED_CHOICE: {m: score for m, score in forced.items() if score},
        }
        return {kind: scores for kind, scores in kinds.items() if scores}

    @property
    def adapted_kind(self) -> str:
        return "balanced_accuracy" if self.n_classes else "correlation"

    @property
    def single_kind(self) -> str:
        return "single_map_accuracy" if self.n_classes else "single_map_correlation"

    def own_kind(self, method: str) -> str:
        """The kind of a method's headline score, which its interval and p-value belong to."""
        return self.adapted_kind if self.results.held_out[method].adapted else self.single_kind

    @cached_property
    def intervals(self) -> dict[tuple[str, str], tuple[float, float]]:
        """By kind of score and method."""
        scores = {(kind, m): s for kind, own in self.kinds.items() for m, s in own.items()}
        found: dict[tuple[str, str], tuple[float, float]] = {}
        for forced in (False, True):
            own = {key: s for key, s in scores.items() if (key[0] == FORCED_CHOICE) == forced}
            found |= zip(own, statistics.intervals(self.analysis.design, list(own.values())))
        return found

    @cached_property
    def _trials(self) -> float:
        return statistics.independent_trials(self.analysis.design)

    def compare(self, first: statistics.Estimate, second: statistics.Estimate) -> dict[str, float]:
        return statistics.compare(first, second, self._trials)

    def centered_score(self, method: str) -> float:
        """Of the plain fit, with each new person's decisions moved to the training mean."""
        held = self.results.held_out[method]
        several = (np.bincount(self.people)[self.people] > 1)[:, None]
        pairs = zip(held.shared, held.training_means)
        shifted = [d - (group_means(d, self.people) - mean) * several for d, mean in pairs]
        return mean_score(self.analysis.design, np.array(shifted))

    @cached_property
    def scores(self) -> pd.DataFrame:
        table = pd.DataFrame([self._score_row(method) for method in self.methods])
        return table.reindex(columns=list(dict.fromkeys([*_SCORES, *table])))

    def _score_row(self, method: str) -> dict[str, Any]:
        analysis, held = self.analysis, self.results.held_out[method]
        estimate, null = self.estimate(method), self.results.null(method)
        predicted, labels = self.predicted(method), self.labels[:, None]
        low, high = self.intervals[self.own_kind(method), method]
        if self.n_classes:
            own = {
                "accuracy": (predicted == labels).mean(),
                "chance": 1 / self.n_classes,
                "auc": statistics.auc(self.labels, held.decisions),
            }
        else:
            errors = predicted - labels
            own = {
                "chance": 0.0,
                "r2": 1 - (errors**2).mean() / labels.var(),
                "mean_absolute_error": np.abs(errors).mean(),
                **self._correlations_by_level(held.decisions),
            }
        own |= {
            kind: scores[method].value for kind, scores in self.kinds.items() if method in scores
        }
        dependence = np.mean([explained_share(d, self.people) for d in held.decisions])
        return own | {
            "analysis": analysis.selection.name,
            "target": analysis.selection.target,
            "sources": ", ".join(analysis.selection.sources),
            "method": method,
            self.adapted_kind: estimate.value,
            "ci_low": low,
            "ci_high": high,
            "p_value": float(p_values(estimate.value, null)) if len(null) else np.nan,
            "permutations": len(null),
            "smallest_p": analysis.smallest_p(method) if len(null) else np.nan,
            "sd_over_repeats": np.std(
                [mean_score(analysis.design, d[None]) for d in held.decisions]
            ),
            "subject_dependence": np.nan if analysis.design.between else round(dependence, 4),
            "uses_held_out_maps": held.adapted,
            "n_subjects": analysis.n_people,
            "n_maps": len(labels),
        }

    def _correlations_by_level(self, decisions: Array) -> dict[str, float]:
        """For a number that varies both within people and between them."""
        if not 1e-9 < self.analysis.design.between_shares[0] < 1 - 1e-9:
            return {}
        both = np.c_[self.labels, decisions[:, :, 0].T]
        means = group_means(both, self.people)
        parts = {"within": both - means, "between": means - both.mean(axis=0)}
        return {
            f"correlation_{level}_people": float(
                (unit_length(part[:, 0]) @ unit_length(part[:, 1:])).mean()
            )
            for level, part in parts.items()
        }

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each requested method against the reference rows, and MSL against its paper's rivals."""
        ordered = sorted(self.methods, key=lambda method: method in REFERENCES)
        return pd.DataFrame(
            {"method": a, "against": b, "score": kind, **self.compare(own[a], own[b])}
            for a, b in combinations(ordered, 2)
            if a in self.analysis.requested
            and (b in REFERENCES or METHODS[a].protocol == METHODS[b].protocol == MSL_PROTOCOL)
            for kind, own in self.kinds.items()
            if a in own and b in own and len(own[a].parts) > 2
        )

    def subjects(self, single: bool = False) -> pd.DataFrame:
        """People by methods: accuracy when held out, or the mean absolute error.

        single: judge each map on its own, so that all methods can be compared.
        """
        labels, per_map = self.labels[:, None], {}
        for method in self.methods:
            held = self.results.held_out[method]
            decisions = held.single if single else held.decisions
            predicted = decide(decisions.transpose(1, 2, 0), self.n_classes)
            errors = predicted == labels if self.n_classes else abs(predicted - labels)
            per_map[method] = errors.mean(axis=1)
        table = pd.DataFrame(per_map).groupby(self.people).mean()
        return table.set_axis(self.names.rename("subject"))

    def confusion(self, method: str) -> pd.DataFrame:
        """For each true condition, the share of predictions of each."""
        names, order = self.analysis.classes, self.analysis.selection.conditions
        counts = np.zeros((len(names), len(names)))
        np.add.at(counts, (self.labels[:, None], self.predicted(method)), 1)
        return pd.DataFrame(counts / counts.sum(axis=1, keepdims=True), names, names).loc[
            order, order
        ]

    @property
    def confusions(self) -> pd.DataFrame:
        if not self.n_classes:
            return pd.DataFrame()
        table = pd.concat(
            {m: self.confusion(m) for m in self.methods}, names=["method", "condition"]
        )
        return table.reset_index(allow_duplicates=True)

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
        alone, rows = self.estimate("sider-alone"), []
        for name, own in zip(names, trust[1:]):
            decisions = self.results.single_source.get(name, held.decisions)
            score = statistics.estimate(self.analysis.design, decisions)
            gain = self.compare(score, alone)
            rows.append(
                {"source": name, "trust": own, "score": score.value, "gain": gain["difference"]}
                | {end: gain[end] for end in ("ci_low", "ci_high")}
                | {"p_fwe": min(gain["p_value"] * len(names), 1)}
            )
        return pd.DataFrame(rows)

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
        table = table.assign(analysis=self.analysis.selection.name, condition=table["label"])
        columns = ["analysis", "method", "repeat", "fold", "path", "subject", "condition"]
        columns += ["predicted", "decision", "dataset", "session", "run", "trial", "probability"]
        conditions = self.analysis.selection.conditions
        return table[columns + [f"decision_{name}" for name in conditions if len(conditions) > 2]]

    def _prediction_parts(self) -> Iterator[pd.DataFrame]:
        maps, classes = self.analysis.maps.frame[[*PUBLIC, "label"]], self.analysis.classes

        def rows(
            which: pd.DataFrame, decisions: Array, factor: Any, **columns: Any
        ) -> pd.DataFrame:
            return which.assign(
                **columns,
                predicted=self.analysis.predictions(decisions),
                decision=decisions.max(axis=1),
                probability=probabilities(factor * decisions).max(axis=1) if classes else np.nan,
                **{f"decision_{name}": own for name, own in zip(classes, decisions.T)},
            )

        for method in self.methods:
            held = self.results.held_out[method]
            repeats, n, c = held.decisions.shape
            factors = np.ones((repeats, n, 1))
            for repeat, folds in enumerate(held.folds):
                for own in one_hot(folds).T > 0:  # a fold's own labels never set its probabilities
                    factors[repeat, own] = self._factor(method, held.decisions[repeat], ~own)
            yield rows(
                maps.iloc[np.tile(np.arange(n), repeats)],
                held.decisions.reshape(-1, c),
                factors.reshape(-1, 1),
                method=method,
                repeat=np.arange(1, repeats + 1).repeat(n).astype(str),
                fold=(held.folds.ravel() + 1).astype(str),
            )
            if (final := self.results.finals.get(method)) and len(final.unlabelled):
                known = held.decisions if self.analysis.options.adapt else held.single
                factor = self._factor(method, known[0], np.ones(n, bool))
                unlabelled = maps[maps["label"].isna()]
                yield rows(unlabelled, final.unlabelled, factor, method=method, repeat="", fold="")

    def _factor(self, method: str, decisions: Array, which: Array) -> float:
        """What turns a method's decisions into log-likelihoods, judged on these held-out maps."""
        calibrated = METHODS[method].under(self.analysis.preset_for(method)).calibrated
        if calibrated or not self.n_classes:
            return 1.0
        return likelihood_factor(decisions[which], self.labels[which])


def maps_table(found: MapTable | None, selections: list[Selection]) -> pd.DataFrame:
    """Every map found, the analyses that used it, and otherwise the reason why none did."""
    seen = MapTable.concat([selection.maps for selection in selections])
    names = pd.Series(
        [selection.name for selection in selections for _ in range(len(selection.maps))]
    )
    found = found or seen[~seen.found.duplicated()]
    analyses = found.found.map(names.groupby(seen.found.where(seen.reason == "")).agg(", ".join))
    reasons = found.found.map(seen.reason.groupby(seen.found).first())
    reasons = reasons.fillna(found.reason.replace("", "its experiment is in no analysis"))
    used = analyses.notna()
    table = found.public.assign(
        statistic=found.statistic, used=used, analyses=analyses, reason=reasons.mask(used, "")
    )
    right = table.assign(path=found.right)[found.right != ""]
    return pd.concat([table, right]).sort_values([*IDENTITY, "path"])
