"""Pictures of the brain, drawn by nilearn: the pattern, and the scores of regions and spheres."""

import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from nilearn.plotting import plot_stat_map, plot_surf

from sidernipype.images.meshes import hemispheres_of, meshes_for
from sidernipype.learning.arrays import Array
from sidernipype.outputs.figures.style import TYPE, WIDTH, Drawn, wrapped
from sidernipype.outputs.layers import Layer, Layers, strongest_place
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.words import MEASURES, colours_in_words

#: With more conditions than this, the picture has only the first ones.
_MOST_ROWS = 6
#: The inches of a row of slices, of a row of surfaces, of a title's line, and of the colour bar.
_SLICES, _SURFACES, _LINE, _BAR = 1.2, 0.75, 0.14, 0.45


def brain_figures(outcome: Outcome) -> Iterator[Drawn]:
    layers = Layers(outcome)
    meshes = meshes_for(layers.mask.grid, outcome.analysis.options.mesh)
    if not (layers.voxels or meshes):
        return
    n_contrasts = len(outcome.analysis.contrasts)
    for kind, name in (
        ("pattern", "pattern"),
        ("regions", "regions_map"),
        ("searchlight", "searchlight"),
    ):
        if rows := list(
            islice(layers.of(kind), min(n_contrasts, _MOST_ROWS) if kind == "pattern" else 1)
        ):
            label = (
                "correlation with the decision"
                if kind == "pattern"
                else MEASURES[outcome.analysis.lineup.headline]
            )
            caption = _caption(
                outcome, rows[0]
            ) + f" These are the first {_MOST_ROWS} conditions." * (
                kind == "pattern" and n_contrasts > _MOST_ROWS
            )
            caption += " The slices go through the strongest value." * bool(layers.voxels)
            yield Drawn(name, caption, _picture(layers, meshes, rows, label))


def _caption(outcome: Outcome, layer: Layer) -> str:
    if layer.kind != "pattern":
        return f"The {layer.name}, where it is above chance."
    method = layer.name.split(" pattern")[0]
    return f"The forward pattern of {method}. {colours_in_words(outcome.analysis)}"


def _shown(layer: Layer) -> tuple[Array, str]:
    """The values to draw, and words for which they are."""
    if layer.significant is not None and layer.significant.any():
        return layer.values * layer.significant, "corrected p ≤ 0.05"
    strength = np.abs(layer.values) if layer.chance is None else layer.values
    why = "not tested" if layer.significant is None else "none significant"
    return layer.values * (strength >= np.quantile(strength, 0.95)), f"strongest 5%; {why}"


def _picture(layers: Layers, meshes: dict[str, Any], rows: list[Layer], label: str) -> Figure:
    shown = [_shown(layer) for layer in rows]
    top, chance = max(np.abs(values).max() for values, _ in shown) or 1.0, rows[0].chance
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -top, "vmax": top}
    if chance is not None:
        colours = {"cmap": "viridis", "vmin": chance, "vmax": max(top, chance + 0.01)}
        shown = [(values * (values > chance), which) for values, which in shown]
    titles = [
        wrapped(f"{layer.contrast} ({which})" if layer.contrast else which, 60)
        for layer, (_, which) in zip(rows, shown)
    ]
    each = _SLICES * bool(layers.voxels) + _SURFACES * bool(meshes)
    left = height = _BAR + sum(each + _LINE * (title.count("\n") + 1) for title in titles) + 0.05
    figure = Figure(figsize=(WIDTH, height))

    def next_row(inches: float) -> tuple[float, float, float, float]:
        nonlocal left
        left -= inches
        return 0, left / height, 1, inches / height

    for (values, _), title in zip(shown, titles):
        _, bottom, _, lines = next_row(_LINE * (title.count("\n") + 1))
        figure.text(0.5, bottom + lines, title, ha="center", va="top")
        if meshes:
            _surfaces(layers, meshes, values, colours, figure, next_row(_SURFACES))
        if layers.voxels:
            _slices(layers, values, colours, figure.add_axes(next_row(_SLICES)))
    scale = ScalarMappable(Normalize(colours["vmin"], colours["vmax"]), colours["cmap"])
    bar = figure.add_axes((0.2, 0.34 / height, 0.6, 0.07 / height))
    figure.colorbar(scale, bar, orientation="horizontal", label=label, ticks=MaxNLocator(5))
    return figure


def _slices(layers: Layers, values: Array, colours: dict[str, Any], axes: Any) -> None:
    image = layers.image(values.astype(np.float32))
    with warnings.catch_warnings(action="ignore"):  # It warns of an image with nothing to draw.
        display = plot_stat_map(
            image,
            layers.anatomy(),
            cut_coords=strongest_place(layers.image(np.abs(values))),
            axes=axes,
            threshold=1e-9,
            colorbar=False,
            annotate=False,
            draw_cross=False,
            black_bg=False,
            dim=0,
            resampling_interpolation="nearest",
            **colours,
        )
    display.annotate(size=TYPE)


def _surfaces(
    layers: Layers,
    meshes: dict[str, Any],
    values: Array,
    colours: dict[str, Any],
    figure: Figure,
    row: tuple,
) -> None:
    """Each hemisphere from outside and from inside, with the left one on the left."""
    views = [("left", "lateral"), ("left", "medial"), ("right", "medial"), ("right", "lateral")]
    views, parts = [view for view in views if view[0] in meshes], hemispheres_of(layers.mask.grid)
    for number, (side, view) in enumerate(views):
        axes: Any = figure.add_axes(
            (number / len(views), row[1], 1 / len(views), row[3]), projection="3d"
        )
        own = layers.on(parts[side], values)[: meshes[side].n_vertices]
        with warnings.catch_warnings(action="ignore"):
            plot_surf(
                meshes[side],
                own,
                hemi=side,
                view=view,
                threshold=1e-9,
                colorbar=False,
                axes=axes,
                figure=figure,
                **colours,
            )
        axes.collections[0].set_rasterized(True)
        axes.text2D(0, 0.9, side[0].upper(), transform=axes.transAxes)
