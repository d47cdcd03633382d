"""The report: one page that needs nothing else."""

import mimetypes
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from sidernipype.analysis.scores import chance_of
from sidernipype.images.grids import Volume
from sidernipype.images.painting import Painter
from sidernipype.learning.arrays import Array
from sidernipype.outputs.figures.brain import Brain, data_uri, top_percent
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.report.text import KINDS, Wording


class Section:
    """All that the template shows of one analysis."""

    def __init__(self, outcome: Outcome, figures: dict[str, Path]) -> None:
        self.outcome, self.analysis, self.table = outcome, outcome.analysis, outcome.table
        self.selection, self.name = self.analysis.selection, self.analysis.selection.name
        self.wording = wording = Wording(outcome)
        self.lead, self.measure, self.show = wording.lead, wording.measure, wording.show
        self.n_classes, mask = wording.n_classes, outcome.mask
        self.methods, self.references = wording.methods(len(mask.index))
        self.tested = any(stat.endswith("p") for _, stat, _ in outcome.files)
        self.figures = {
            caption: data_uri(path.read_bytes(), str(mimetypes.guess_type(path.name)[0]))
            for caption, path in figures.items()
        }
        self.painter = Painter.read(outcome.folder)
        shown = self.painter.mask if self.painter else mask
        self.brain = (
            Brain(shown.grid, shown.index)
            if isinstance(shown.grid, Volume) and outcome.files
            else None
        )
        self.unit = "feature" if self.analysis.has_features else "voxel"
        self.top = 10 if self.painter else 1

    def position(self, score: float) -> float:
        return round(score if self.n_classes else (score + 1) / 2, 3)

    @property
    def scores(self) -> dict[str, list[dict[str, Any]]]:
        """Each kind of score in words, with a row for each method that has it."""
        blocks = defaultdict(list)
        for own in self.table("kinds").to_dict("records"):
            row = self.wording.rows[own["method"]]
            own["chance"] = chance_of(own["kind"], self.n_classes)
            own["p"] = f"{row['p_value']:.2g}" if row["permutations"] and own["headline"] else ""
            blocks[KINDS[own["kind"]]].append(own)
        return blocks

    @property
    def confusion(self) -> pd.DataFrame:
        """The first method's, with a row for each true condition."""
        table = self.table("confusion")
        own = table[table.iloc[:, 0] == self.lead] if len(table) else table
        return own.iloc[:, 2:].set_axis(self.selection.conditions[: len(own)])

    def _columns(self, desc: str, stat: str) -> dict[str, Array]:
        """An image's values by the end of their caption: one, or one for each condition."""
        values = self.outcome.values(desc, stat)
        values = [own[self.painter.features] for own in values] if self.painter else values
        return dict(
            zip([f": {name}" for name in self.selection.conditions] if values[1:] else [""], values)
        )

    @cached_property
    def pictures(self) -> dict[str, str]:
        """Every method's weights; with more than two conditions, the first method's."""
        methods = self.outcome.methods if len(self.selection.conditions) <= 2 else [self.lead]
        return {
            method + name: self.brain.glass(top_percent(values, self.top))
            for method in methods
            if self.brain
            for name, values in self._columns(method, "weight").items()
        }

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
    def colours(self) -> str:
        if len(conditions := self.selection.conditions) == 2:
            return f"Red favours {conditions[0]} and blue {conditions[1]}."
        return "Red favours the named condition." if conditions else "Red raises the prediction."

    @property
    def no_pictures(self) -> str:
        if self.strongest_features:
            return "To see features on the brain, give an --atlas of volumes whose regions have their names."
        if self.brain or self.analysis.has_features:
            return "These models are not linear, so they have no weight images."
        return "Surface maps carry no geometry: open the weight files in a surface viewer."

    @cached_property
    def viewer(self) -> dict[str, Any] | None:
        layers: dict[str, tuple[Array, float]] = {}
        stats = [(desc, stat) for desc, stat, _ in self.outcome.files if self.brain]
        method = next((name for name in self.outcome.methods if (name, "weight") in stats), "")
        for stat in ("weight", "pattern"):
            p_values = self._columns(method, f"{stat}p")
            for name, values in self._columns(method, stat).items():
                significant = p_values.get(name, np.ones(len(values))) <= 0.05
                shown = values[significant] if significant.any() else top_percent(values, self.top)
                cut = "p ≤ 0.05" if significant.any() else f"top {self.top}%"
                lowest = np.abs(shown[shown != 0]).min(initial=np.abs(values).max())
                layers[f"{method} {stat}{name} ({cut})"] = values, float(lowest)
        for desc in (desc for desc, stat in stats if stat == "accuracy"):
            (values,) = self.outcome.values(desc, "accuracy")
            layers[f"{desc} score"] = values, float(np.quantile(values[values != 0], 0.75))
        return self.brain.viewer(layers) if self.brain and layers else None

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
        return "" if np.isnan(value) else f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"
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


def render(sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader("sidernipype.outputs.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"cell": _cell, "heading": lambda name: name.replace("_", " ")}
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
    return environment.get_template("page.html").render(sections=sections, answer=answer, **several)
