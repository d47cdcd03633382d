"""From held-out decisions to scores, their intervals, and comparisons between methods."""

from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_error, r2_score

from sidernipype.analysis.analysis import Analysis
from sidernipype.evaluation import statistics
from sidernipype.evaluation.crossval import HeldOut
from sidernipype.evaluation.permutations import p_values, smallest_p
from sidernipype.learning.arrays import Array, decide, group_means
from sidernipype.learning.dependence import explained_share
from sidernipype.learning.method import MSL_PROTOCOL
from sidernipype.learning.registry import METHODS, REFERENCES
from sidernipype.learning.scoring import Scorer, unit_length

FORCED_CHOICE = "forced_choice_accuracy"
_FIRST_COLUMNS = [
    *("analysis", "target", "method", "accuracy", "balanced_accuracy", "single_map_accuracy"),
    *(FORCED_CHOICE, "chance", "ci_low", "ci_high", "p_value", "auc", "sources"),
]


class Scores:
    """A score that uses a person's other maps answers an easier question than one that does not.

    So there are several kinds of score, each named after its column, and only scores of one kind
    are ever compared.
    """

    def __init__(self, analysis: Analysis, held: dict[str, HeldOut]) -> None:
        self.analysis = analysis
        self.held = held
        self.design = design = analysis.design.labelled_target
        self.adapted = "balanced_accuracy" if design.n_classes else "correlation"
        self.single = "single_map_accuracy" if design.n_classes else "single_map_correlation"
        #: The score of each method's own decisions, which its p-value belongs to.
        self.headline = {m: statistics.estimate(design, own.decisions) for m, own in held.items()}
        forced = {m: statistics.forced_choice(design, own.decisions) for m, own in held.items()}
        self.by_kind = {
            self.adapted: {m: score for m, score in self.headline.items() if held[m].adapted},
            self.single: {m: statistics.estimate(design, own.single) for m, own in held.items()},
            FORCED_CHOICE: {m: score for m, score in forced.items() if score},
        }
        self._compare = partial(statistics.compare, trials=statistics.independent_trials(design))

    @cached_property
    def kinds(self) -> pd.DataFrame:
        """A row for each kind of score and method, with the interval."""
        rows = []
        for group in ([self.adapted, self.single], [FORCED_CHOICE]):
            scores = {(kind, m): score for kind in group for m, score in self.by_kind[kind].items()}
            for (kind, method), ends in zip(
                scores, statistics.intervals(self.design, [*scores.values()])
            ):
                is_headline = kind == (self.adapted if self.held[method].adapted else self.single)
                rows.append((kind, method, scores[kind, method].value, *ends, is_headline))
        return pd.DataFrame(rows, columns=["kind", "method", "value", "low", "high", "headline"])

    def table(self, nulls: dict[str, Array]) -> pd.DataFrame:
        """nulls: by method, its scores under the permutations."""
        table = pd.DataFrame(
            [self._row(method, nulls.get(method, np.empty(0))) for method in self.held]
        )
        return table.reindex(columns=list(dict.fromkeys([*_FIRST_COLUMNS, *table])))

    def _row(self, method: str, null: Array) -> dict[str, Any]:
        selection, design, held = self.analysis.selection, self.design, self.held[method]
        value, by_repeat = self.headline[method].value, held.decisions.transpose(1, 2, 0)
        low, high = (
            self.kinds[self.kinds["headline"]].set_index("method").loc[method, ["low", "high"]]
        )
        predicted = decide(by_repeat, design.n_classes)
        labels = np.broadcast_to(design.labels, predicted.shape)
        if design.n_classes:
            row = {"accuracy": np.mean(predicted == labels), "chance": 1 / design.n_classes}
            row["auc"] = statistics.auc(labels[:, 0], held.decisions)
        else:
            row = {"chance": 0.0, "r2": r2_score(labels, predicted)}
            row["mean_absolute_error"] = mean_absolute_error(labels, predicted)
            row |= self._correlations_by_level(predicted)
        read = self.analysis.lineup.recipe(method).restrict(self.analysis.design)
        dependence = np.mean([explained_share(own, design.people) for own in held.decisions])
        return row | {
            **{kind: own[method].value for kind, own in self.by_kind.items() if method in own},
            "analysis": selection.name,
            "target": selection.target,
            "sources": ", ".join(selection.sources),
            "method": method,
            self.adapted: value,
            "ci_low": low,
            "ci_high": high,
            "p_value": float(p_values(value, null)) if len(null) else np.nan,
            "permutations": len(null),
            "smallest_p": smallest_p(read, len(null)) if len(null) else np.nan,
            "sd_over_repeats": Scorer(design)(by_repeat).std(),
            "subject_dependence": np.nan if design.between else round(dependence, 4),
            "uses_held_out_maps": held.adapted,
            "n_subjects": design.n_people,
            "n_maps": len(design),
        }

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

    def comparisons(self) -> pd.DataFrame:
        """Each requested method against the references, and the MSL paper's against each other."""
        ordered = sorted(self.held, key=lambda method: method in REFERENCES)
        return pd.DataFrame(
            {"method": a, "against": b, "score": kind, **self._compare(own[a], own[b])}
            for a, b in combinations(ordered, 2)
            if a in self.analysis.lineup.requested
            and (b in REFERENCES or METHODS[a].protocol == METHODS[b].protocol == MSL_PROTOCOL)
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
