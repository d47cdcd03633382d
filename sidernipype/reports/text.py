"""The report's sentences: the answer, what to keep in mind, and a paragraph for a paper."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sidernipype._version import __version__
from sidernipype.methods import METHODS
from sidernipype.reports.tables import Tables

_REFERENCES = tomllib.loads(Path(__file__).with_name("references.toml").read_text("utf-8"))


def joined(names: Any) -> str:
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else last


class Wording:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.analysis = tables, tables.analysis
        self.rows = {row["method"]: row for row in tables.scores.to_dict("records")}
        self.lead = tables.methods[0]
        self.measure = "balanced accuracy" if tables.n_classes else "correlation"

    def show(self, value: float) -> str:
        return f"{100 * value:.1f}%" if self.tables.n_classes else f"{value:.2f}"

    def score(self, method: str) -> float:
        return self.rows[method][self.measure.replace(" ", "_")]

    def answer(self) -> str:
        row, conditions, show = self.rows[self.lead], self.analysis.selection.conditions, self.show
        if len(conditions) == 2:
            task = f"told {conditions[0]} from {conditions[1]}"
        else:
            task = (
                f"told apart {joined(conditions)}"
                if conditions
                else f"predicted {self.analysis.options.label_column}"
            )
        details = f"95% interval {show(row['ci_low'])} to {show(row['ci_high'])}; chance {show(row['chance'])}"
        verdict = ""
        if row["permutations"]:
            details += f"; p = {row['p_value']:.2g}"
            verdict = f", which is {'' if row['p_value'] <= 0.05 else 'not reliably '}above chance"
        sentence = (
            f"In people whose labels it had not seen, {self.lead} {task} with a {self.measure} of "
            f"{show(self.score(self.lead))} ({details}){verdict}."
        )
        if self.score(self.lead) < row["chance"]:
            sentence += (
                " A score below chance is not a reversed effect: without a signal, scores scatter to "
                "both sides of chance, and holding people out pushes them a little lower."
            )
        return sentence

    def notes(self) -> Iterator[str]:
        analysis, row = self.analysis, self.rows[self.lead]
        if row["uses_held_out_maps"]:
            maps = analysis.target_maps
            repeated = maps.duplicated(["dataset", "subject", "session", "run", "_label"]).any()
            forced = (
                ""
                if repeated or not analysis.classes
                else (" With one map per condition in each run, this is a forced-choice accuracy.")
            )
            single = row["single_map_accuracy" if analysis.classes else "single_map_correlation"]
            yield (
                "This score applies to a new person who brings the usual mix of conditions, because "
                f"{self.lead} adapts to their unlabelled maps.{forced} For one map on its own, or an "
                f"unknown mix, expect the single-map score: {self.show(single)}."
            )
        if row["p_value"] <= 0.05 and row["ci_low"] < row["chance"]:
            yield (
                "The interval reaches below chance because it is cautious, most of all with few "
                "subjects. The permutation p-value is the test of whether there is an effect."
            )
        if analysis.between:
            yield (
                "Each person has one label, so the subject covariate, which would erase the signal, is "
                "left out, and svm-centered does not apply."
                + " Folds are stratified." * bool(analysis.classes)
                + " Leaving one subject out is biased low here; prefer 5 folds."
                * (analysis.scheme.n_folds == analysis.n_people)
            )
        elif not analysis.classes:
            yield "The label varies within people, so the correlation is of deviations from each person’s mean."
        yield from cautions(self.tables)

    def dependence(self) -> str:
        if self.analysis.between or "svm" not in self.rows or self.lead == "svm":
            return ""
        before, after = (self.rows[m]["subject_dependence"] for m in ("svm", self.lead))
        return (
            "Domain dependence, as the share of the held-out decisions’ variance that the subject "
            f"explains (a normalised HSIC): {before:.1%} before, with svm, and {after:.1%} after, with {self.lead}."
        )

    def sources(self) -> str:
        verdicts = []
        for row in self.tables.sources.to_dict("records"):
            effect = (
                "helped"
                if row["gain"] > 0.01
                else "cost a little"
                if row["gain"] < -0.01
                else "made no difference"
            )
            if row["trust"] < 0.1:
                effect = "got next to no trust: its labels do not carry over, or are reversed"
            verdicts.append(f"{row['source']} {effect}.")
        return " ".join(verdicts)

    def methods(self, n_voxels: int) -> tuple[str, list[str]]:
        """A paragraph to paste into a paper, and its references."""
        cited: list[str] = []

        def cite(key: str) -> str:
            cited.append(key)
            return _REFERENCES[key]["short"]

        return " ".join(self._sentences(n_voxels, cite)), sorted(
            {_REFERENCES[key]["full"] for key in cited}
        )

    def _sentences(self, n_voxels: int, cite: Any) -> Iterator[str]:
        analysis, selection, options = self.analysis, self.analysis.selection, self.analysis.options
        scheme, row = analysis.scheme, self.rows[self.lead]
        what = joined(selection.conditions or [options.label_column])
        sources = f", with {joined(selection.sources)} as source data" if selection.sources else ""
        yield (
            f"We decoded {what} from {row['n_maps']} maps of {row['n_subjects']} subjects in the "
            f"{selection.target} experiment{sources}, using sidernipype {__version__} on Nipype "
            f"({cite('gorgolewski2011')}). The {n_voxels:,} locations in the mask were standardised "
            f"{'over all maps' if analysis.pools(self.lead) else 'within each experiment'}."
        )
        for name in self.tables.methods:
            recipe = analysis.recipe(name)
            params = "".join(f"; {key} = {value}" for key, value in recipe.params.items())
            tuned = ", tuned on ten 80/20 splits of the training subjects" * bool(
                recipe.search != "none" and recipe.info.grid
            )
            yield f"{name} is {METHODS[name].summary} ({cite(METHODS[name].paper)}{params}){tuned}."
        if "sider" in self.rows and not analysis.published:
            loss = analysis.recipe("sider").params.get("loss", "auto").replace("auto", "square")
            yield (
                f"Beyond the published algorithm, SIDeR used the {loss} loss on a scaled kernel"
                + (
                    ", and weighted each source by how well it predicted training subjects left out in turn."
                    if sources
                    else "."
                )
            )
        if options.covariates:
            yield f"Penalties on domain dependence also covered {joined(options.covariates)}, in training maps only."
        yield (
            f"We held out whole subjects in {scheme.n_folds} folds, drawn "
            f"{f'{scheme.repeats} times' if scheme.repeats > 1 else 'once'} "
            f"(seed {scheme.seed}), and report the {self.measure}."
            + f" A held-out subject’s source maps were {'kept' if analysis.published else 'removed'}."
            * bool(sources)
        )
        if adapted := [name for name, own in self.rows.items() if own["uses_held_out_maps"]]:
            yield f"{joined(adapted)} used held-out subjects’ maps without their labels."
        yield "Intervals rest on the variation between subjects, widened 1.7 times for shared training sets."
        if row["permutations"]:
            null = (
                "exchanged labels between subjects within sites"
                if analysis.between
                else "relabelled each subject’s maps at random"
            )
            yield (
                f"For p-values we {null} {row['permutations']:,} times and repeated every step that saw "
                f"a label; the smallest reachable p was {row['smallest_p']:.2g}. Forward patterns "
                f"({cite('haufe2014')}) were corrected over locations with the maximum statistic."
            )
        if options.atlas:
            yield "The analysis was repeated in each region, and corrected over regions with the maximum statistic."
        if options.searchlight:
            yield (
                f"A searchlight of radius {options.searchlight:g} mm fitted a least-squares SVM to the "
                "target’s maps" + ", centred within subject and run" * (not analysis.between) + "."
            )


def cautions(tables: Tables) -> Iterator[str]:
    """What a user should hear in the terminal too."""
    analysis = tables.analysis
    for row in tables.scores[tables.scores["smallest_p"] > 0.05].head(1).to_dict("records"):
        cause = "permutations" if row["permutations"] < 19 else "subjects"
        yield f"Too few {cause} for p < 0.05: the smallest reachable p is {row['smallest_p']:.2g}."
    ignoring = [
        m for m in analysis.requested if METHODS[m].sources == "ignored" and m.startswith("msl")
    ]
    if ignoring and analysis.selection.sources:
        yield f"MSL takes no sources: {joined(ignoring)} used the target alone."
    if len(tables.regions) and len(
        empty := set(tables.regions["region"][tables.regions["voxels"] == 0])
    ):
        yield f"{len(empty)} of the regions are empty within the mask, and have no score: {joined(sorted(empty)[:10])}."
    if n := int((analysis.maps["_label"] == "").sum()):
        how = (
            "adapting to each person"
            if analysis.options.adapt
            else "one by one, so the single-map score applies"
        )
        yield f"{n} unlabelled maps were predicted, {how}. They are in predictions.tsv."
    if n := int(analysis.selection.maps["_reason"].str.startswith("the map is empty").sum()):
        yield f"{n} empty maps were left out. They are named in maps.tsv."
