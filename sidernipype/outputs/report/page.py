"""The report: one page that needs nothing else."""

import mimetypes
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from sidernipype.images.grids import Volume
from sidernipype.learning.arrays import Array
from sidernipype.outputs.figures.brain import Brain, data_uri, top_percent
from sidernipype.outputs.report.text import KINDS, Wording
from sidernipype.outputs.tables import FORCED_CHOICE, Tables
from sidernipype.outputs.weights import Images


class Section:
    """All that the template shows of one analysis."""

    def __init__(self, tables: Tables, images: Images, figures: dict[str, Path]) -> None:
        self.tables, self.images, self.wording = tables, images, (wording := Wording(tables))
        self.selection, self.name = tables.analysis.selection, tables.analysis.selection.name
        self.lead, self.measure, self.show = wording.lead, wording.measure, wording.show
        self.answer, self.notes = wording.answer(), list(wording.notes())
        self.dependence, self.sources = wording.dependence(), wording.sources()
        self.methods, self.references = wording.methods(len(images.index))
        self.tested = any(stat.endswith("p") for _, stat in images.values)
        self.figures = {
            caption: data_uri(path.read_bytes(), str(mimetypes.guess_type(path.name)[0]))
            for caption, path in figures.items()
        }
        weights = {method: tables.subject_weights(method) for method in tables.methods}
        self.subject_weights = {method: found for method, found in weights.items() if found}
        self.brain = Brain(images.grid, images.index) if isinstance(images.grid, Volume) else None

    def position(self, score: float) -> float:
        return round(score if self.tables.n_classes else (score + 1) / 2, 3)

    @property
    def scores(self) -> dict[str, list[dict[str, Any]]]:
        """Each kind of score in words, with a row for each method that has it."""
        tables, blocks = self.tables, dict[str, list[dict[str, Any]]]()
        for kind, estimates in tables.kinds.items():
            for method, estimate in estimates.items():
                row, (low, high) = self.wording.rows[method], tables.intervals[kind, method]
                tested = row["permutations"] and kind == tables.own_kind(method)
                blocks.setdefault(KINDS[kind], []).append(
                    {"method": method, "value": estimate.value, "low": low, "high": high}
                    | {"chance": 0.5 if kind == FORCED_CHOICE else row["chance"]}
                    | {"p": f"{row['p_value']:.2g}" if tested else ""}
                )
        return blocks

    def _columns(self, desc: str, stat: str) -> dict[str, Array]:
        """An image's values by the end of their caption: one, or one for each condition."""
        values = self.images.values.get((desc, stat), np.empty((0, 0)))
        names = [f": {name}" for name in self.selection.conditions] if values.shape[1] > 1 else [""]
        return dict(zip(names, values.T))

    @cached_property
    def pictures(self) -> dict[str, str]:
        """Every method's weights; with more than two conditions, the first method's."""
        methods = self.tables.methods if len(self.selection.conditions) <= 2 else [self.lead]
        return {
            method + name: self.brain.glass(top_percent(values))
            for method in methods
            for name, values in self._columns(method, "weight").items()
            if self.brain
        }

    @property
    def colours(self) -> str:
        if len(conditions := self.selection.conditions) == 2:
            return f"Red favours {conditions[0]} and blue {conditions[1]}."
        return "Red favours the named condition." if conditions else "Red raises the prediction."

    @property
    def no_pictures(self) -> str:
        if self.brain:
            return "These models are not linear, so they have no weight images."
        return "Surface maps carry no geometry: open the weight files in a surface viewer."

    @cached_property
    def viewer(self) -> dict[str, Any] | None:
        layers: dict[str, tuple[Array, float]] = {}
        method = next((m for m in self.tables.methods if (m, "weight") in self.images.values), "")
        for stat in ("weight", "pattern"):
            for name, values in self._columns(method, stat).items():
                significant = (
                    self._columns(method, f"{stat}p").get(name, np.ones(len(values))) <= 0.05
                )
                shown = values[significant] if significant.any() else top_percent(values)
                cut = "p ≤ 0.05" if significant.any() else "top 1%"
                lowest = np.abs(shown[shown != 0]).min(initial=np.abs(values).max())
                layers[f"{method} {stat}{name} ({cut})"] = values, float(lowest)
        for (desc, stat), values in self.images.values.items():
            if stat == "accuracy":
                layers[f"{desc} score"] = (
                    values[:, 0],
                    float(np.quantile(values[values != 0], 0.75)),
                )
        return self.brain.viewer(layers) if self.brain and layers else None

    @property
    def used(self) -> pd.DataFrame:
        maps = self.tables.analysis.maps
        labels = (
            maps.label if self.selection.conditions else maps.label.mask(maps.labelled, "a number")
        )
        keys = {
            "role": np.where(maps.source == "", "target", "source"),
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
        lost, uneven, gaps = (self.images.coverage[key] for key in ("lost", "uneven", "gaps"))
        filling = "the voxel’s mean" if self.tables.analysis.preset.robust_scaling else "zero"
        return (
            f"The mask has {len(self.images.index):,} voxels."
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
        for kind, scores in section.tables.kinds.items():
            for method, score in scores.items():
                text = f"{100 * score.value:.1f}"
                if kind == section.tables.own_kind(method):
                    text += f" ± {100 * section.wording.rows[method]['sd_over_repeats']:.1f}"
                rows.append((KINDS[kind], section.name, method, 100 * score.value, text))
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
        if method in s.tables.methods
    ]
    table = pd.DataFrame(cells).pivot_table(index=0, columns=1, values=2)
    return {method: table} if any(s.selection.sources for s in sections) else {}


def render(sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader("sidernipype.outputs.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"cell": _cell, "heading": lambda name: name.replace("_", " ")}
    answer, several = sections[0].answer, {}
    if len(sections) > 1:
        several = {"overview": _overview(sections), "transfers": _transfers(sections)}
        worst, *_, best = sorted(sections, key=lambda s: s.wording.score(s.lead))
        tested = [
            row["p_value"] for s in sections if (row := s.wording.rows[s.lead])["permutations"]
        ]
        answer = (
            f"In people whose labels were not seen, the {len(sections)} analyses scored from "
            f"{worst.show(worst.wording.score(worst.lead))} ({worst.name}) to "
            f"{best.show(best.wording.score(best.lead))} ({best.name})"
            + f"; {sum(p <= 0.05 for p in tested)} of them are above chance at an uncorrected p ≤ 0.05"
            * bool(tested)
            + "."
        )
    return environment.get_template("page.html").render(sections=sections, answer=answer, **several)
