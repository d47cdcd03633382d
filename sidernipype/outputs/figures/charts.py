"""The charts of an analysis: its scores, its errors, and one for each further question."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sidernipype.analysis.scores import chance_of
from sidernipype.images.grids import Features
from sidernipype.outputs.figures.style import (
    BLUE,
    GREY,
    ORANGE,
    SKY,
    WIDTH,
    Drawn,
    new_figure,
    rows_of,
    wrapped,
)
from sidernipype.outputs.layers import Layers
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.words import KINDS, MEASURES

#: A chart names at most this many rows. A matrix has numbers in its cells up to the second size.
_MOST_ROWS, _MOST_NUMBERED = 20, 8


def chart_figures(outcome: Outcome) -> Iterator[Drawn]:
    for chart in (
        _scores,
        _confusion,
        _predictions,
        _features,
        _responses,
        _subjects,
        _folds,
        _regions,
    ):
        yield from chart(outcome)


def _score_axis(axes: Any, outcome: Outcome, kind: str) -> None:
    n_classes = outcome.analysis.design.n_classes
    axes.axvline(chance_of(kind, n_classes), color=GREY, linestyle="--", linewidth=0.7)
    if n_classes:
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))


def _rows(names: Iterable[object], xlabel: str) -> Any:
    """Axes with a row for each name, from the top."""
    labels, inches = rows_of(names)
    axes = new_figure(0.55 + inches).subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.4, -0.6), xlabel=xlabel)
    return axes


def _scores(outcome: Outcome) -> Iterator[Drawn]:
    kinds, points = (
        dict(list(outcome.table("kinds").groupby("kind", sort=False))),
        outcome.table("points"),
    )
    rows = [rows_of(own["method"]) for own in kinds.values()]
    heights = [1.3 * inches for _, inches in rows]
    figure, rng = new_figure(0.45 + sum(heights) + 0.3 * len(kinds)), np.random.default_rng(0)
    panels = figure.subplots(len(kinds), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (kind, own), (labels, _) in zip(panels, kinds.items(), rows):
        people = points[points["kind"] == kind]
        places = (
            people["method"].map({name: n for n, name in enumerate(own["method"])}).to_numpy(float)
        )
        axes.plot(
            people["value"],
            places + rng.uniform(-0.3, 0.3, len(places)),
            "o",
            color=SKY,
            alpha=0.7,
            mew=0,
            markersize=2.8,
        )
        axes.hlines(range(len(own)), own["low"], own["high"], color="black")
        axes.plot(own["value"], range(len(own)), "o", color="black")
        axes.set_yticks(range(len(own)), labels)
        axes.set_ylim(len(own) - 0.5, -0.5)
        axes.set_title(wrapped(KINDS[kind], 44), loc="left", y=1, pad=3)
        _score_axis(axes, outcome, kind)
    axes.set_xlabel("accuracy" if outcome.analysis.classes else "correlation")
    caption = "Each method’s score with its 95% interval. " + "A blue point is one person. " * bool(
        len(points)
    )
    yield Drawn(
        "scores", caption + "The dashed line is chance. Compare within a panel only.", figure
    )


def matrix_figure(table: pd.DataFrame, xlabel: str, ylabel: str, as_share: bool = True) -> Figure:
    """A matrix of shares, or else of correlations."""
    n_rows, n = table.shape
    # Many names need a larger figure, or their type would be too small.
    rows, inches = rows_of(table.index)
    columns, across = rows_of(table.columns)
    is_level = max(len(line) for name in columns for line in name.split("\n")) * n < 34
    size = (
        max(WIDTH, 1.9 + across * (not is_level)),
        max(0.32 * min(n_rows, 5), inches) + (0.75 if is_level else 1.6),
    )
    axes: Any = Figure(figsize=size, layout="constrained").subplots()
    colours: dict = {"cmap": "Blues", "vmin": 0} if as_share else {"cmap": "RdBu_r", "vmin": -1}
    image = axes.imshow(
        table.to_numpy(float), vmax=1, aspect="auto", interpolation="none", **colours
    )
    axes.set_xticks(range(n), columns, rotation=0 if is_level else 90)
    axes.set_yticks(range(n_rows), rows)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    if n > _MOST_NUMBERED:
        axes.figure.colorbar(image, format=PercentFormatter(1, 0) if as_share else None)
        return axes.figure
    for (row, column), value in np.ndenumerate(table.to_numpy(float)):
        text = "" if np.isnan(value) else f"{value:.0%}" if as_share else f"{value:.2f}"
        axes.text(
            column,
            row,
            text,
            ha="center",
            va="center",
            color="white" if abs(value) > 0.6 else "black",
        )
    return axes.figure


def _confusion(outcome: Outcome) -> Iterator[Drawn]:
    if len(table := outcome.confusion):
        caption = f"How {outcome.methods[0]} classified the maps of each condition."
        yield Drawn("confusion", caption, matrix_figure(table, "predicted", "true"))


def _held_out(outcome: Outcome) -> pd.DataFrame:
    """The first method's predictions for the labelled maps."""
    table = outcome.table("predictions")
    return table[(table["method"] == outcome.methods[0]) & (table["repeat"] != "")]


def _predictions(outcome: Outcome) -> Iterator[Drawn]:
    if outcome.analysis.classes:
        return
    table, n = _held_out(outcome), outcome.analysis.design.labelled_target.n_train
    true, decisions = (
        table[name].to_numpy(float).reshape(-1, n).mean(axis=0)
        for name in ("condition", "decision")
    )
    axes, name = new_figure(2.6).subplots(), wrapped(outcome.analysis.options.label_column, 40)
    axes.plot(true, decisions, ".", color=BLUE, alpha=0.6, mew=0)
    axes.set(xlabel=name, ylabel=wrapped(outcome.methods[0], 40))
    yield Drawn(
        "predictions",
        f"What {outcome.methods[0]} gave for each map, against its true value.",
        axes.figure,
    )


