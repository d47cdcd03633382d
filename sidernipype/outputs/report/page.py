"""The report: one page that needs nothing else."""

import base64
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from sidernipype.images.grids import Features
from sidernipype.images.meshes import hemispheres_of, meshes_for
from sidernipype.outputs.layers import Layers, template
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.report.cautions import cautions
from sidernipype.outputs.report.methods import MethodsText
from sidernipype.outputs.report.text import Wording
from sidernipype.outputs.report.viewer import encoded, niivue, viewer_data
from sidernipype.outputs.words import KINDS

#: The figures that have a place of their own on the page.
_MAIN_FIGURES = (
    *("scores", "confusion", "predictions", "responses", "subjects", "folds"),
    *("pattern", "regions", "regions_map", "searchlight"),
)


class Shown(NamedTuple):
    """A figure on the page."""

    caption: str
    uri: str
    #: Of its files, within the output folder.
    path: str

    @classmethod
    def all_in(cls, folder: Path, captions: dict[str, str], root: Path) -> dict[str, Self]:
        return {
            name: cls(
                caption,
                f"data:image/svg+xml;base64,{base64.b64encode((folder / f'{name}.svg').read_bytes()).decode()}",
                f"{(folder / name).relative_to(root)}.svg and .png",
            )
            for name, caption in captions.items()
        }


