"""A paragraph to paste into a paper, and its references."""

from collections.abc import Iterator
from pathlib import Path

from sidernipype._version import __version__
from sidernipype.evaluation.statistics import FORCED_CHOICE
from sidernipype.learning.method import Paper
from sidernipype.learning.registry import METHODS
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.words import MEASURES
from sidernipype.utils.files import write_bytes
from sidernipype.utils.names import in_words

GORGOLEWSKI_2011 = Paper(
    "Gorgolewski K, Burns CD, Madison C, Clark D, Halchenko YO, Waskom ML, Ghosh SS",
    2011,
    "Nipype: a flexible, lightweight and extensible neuroimaging data processing framework in Python",
    "Frontiers in Neuroinformatics",
    "10.3389/fninf.2011.00013",
)


class MethodsText:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.analysis, self.lead = outcome, outcome.analysis, outcome.methods[0]
        self.rows = {row["method"]: row for row in outcome.table("scores").to_dict("records")}
        self._cited = {Paper(*paper) for paper in outcome.answer.papers}
        self.text = " ".join(self._sentences())
        self.papers = sorted(self._cited)

    def write(self, folder: Path) -> None:
        references = "".join(
            f"\n{paper.full} https://doi.org/{paper.doi}\n" for paper in self.papers
        )
        write_bytes(folder / "methods.txt", f"{self.text}\n{references}".encode())
        write_bytes(
            folder / "references.bib", "\n".join(paper.bibtex for paper in self.papers).encode()
        )

    def _cite(self, paper: Paper) -> str:
        self._cited.add(paper)
        return paper.short

    def _sentences(self) -> Iterator[str]:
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
            f"({self._cite(GORGOLEWSKI_2011)})."
        )
        if not options.weights:
            yield from self._fitting()
        elif covariates := list(analysis.covariates):
            yield f"We regressed {in_words(covariates)} out of the decisions."
        yield from self._scoring()

    def _fitting(self) -> Iterator[str]:
        analysis, options, sources = (
            self.analysis,
            self.analysis.options,
            self.analysis.lineup.has_sources,
        )
        unit = "feature" if analysis.has_features else "location"
        yield (
            f"The {len(self.outcome.mask.index):,} {unit}s were standardised "
            f"{'over all maps' if analysis.lineup.pools(self.lead) else 'within each experiment'}."
        )
        if options.mask:
            yield f"They lay within the mask {options.mask.name}."
        if options.reduce:
            yield f"The features were the maps’ region means or loadings in {options.reduce.name}."
        for name in self.outcome.methods:
            recipe = analysis.lineup.recipe(name)
            params = "".join(f"; {key} = {value}" for key, value in recipe.params.items())
            tuned = ", tuned on ten 80/20 splits of the training subjects" * bool(
                recipe.search != "none" and recipe.info.grid
            )
            yield f"{name} is {METHODS[name].summary} ({self._cite(METHODS[name].paper)}{params}){tuned}."
        if "sider" in self.rows and not (
            analysis.design.preset.follows_papers or options.within_subject
        ):
            loss = (
                analysis.lineup.recipe("sider").params.get("loss", "auto").replace("auto", "square")
            )
            is_linear = analysis.lineup.recipe("sider").params.get("kernel", "linear") == "linear"
            discounts = is_linear and analysis.classes and not analysis.design.between
            yield (
                f"Beyond the published algorithm, SIDeR used the {loss} loss on a scaled kernel"
                + " that discounts the shift of whole maps" * bool(discounts)
                + ", and weighted the parts of its output within runs, between runs and between subjects by "
                "how well they predicted training subjects left out in turn"
                + (". Each source was weighted in the same way." if sources else ".")
            )
        if not analysis.classes:
            yield "All methods fitted the number with the square loss."
        if counts := self.outcome.library:
            yield (
                f"SIDeR’s kernel was whitened by how people differ, and weighted by how conditions differ, in a "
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
        yield f"We report the {MEASURES[self.rows[self.lead]['headline']]}."
        if adapted := [name for name, own in self.rows.items() if own["uses_held_out_maps"]]:
            whose = "runs" if options.within_subject else "subjects"
            yield f"{in_words(adapted)} used held-out {whose}’ maps without their labels."
        if FORCED_CHOICE in set(self.outcome.table("kinds")["kind"]) and not options.weights:
            yield (
                "Methods were compared on single maps, and on the forced choice between two maps of "
                "one subject and run."
            )
        yield from self.outcome.answer.methods[1:]
