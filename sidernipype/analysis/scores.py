"""From held-out decisions to scores, their intervals, and comparisons between methods."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_error, r2_score

from sidernipype.analysis.analysis import Analysis
from sidernipype.evaluation import statistics
from sidernipype.evaluation.crossval import HeldOut
from sidernipype.evaluation.permutations import Tested
from sidernipype.evaluation.statistics import FORCED_CHOICE
from sidernipype.learning.arrays import Array, Groups, decide, group_means
from sidernipype.learning.dependence import explained_share
from sidernipype.learning.design import Design
from sidernipype.learning.registry import REFERENCES
from sidernipype.learning.scoring import Scorer, unit_length

_FIRST_COLUMNS = [
    *("analysis", "target", "method", "accuracy", "balanced_accuracy", "single_map_accuracy"),
    *(FORCED_CHOICE, "chance", "ci_low", "ci_high", "p_value", "auc", "sources"),
]


def chance_of(kind: str, n_classes: int | None) -> float:
    if kind in (FORCED_CHOICE, "auc"):
        return 0.5
    return 1 / n_classes if n_classes else 0.0


class Scores:
    """A score that uses a person's other maps answers an easier question than one that does not.

    So there are several kinds of score, each named after its column, and only scores of one kind
    are ever compared.
    """

    def __init__(
        self,
        analysis: Analysis,
        held: dict[str, HeldOut],
        design: Design | None = None,
    ) -> None:
        """design: of the maps that `held` is about; by default the target's labelled ones."""
        self.analysis = analysis
        self.held = held
        self.design = design = design or analysis.design.labelled_target
        self.own = "balanced_accuracy" if design.n_classes else "correlation"
        self.single = "single_map_accuracy" if design.n_classes else "single_map_correlation"
        scored = {m: own for m, own in held.items() if own.has_threshold or not design.n_classes}
        #: The score of each method's own decisions, adapted or not.
        self.plain = {m: statistics.estimate(design, own.decisions) for m, own in scored.items()}
        forced = {m: statistics.forced_choice(design, own.decisions) for m, own in held.items()}
        self.by_kind = {
            self.own: {m: score for m, score in self.plain.items() if held[m].adapted},
            self.single: {m: statistics.estimate(design, own.single) for m, own in scored.items()},
            FORCED_CHOICE: {m: score for m, score in forced.items() if score},
            "auc": {
                m: statistics.ranking(design, held[m].decisions) for m in held if m not in scored
            },
        }
        order = [FORCED_CHOICE] * (analysis.lineup.headline == FORCED_CHOICE) + [*self.by_kind]
        #: For each method, the kind of score that its interval and p-value belong to.
        self.leading = {m: next(kind for kind in order if m in self.by_kind[kind]) for m in held}
        self._compare = partial(statistics.compare, trials=statistics.independent_trials(design))

    def value(self, method: str) -> float:
        """The method's leading score."""
        return self.by_kind[self.leading[method]][method].value

    def headline(self, method: str) -> str:
        """The column that has it."""
        return self.own if self.leading[method] == self.single else self.leading[method]

    @cached_property
    def kinds(self) -> pd.DataFrame:
        """A row for each kind of score and method, with the interval."""
        rows, fitted = [], not self.analysis.options.weights
        for group in ([self.own, self.single], [FORCED_CHOICE], ["auc"]):
            scores = {(kind, m): score for kind in group for m, score in self.by_kind[kind].items()}
            for (kind, method), ends in zip(
                scores, statistics.intervals(self.design, [*scores.values()], fitted)
            ):
                is_headline = kind == self.leading[method]
                rows.append((kind, method, scores[kind, method].value, *ends, is_headline))
        return pd.DataFrame(rows, columns=["kind", "method", "value", "low", "high", "headline"])

    def table(self, tests: dict[str, Tested]) -> pd.DataFrame:
        table = pd.DataFrame(
            [self._row(method) | tests.get(method, Tested())._asdict() for method in self.held]
        )
        return table.reindex(columns=list(dict.fromkeys([*_FIRST_COLUMNS, *table])))

    def _row(self, method: str) -> dict[str, Any]:
        selection, design, held = self.analysis.selection, self.design, self.held[method]
        leading = self.kinds[self.kinds["headline"]].set_index("method").loc[method]
        headline = self.headline(method)
        dependence = np.mean([explained_share(own, design.people) for own in held.decisions])
        by_repeat = statistics.SCORES[headline](design, held.decisions.transpose(1, 2, 0))
        return self._further_scores(held) | {
            **self._values(method),
            "analysis": selection.name,
            "target": selection.target,
            "sources": ", ".join(selection.sources),
            "method": method,
            "question": self.analysis.options.question,
            "headline": headline,
            "chance": chance_of(headline, design.n_classes),
            "ci_low": leading["low"],
            "ci_high": leading["high"],
            "sd_over_repeats": by_repeat.std(),
            "subject_dependence": np.nan if design.between else round(dependence, 4),
            "uses_held_out_maps": held.adapted,
            "n_subjects": design.n_people,
            "n_maps": len(design),
        }

    def _further_scores(self, held: HeldOut) -> dict[str, float]:
        predicted = decide(held.decisions.transpose(1, 2, 0), self.design.n_classes)
        labels = np.broadcast_to(self.design.labels, predicted.shape)
        if self.design.n_classes:
            row = {"accuracy": np.mean(predicted == labels)}
            row["auc"] = statistics.auc(self.design, held.decisions)
            return row if held.has_threshold else {}
        row = {"mean_absolute_error": mean_absolute_error(labels, predicted)}
        if (
            self.analysis.options.within_subject
        ):  # The rest would only show that each person's mean was learned.
            return row
        row = {"r2": r2_score(labels, predicted)} | row
        return (row if held.has_threshold else {}) | self._correlations_by_level(predicted)

    def _correlations_by_level(self, predicted: Array) -> dict[str, float]:
        """For a number that varies both within people and between them."""
        if not (self.design.varies_within and self.design.between_shares[0] > 1e-9):
            return {}
        both = np.c_[self.design.labels, predicted]
        means = group_means(both, self.design.people)
        parts = {
            "within": unit_length(both - means),
            "between": unit_length(means - both.mean(axis=0)),
        }
        return {
            f"correlation_{name}_people": np.mean(own[:, 0] @ own[:, 1:])
            for name, own in parts.items()
        }

    def by_subject(self) -> pd.DataFrame:
        """Each person's own score, of each kind. A number that belongs to the person has none."""
        design, parts = self.design, [pd.DataFrame(columns=["kind", "method", "value"])]
        for kind, method in self.kinds[["kind", "method"]].to_numpy():
            decisions = (
                self.held[method].single if kind == self.single else self.held[method].decisions
            )
            if kind == FORCED_CHOICE:
                values = statistics.choices_by_person(design, decisions).to_numpy()
            elif design.n_classes and kind != "auc":
                hits = pd.Series(Scorer(design).merits(decisions.transpose(1, 2, 0)).mean(axis=1))
                values = (
                    hits.groupby([design.people, design.labels[:, 0]])
                    .mean()
                    .groupby(level=0)
                    .mean()
                )
            elif not design.n_classes and design.varies_within:
                each = Scorer(replace(design, strata=design.people))
                values = each.by_stratum(decisions.transpose(1, 2, 0)).mean(axis=1)
                values = values[Groups(design.people).sums(np.abs(each.weights[:, 0])) > 1e-6]
            else:
                continue
            parts.append(
                pd.DataFrame({"kind": kind, "method": method, "value": np.asarray(values)})
            )
        return pd.concat(parts[1:] or parts)

    def within(self, rows: Array) -> dict[str, dict[str, float]]:
        """By method, its scores on some of the maps. There are none unless a stratum's labels differ."""
        design = self.design.take(rows)
        if pd.Series(design.labels[:, 0]).groupby(design.strata).nunique().max() < 2:
            return {method: {} for method in self.held}
        held = {
            method: replace(own, decisions=own.decisions[:, rows], single=own.single[:, rows])
            for method, own in self.held.items()
        }
        part = Scores(self.analysis, held, design)
        ends = part.kinds[part.kinds["headline"]].set_index("method")
        return {
            method: part._values(method)
            | {"ci_low": ends["low"][method], "ci_high": ends["high"][method]}
            for method in held
        }

    def _values(self, method: str) -> dict[str, float]:
        kinds = self.by_kind | {self.own: self.plain}
        return {kind: own[method].value for kind, own in kinds.items() if method in own}

    def comparisons(self) -> pd.DataFrame:
        ordered = sorted(self.held, key=lambda method: method in REFERENCES)
        return pd.DataFrame(
            {"method": a, "against": b, "score": kind, **self._compare(own[a], own[b])}
            for a, b in combinations(ordered, 2)
            if self.analysis.lineup.compares(a, b)
            for kind, own in self.by_kind.items()
            if a in own and b in own and len(own[a].parts) > 2
        )

    def library(self, helped: HeldOut | None) -> pd.DataFrame:
        """What the library gains over `sider-alone`, on each kind of score.

        helped: `sider` with the library, and without any source.
        """
        if helped is None or "sider-alone" not in self.held:
            return pd.DataFrame()
        kinds, rows = Scores(self.analysis, {"sider": helped}).by_kind, []
        for kind, own in kinds.items():
            if "sider" in own and len(own["sider"].parts) > 2:
                alone = self.by_kind[kind]["sider-alone"]
                gain = self._compare(own["sider"], alone)
                rows.append(
                    {
                        "score": kind,
                        "alone": alone.value,
                        "with_library": own["sider"].value,
                        "gain": gain["difference"],
                    }
                    | {name: gain[name] for name in ("ci_low", "ci_high", "p_value")}
                )
        return pd.DataFrame(rows)

    def sources(self, by_source: list[Array], helped: HeldOut | None) -> pd.DataFrame:
        """For `sider`: each source's trust over the folds, and its gain over the target alone.

        by_source: the held-out decisions with each source on its own, if there are several.
        helped: as for `library`. If there is one, the gain is over that.
        """
        held, names = self.held.get("sider"), sorted(self.analysis.selection.sources)
        if not (held and names and "trust" in held.notes[0] and "sider-alone" in self.held):
            return pd.DataFrame()
        trusts = pd.DataFrame([note["trust"] for note in held.notes]).reindex(
            columns=range(len(names) + 1)
        )
        rows = []
        for name, trust, decisions in zip(
            names, trusts.fillna(0).mean()[1:], by_source or [held.decisions]
        ):
            score = statistics.estimate(self.design, decisions)
            gain = self._compare(
                score,
                statistics.estimate(self.design, (helped or self.held["sider-alone"]).decisions),
            )
            rows.append(
                {"source": name, "trust": trust, "score": score.value, "gain": gain["difference"]}
                | {end: gain[end] for end in ("ci_low", "ci_high")}
                | {"p_fwe": min(gain["p_value"] * len(names), 1)}
            )
        return pd.DataFrame(rows)
