"""The report's sentences: the answer, what to keep in mind, and a paragraph for a paper."""

from collections.abc import Iterator
from typing import Any

from sidernipype._version import __version__
from sidernipype.evaluation.statistics import FORCED_CHOICE
from sidernipype.learning.method import Paper
from sidernipype.learning.registry import METHODS
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.report.cautions import cautions
from sidernipype.utils.names import in_words

GORGOLEWSKI_2011 = Paper(
    "Gorgolewski et al., 2011",
    "Gorgolewski K, Burns CD, Madison C, et al. (2011). Nipype: a flexible, lightweight and "
    "extensible neuroimaging data processing framework in Python. Frontiers in Neuroinformatics.",
)
#: Each kind of score in words, by the name of its column.
KINDS = {
    **dict.fromkeys(("balanced_accuracy", "correlation"), "With the person’s other maps"),
    **dict.fromkeys(("single_map_accuracy", "single_map_correlation"), "On one map alone"),
    FORCED_CHOICE: "As a forced choice between two maps of a run",
    "auc": "As the area under the ROC curve",
}
_MEASURES = {
    "balanced_accuracy": "balanced accuracy",
    "correlation": "correlation",
    FORCED_CHOICE: "forced-choice accuracy",
    "auc": "ROC area",
}


class Wording:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.analysis, self.lead = outcome, outcome.analysis, outcome.methods[0]
        self.rows = {row["method"]: row for row in outcome.table("scores").to_dict("records")}
        self.n_classes = self.analysis.design.n_classes
        self.measure = _MEASURES[self.rows[self.lead]["headline"]]

    def show(self, value: float) -> str:
        return f"{100 * value:.1f}%" if self.n_classes else f"{value:.2f}"

    def change(self, value: float, unit: bool = True) -> str:
        return f"{100 * value:+.1f}{' points' * unit}" if self.n_classes else f"{value:+.2f}"

    def score(self, method: str) -> float:
        """The one that the method's interval and p-value belong to."""
        return self.rows[method][self.rows[method]["headline"]]

    def answer(self) -> str:
        row, conditions, show = self.rows[self.lead], self.analysis.selection.conditions, self.show
        if len(conditions) == 2:
            task = f"told {conditions[0]} from {conditions[1]}"
        else:
            task = (
                f"told apart {in_words(conditions)}"
                if conditions
                else f"predicted {self.analysis.options.label_column}"
            )
        details = f"95% interval {show(row['ci_low'])} to {show(row['ci_high'])}; chance {show(row['chance'])}"
        verdict = ""
        if row["permutations"]:
            details += f"; p = {row['p_value']:.2g}"
            verdict = f", which is {'' if row['p_value'] <= 0.05 else 'not reliably '}above chance"
        sentence = (
            f"{self.outcome.answer.setting}, {self.lead} {task} with a {self.measure} of "
            f"{show(self.score(self.lead))} ({details}){verdict}."
        )
        if self.score(self.lead) < row["chance"] and self.analysis.options.question in (
            "decode",
            "within_subject",
        ):
            sentence += (
                " A score below chance is not a reversed effect: without a signal, scores scatter to "
                "both sides of chance, and holding people out pushes them a little lower."
            )
        return sentence

    def notes(self) -> Iterator[str]:
        analysis, row = self.analysis, self.rows[self.lead]
        if row["uses_held_out_maps"] and row["headline"] != FORCED_CHOICE:
            single = row["single_map_accuracy" if self.n_classes else "single_map_correlation"]
            others = (
                "the other maps of its run"
                if analysis.options.within_subject
                else "that person’s other maps"
            )
            yield (
                f"{self.lead} judged each map beside {others}, without their labels. So "
                "this score applies to new maps that come with a mix of labels like the training maps’. For "
                f"one map on its own, expect the single-map score: {self.show(single)}."
            )
        if lead := self.lead_over("svm"):
            yield lead
        if row["p_value"] <= 0.05 and row["ci_low"] < row["chance"]:
            yield (
                "The interval reaches below chance because it is cautious, most of all with few "
                "subjects. The permutation p-value is the test of whether there is an effect."
            )
        yield from self.outcome.answer.notes
        if not (analysis.design.between or analysis.classes):
            yield "The label varies within people, so the correlation is of deviations from each person’s mean."
        if "correlation_within_people" in row:
            yield (
                f"Within people the correlation is {row['correlation_within_people']:.2f}, and between "
                f"their means {row['correlation_between_people']:.2f}."
            )
        yield from cautions(self.outcome)

    def lead_over(self, rival: str) -> str:
        """The first method against another, on each kind of score that both have."""
        leads = []
        for row in self.outcome.table("comparisons").to_dict("records"):
            if (row["method"], row["against"]) == (self.lead, rival):
                low, high = (self.change(row[end], unit=False) for end in ("ci_low", "ci_high"))
                kind, lead = KINDS[row["score"]].lower(), self.change(row["difference"])
                leads.append(f"{kind}, {lead} (95% interval {low} to {high})")
        return f"{self.lead} against {rival}, scored alike: {'; '.join(leads)}." if leads else ""

    def dependence(self) -> str:
        if self.analysis.design.between or "svm" not in set(self.rows) & set(
            self.analysis.lineup.references
        ):
            return ""
        before, after = (self.rows[m]["subject_dependence"] for m in ("svm", self.lead))
        return (
            "Domain dependence, as the share of the held-out decisions’ variance that the subject "
            f"explains (a normalised HSIC): {before:.1%} before, with svm, and {after:.1%} after, with {self.lead}."
        )

    def library(self) -> str:
        counts = self.outcome.library
        gains = [
            f"{KINDS[row['score']].lower()}, {self.change(row['gain'])} (95% interval "
            f"{self.change(row['ci_low'], unit=False)} to {self.change(row['ci_high'], unit=False)})"
            for row in self.outcome.table("library").to_dict("records")
        ]
        return (
            f"The library has {counts['maps']:,} maps of {counts['people']:,} people in "
            f"{counts['experiments']} experiments. Against sider-alone it gained: {'; '.join(gains)}."
            + f" {counts.get('shared')} of its people are in this analysis too, and were left out of it "
            "whenever they were held out." * bool(counts.get("shared"))
        )

    def sources(self) -> str:
        def verdict(gain: float, p: float) -> str:
            if p > 0.05:
                return f"changed the score by {self.change(gain)}, which could be chance"
            return "helped" if gain > 0 else "lowered the score"

        sentences, sources = [], self.outcome.table("sources").to_dict("records")
        compared = (
            self.outcome.table("comparisons").to_dict("records")
            if len(sources) > 1 and not self.outcome.library
            else []
        )
        for row in [
            row for row in compared if (row["method"], row["against"]) == ("sider", "sider-alone")
        ][:1]:
            sentences.append(f"Together, the sources {verdict(row['difference'], row['p_value'])}.")
        for row in sources:
            distrust = (
                ", and its labels got next to no trust: they do not carry over, or are reversed"
            )
            alone = "On its own, " * (len(sources) > 1)
            sentences.append(
                f"{alone}{row['source']} {verdict(row['gain'], row['p_fwe'])}{distrust * (row['trust'] < 0.1)}."
            )
        return " ".join(sentences)

    def methods(self, n_voxels: int) -> tuple[str, list[str]]:
        """A paragraph to paste into a paper, and its references."""
        cited = {Paper(*paper).full for paper in self.outcome.answer.papers}

        def cite(paper: Paper) -> str:
            cited.add(paper.full)
            return paper.short

        return " ".join(self._sentences(n_voxels, cite)), sorted(cited)

    def _sentences(self, n_voxels: int, cite: Any) -> Iterator[str]:
        analysis, selection, options = self.analysis, self.analysis.selection, self.analysis.options
        row = self.rows[self.lead]
        what = in_words(selection.conditions or [options.label_column])
        sources = (
            f", with {in_words(selection.sources)} as source data"
            if analysis.lineup.has_sources
            else ""
        )
        yield (
            f"We decoded {what} from {row['n_maps']} maps of {row['n_subjects']} subjects in the "
            f"{selection.target} experiment{sources}, using sidernipype {__version__} on Nipype "
            f"({cite(GORGOLEWSKI_2011)})."
        )
        if not options.weights:
            yield from self._fitting(n_voxels, cite)
        elif covariates := list(analysis.covariates):
            yield f"We regressed {in_words(covariates)} out of the decisions."
        yield from self._scoring()

    def _fitting(self, n_voxels: int, cite: Any) -> Iterator[str]:
        analysis, options, sources = (
            self.analysis,
            self.analysis.options,
            self.analysis.lineup.has_sources,
        )
        yield (
            f"The {n_voxels:,} {'feature' if analysis.has_features else 'location'}s were standardised "
            f"{'over all maps' if analysis.lineup.pools(self.lead) else 'within each experiment'}."
        )
        if options.reduce:
            yield f"The features were the maps’ region means or loadings in {options.reduce.name}."
        for name in self.outcome.methods:
            recipe = analysis.lineup.recipe(name)
            params = "".join(f"; {key} = {value}" for key, value in recipe.params.items())
            tuned = ", tuned on ten 80/20 splits of the training subjects" * bool(
                recipe.search != "none" and recipe.info.grid
            )
            yield f"{name} is {METHODS[name].summary} ({cite(METHODS[name].paper)}{params}){tuned}."
        if "sider" in self.rows and not (
            analysis.design.preset.follows_papers or options.within_subject
        ):
            loss = (
                analysis.lineup.recipe("sider").params.get("loss", "auto").replace("auto", "square")
            )
            yield (
                f"Beyond the published algorithm, SIDeR used the {loss} loss on a scaled kernel that "
                "discounts the shift of whole maps, and "
                "weighted the parts of its output within runs, between runs and between subjects by "
                "how well they predicted training subjects left out in turn"
                + (". Each source was weighted in the same way." if sources else ".")
            )
        if counts := self.outcome.library:
            yield (
                f"Its kernel was whitened by how people differ, and weighted by how conditions differ, in a "
                f"library of {counts['maps']:,} maps from {counts['experiments']} other experiments"
                + ("." if options.within_subject else ", none of them a held-out subject’s.")
            )
        if (
            covariates := list(analysis.covariates)
        ) and not analysis.design.preset.regresses_covariates:
            yield f"Penalties on domain dependence also covered {in_words(covariates)}, in training maps only."
        elif covariates:
            yield (
                f"We regressed {in_words(covariates)} out of the maps, within and between subjects "
                "apart, with slopes from each fold’s training maps."
            )

    def _scoring(self) -> Iterator[str]:
        analysis, options = self.analysis, self.analysis.options
        if analysis.design.n_families < analysis.design.n_people:
            yield f"Related subjects stayed together throughout, as {analysis.design.n_families} independent groups."
        yield from self.outcome.answer.methods[:1]
        yield f"We report the {self.measure}."
        if adapted := [name for name, own in self.rows.items() if own["uses_held_out_maps"]]:
            whose = "runs" if options.within_subject else "subjects"
            yield f"{in_words(adapted)} used held-out {whose}’ maps without their labels."
        if FORCED_CHOICE in set(self.outcome.table("kinds")["kind"]) and not options.weights:
            yield (
                "Methods were compared on single maps, and on the forced choice between two maps of "
                "one subject and run."
            )
        yield from self.outcome.answer.methods[1:]
