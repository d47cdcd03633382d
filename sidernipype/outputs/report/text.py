"""The report's sentences: the question, the answer, and what to keep in mind."""

from collections.abc import Iterator

from sidernipype.evaluation.statistics import FORCED_CHOICE
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.words import KINDS, MEASURES
from sidernipype.utils.names import in_words

_MEANINGS = {
    "balanced_accuracy": "Balanced accuracy is the share of maps that got their true label, with each label "
    "counting equally.",
    "correlation": "The correlation is between the true values and the predicted ones.",
    FORCED_CHOICE: "A forced choice asks which of two maps from one person and run has which label.",
    "auc": "The ROC area is the chance that a map of the first label gets a higher value than one of the second.",
}


class Wording:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.analysis, self.lead = outcome, outcome.analysis, outcome.methods[0]
        self.rows = {row["method"]: row for row in outcome.table("scores").to_dict("records")}
        self.n_classes = self.analysis.design.n_classes
        self.measure = MEASURES[self.rows[self.lead]["headline"]]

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
                f"told apart {self._conditions()}"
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

    def question(self) -> str:
        selection, row = self.analysis.selection, self.rows[self.lead]
        what = f"{self.analysis.options.label_column} be predicted"
        if selection.conditions:
            what = f"{self._conditions()} be told apart"
        helps = [in_words(selection.sources)] if self.analysis.lineup.has_sources else []
        helps += ["a library of other experiments"] * bool(self.outcome.library)
        return (
            f"Can {what} {self.outcome.answer.asked}? It was asked of {row['n_maps']:,} maps of "
            f"{row['n_subjects']:,} {'people' if row['n_subjects'] > 1 else 'person'} in {selection.target}"
            + (f", with help from {in_words(helps)}." if helps else ".")
        )

    def _conditions(self) -> str:
        names = self.analysis.selection.conditions
        return in_words(names) if len(names) <= 8 else f"the {len(names)} conditions"

    def left_out(self) -> str:
        reasons = self.analysis.selection.maps.reason
        counts = [
            f"{n:,} ({reason})" for reason, n in reasons[reasons != ""].value_counts().items()
        ]
        return (
            f"Maps left out: {'; '.join(counts)}."
            if counts
            else "No map of these experiments was left out."
        )

    def like_with_like(self) -> str:
        """The first method against the plain SVM, or else against the next one."""
        rivals = ["svm"] if "svm" in self.rows and self.lead != "svm" else self.outcome.methods[1:2]
        return "".join(map(self.lead_over, rivals))

    def about_score(self) -> Iterator[str]:
        analysis, row = self.analysis, self.rows[self.lead]
        yield _MEANINGS[row["headline"]]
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