class Section:
    """All that the template shows of one analysis."""

    def __init__(self, outcome: Outcome, figures: dict[str, Shown], n_analyses: int) -> None:
        self.outcome, self.analysis, self.table = outcome, outcome.analysis, outcome.table
        self.selection, self.name = self.analysis.selection, self.analysis.selection.name
        self.wording = wording = Wording(outcome)
        self.lead, self.show, self.n_classes = wording.lead, wording.show, wording.n_classes
        self.methods, self.cautions = MethodsText(outcome), list(cautions(outcome))
        self.tested = any(stat.endswith("p") for _, stat, _ in outcome.files)
        self.figures, self.layers = figures, Layers(outcome)
        self.paper_figures = [name for name in figures if name not in _MAIN_FIGURES]
        self.viewer = viewer_data(self.layers, n_analyses)
        self.unit = "feature" if self.analysis.has_features else "voxel"

    @property
    def scores(self) -> dict[str, list[dict[str, Any]]]:
        """Each kind of score in words, with a row for each method that has it."""
        blocks = defaultdict(list)
        for own in self.table("kinds").to_dict("records"):
            row = self.wording.rows[own["method"]]
            own["p"] = f"{row['p_value']:.2g}" if row["permutations"] and own["headline"] else ""
            blocks[KINDS[own["kind"]]].append(own)
        return blocks

    @property
    def strongest_features(self) -> dict[str, pd.DataFrame]:
        """For each contrast of the first method that has weights, those to draw."""
        if (table := self.table("weights")).empty:
            return {}
        own = table[table["method"] == table["method"].iloc[0]]
        most = max(5, 20 // own["contrast"].nunique())
        return {
            f"{rows['method'].iloc[0]}: {name}": rows[:most]
            for name, rows in own.groupby("contrast", sort=False)
        }

    @property
    def no_pictures(self) -> str:
        """Why there is no picture of some of the brain; empty if there is."""
        if not any(stat == "pattern" for _, stat, _ in self.outcome.files):
            return "These models are not linear, so they have no weight images."
        if isinstance(grid := self.layers.mask.grid, Features):
            return "To see features on the brain, give an --atlas whose regions have their names."
        if hemispheres_of(grid) and not meshes_for(grid, self.analysis.options.mesh):
            return "To see the cortex, give its surfaces with --mesh. Only fsaverage’s come with nilearn."
        return (
            ""
            if "pattern" in self.figures
            else "Parcels have no picture. Open the images in Workbench."
        )

    @property
    def used(self) -> pd.DataFrame:
        maps = self.analysis.maps
        labels = (
            maps.label if self.selection.conditions else maps.label.mask(maps.labelled, "a number")
        )
        keys = {
            "role": np.where(
                maps.source == "",
                "target",
                "training" if self.analysis.options.train_on else "source",
            ),
            "label": labels.fillna("unlabelled"),
        }
        groups = maps.frame.assign(**keys).groupby(
            ["role", "dataset", "experiment", "label"], sort=False
        )
        return groups.agg(subjects=("subject", "nunique"), maps=("path", "size")).reset_index()

    @property
    def left_out(self) -> pd.DataFrame:
        maps = self.selection.maps[self.selection.maps.reason != ""]

        def examples(paths: pd.Series) -> str:
            return ", ".join(Path(path).name for path in sorted(set(paths))[:3]) + ", …" * (
                paths.nunique() > 3
            )

        groups = maps.frame.groupby("reason")["path"]
        return groups.agg(maps="size", files=examples).reset_index()

    @property
    def coverage(self) -> str:
        if self.analysis.has_features:
            return f"Each map is a row of {len(self.outcome.mask.index):,} features."
        lost, uneven, gaps = (self.outcome.coverage[key] for key in ("lost", "uneven", "gaps"))
        filling = "the voxel’s mean" if self.analysis.design.preset.robust_scaling else "zero"
        return (
            f"The mask has {len(self.outcome.mask.index):,} voxels."
            + f" {lost:,} more were lost: too few of the target’s maps have data there."
            * bool(lost)
            + f" {uneven:,} were dropped because the labels differ in how many maps cover them."
            * bool(uneven)
            + f" {gaps:,} were kept although some maps have no data there; {filling} stands in."
            * bool(gaps)
        )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return (
            ""
            if np.isnan(value)
            else f"{round(value, 14) + 0:.3g}"
            if abs(value) < 100
            else f"{value:.0f}"
        )
    return str(value)


def _overview(sections: list[Section]) -> dict[str, pd.DataFrame]:
    """The SIDeR paper's Tables 3 and 4, once for each kind of score."""
    rows = []
    for section in sections:
        for own in section.table("kinds").itertuples():
            text = f"{100 * own.value:.1f}"
            if own.headline:
                text += f" ± {100 * section.wording.rows[own.method]['sd_over_repeats']:.1f}"
            rows.append((KINDS[own.kind], section.name, own.method, 100 * own.value, text))
    cells = pd.DataFrame(rows, columns=["kind", "analysis", "method", "value", "text"])
    tables = {}
    for kind, own in cells.groupby("kind", sort=False):
        order = {"index": own["analysis"].unique(), "columns": own["method"].unique()}
        values, text = (
            own.pivot(index="analysis", columns="method", values=name).reindex(**order)
            for name in ("value", "text")
        )
        means = values.mean(skipna=False).map("{:.1f}".format, na_action="ignore")
        table = pd.concat([text, means.to_frame("mean").T]).fillna("")
        tables[kind] = table.rename_axis("analysis").reset_index()
    return tables


def _transfers(sections: list[Section]) -> dict[str, pd.DataFrame]:
    method = sections[0].lead
    cells = [
        (" + ".join(s.selection.sources) or "none", s.selection.target, s.wording.score(method))
        for s in sections
        if method in s.outcome.methods and s.analysis.options.question == "decode"
    ]
    if all(sources == "none" for sources, _, _ in cells):
        return {}
    return {method: pd.DataFrame(cells).pivot_table(index=0, columns=1, values=2)}


def _crossed(sections: list[Section]) -> pd.DataFrame:
    """For each training experiment (rows) and tested one (columns), the score in words."""
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for own in (section for section in sections if section.analysis.options.train_on):
        row, trained_on = own.wording.rows[own.lead], " + ".join(own.selection.sources)
        cells[own.selection.target][trained_on] = (
            f"{own.show(own.wording.score(own.lead))} ({own.show(row['ci_low'])} to {own.show(row['ci_high'])})"
            + f", p = {row['p_value']:.2g}" * bool(row["permutations"])
        )
    table = pd.DataFrame(cells).sort_index().sort_index(axis=1).fillna("")
    return table.reset_index(names="trained on", allow_duplicates=True)


@cache
def _page() -> Template:
    environment = Environment(
        loader=PackageLoader("sidernipype.outputs.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "cell": _cell,
        "heading": lambda name: name.replace("_", " "),
        "place": "{:g}".format,
    }
    return environment.get_template("page.html")


def render(sections: list[Section], shared_figures: dict[str, Shown]) -> str:
    answer, several = sections[0].wording.answer(), {}
    if len(sections) > 1:
        several = {
            "overview": _overview(sections),
            "transfers": _transfers(sections),
            "crossed": _crossed(sections),
        }
        worst, *_, best = sorted(sections, key=lambda s: s.wording.score(s.lead))
        tested = [
            row["p_value"] for s in sections if (row := s.wording.rows[s.lead])["permutations"]
        ]
        answer = (
            f"On maps whose labels were not seen, the {len(sections)} analyses scored from "
            f"{worst.show(worst.wording.score(worst.lead))} ({worst.name}) to "
            f"{best.show(best.wording.score(best.lead))} ({best.name})"
            + f"; {sum(p <= 0.05 for p in tested)} of them are above chance at an uncorrected p ≤ 0.05"
            * bool(tested)
            + "."
        )
    viewing = {"niivue": "", "template": ""}
    if any(section.viewer for section in sections):
        viewing = {"niivue": niivue(), "template": encoded(template())}
    return _page().render(
        sections=sections, answer=answer, shared_figures=shared_figures, **several, **viewing
    )