def _features(outcome: Outcome) -> Iterator[Drawn]:
    """The pattern of features that have no place in the brain."""
    layers = Layers(outcome)
    if not isinstance(grid := layers.mask.grid, Features) or not (
        layer := next(layers.of("pattern"), None)
    ):
        return
    strongest = np.argsort(-np.abs(layer.values), kind="stable")[:_MOST_ROWS]
    values, marked = layer.values[strongest], layer.significant is not None
    axes = _rows(
        np.array(grid.names)[layers.mask.index[strongest]],
        wrapped(f"pattern: {layer.contrast}", 36),
    )
    bars = axes.barh(range(len(values)), values, color=np.where(values > 0, ORANGE, BLUE))
    for bar, is_significant in zip(
        bars, layer.significant[strongest] if layer.significant is not None else []
    ):
        bar.set_alpha(1 if is_significant else 0.35)
    caption = (
        "The features that correlate most with the decision."
        + " Solid bars have a corrected p ≤ 0.05." * marked
    )
    yield Drawn("pattern", caption, axes.figure)


def _responses(outcome: Outcome) -> Iterator[Drawn]:
    """For a model from elsewhere: its response to each of two conditions."""
    analysis, conditions = outcome.analysis, outcome.analysis.selection.conditions
    if analysis.options.question not in ("train_on", "weights") or len(conditions) != 2:
        return
    table = (
        _held_out(outcome)
        .pivot_table("decision", ["dataset", "subject"], "condition")[conditions]
        .to_numpy()
    )
    axes = new_figure(2.4).subplots()
    ends = np.c_[table, np.full(len(table), np.nan)]  # One line with gaps draws faster than many.
    axes.plot(
        np.tile([0, 1, 1], len(table)),
        ends.ravel(),
        ".-",
        color=SKY,
        alpha=0.6,
        linewidth=0.5,
        mew=0,
    )
    axes.plot(np.nanmean(table, axis=0), "o-", color="black")
    axes.set_xticks([0, 1], list(map(wrapped, conditions)))
    axes.set(xlim=(-0.4, 1.4), ylabel=wrapped(f"decision of {outcome.methods[0]}", 36))
    yield Drawn(
        "responses",
        "Each person’s mean decision in each condition, and the mean over people.",
        axes.figure,
    )


def _subjects(outcome: Outcome) -> Iterator[Drawn]:
    if not outcome.analysis.options.within_subject:
        return
    lead, kind = outcome.methods[0], outcome.analysis.lineup.headline
    table = outcome.table("subjects").sort_values(lead, ascending=False)
    if len(table) <= 2 * _MOST_ROWS:
        axes = _rows(table["subject"], MEASURES[kind])
    else:
        axes = new_figure(3).subplots()
        axes.set(
            xlabel=MEASURES[kind], ylabel="people, by their score", yticks=[], ylim=(len(table), -1)
        )
    places, is_found = np.arange(len(table)), (table["p_value"].astype(float) <= 0.05).to_numpy()
    if "sider-alone" in table and lead != "sider-alone":
        axes.plot(table["sider-alone"], places, "x", color=ORANGE, label="sider-alone")
    axes.plot(table[lead], places, "o", color=BLUE, mfc="white", label=lead)
    if is_found.any():
        axes.plot(table[lead][is_found], places[is_found], "o", color=BLUE, label="p ≤ 0.05")
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    _score_axis(axes, outcome, kind)
    yield Drawn("subjects", "Each person’s score on their own held-out runs.", axes.figure)


def _folds(outcome: Outcome) -> Iterator[Drawn]:
    lead, kind = outcome.table("scores").iloc[0][["method", "headline"]]
    if kind not in (table := outcome.table("folds")):
        return
    table = table[table["method"] == lead]
    axes = _rows(
        (f"{value} (n = {n})" for value, n in table[["value", "n_subjects"]].to_numpy()),
        MEASURES[kind],
    )
    axes.hlines(range(len(table)), table["ci_low"], table["ci_high"], color=BLUE)
    axes.plot(table[kind], range(len(table)), "o", color=BLUE)
    _score_axis(axes, outcome, kind)
    caption = f"The score of {lead} in each {outcome.analysis.options.fold_column}, with its 95% interval."
    yield Drawn("folds", caption, axes.figure)


def _regions(outcome: Outcome) -> Iterator[Drawn]:
    if (table := outcome.table("regions")).empty:
        return
    kind, lead = outcome.analysis.lineup.headline, table["method"].iloc[0]
    table = (
        table[table["method"] == lead]
        .astype({kind: float, "p_fwe": float})
        .nlargest(_MOST_ROWS, kind)
    )
    axes, places = _rows(table["region"], MEASURES[kind]), np.arange(len(table))
    is_found = (table["p_fwe"] <= 0.05).to_numpy()
    axes.plot(table[f"{kind}_without"].astype(float), places, "x", color=ORANGE, label="without it")
    axes.plot(table[kind], places, "o", color=BLUE, mfc="white", label="in the region")
    if is_found.any():
        axes.plot(table[kind][is_found], places[is_found], "o", color=BLUE, label="p ≤ 0.05")
    axes.figure.legend(
        loc="outside upper center", ncols=3, frameon=False, columnspacing=1, handletextpad=0
    )
    _score_axis(axes, outcome, kind)
    yield Drawn(
        "regions",
        "The best regions, and all voxels without each of them. P-values are corrected.",
        axes.figure,
    )
