"""The two papers' figures, as files to put in a paper."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import nibabel as nib
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import ttest_rel

from sidernipype.evaluation.curves import ENSEMBLE_SIZES, POOL
from sidernipype.images.grids import Volume
from sidernipype.outputs.figures.brain import top_percent
from sidernipype.outputs.tables import Tables
from sidernipype.outputs.weights import Images

Drawn = Iterator[tuple[str, str, Figure]]


def draw_figures(tables: Tables, images: Images, folder: Path) -> dict[str, Path]:
    """Write each figure that the requested methods call for. Returns them by caption."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {}
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "sidernipype"}):
        for parts in (_sider(tables), _weights(images), _msl(tables)):
            for name, caption, figure in parts:
                paths[caption] = folder / name
                figure.savefig(paths[caption], dpi=130, metadata={"Date": None})
    return paths


def _axes(xlabel: str, ylabel: str, logarithmic: bool = False) -> Any:
    axes = Figure(figsize=(5.5, 3.4), layout="constrained").subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel, xscale="log" if logarithmic else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    if logarithmic:
        axes.xaxis.set_major_formatter("{x:g}")
    return axes


def _sider(tables: Tables) -> Drawn:
    curves, measure = (
        tables.results.curves,
        "balanced accuracy" if tables.n_classes else "correlation",
    )
    for name, label in (("C", "C"), ("hsic_weight", "hsic_weight (λ̃)")):
        if name in curves:
            axes = _axes(label, measure)
            axes.plot([f"{value:.5g}" for value in curves[name]], list(curves[name].values()), "o-")
            yield f"sensitivity_{name}.svg", f"Sensitivity of sider to {name}", axes.figure
    if "people" in curves:
        axes = _axes(
            "labelled target subjects",
            measure + ", single map" * (not tables.analysis.preset.transductive),
        )
        for method, curve in curves["people"].items():
            axes.plot(list(curve), list(curve.values()), "o-", label=method)
        axes.legend(frameon=False)
        axes.locator_params("x", integer=True)
        yield (
            "sensitivity_subjects.svg",
            "Sensitivity to the number of labelled subjects",
            axes.figure,
        )
    if "convergence" in curves:
        axes, costs = _axes("iteration", "cost"), curves["convergence"]
        axes.plot(range(1, len(costs) + 1), costs, "o-", label=["primal", "dual"])
        axes.legend(frameon=False)
        axes.locator_params("x", integer=True)
        yield "convergence.svg", "Convergence of the interior-point method on eq. 14", axes.figure


def _weights(images: Images) -> Drawn:
    from nilearn.plotting import plot_glass_brain

    weights = {
        desc: values[:, 0] for (desc, stat), values in images.values.items() if stat == "weight"
    }
    if not (weights and isinstance(grid := images.grid, Volume)):
        return
    n_rows = -(-len(weights) // 2)
    figure = Figure(figsize=(11, 2.1 * n_rows))
    cells = figure.add_gridspec(n_rows, 2, left=0, right=1, bottom=0, top=1, wspace=0.03, hspace=0)
    for number, (method, values) in enumerate(weights.items()):
        axes = figure.add_subplot(cells[number])
        volume = np.zeros(grid.size, np.float32)
        volume[images.index] = top_percent(values)
        image = nib.Nifti1Image(volume.reshape(grid.shape, order="F"), grid.affine)
        plot_glass_brain(
            image, axes=axes, title=method, plot_abs=False, colorbar=False, threshold=1e-30
        )
    yield "weights.png", "The top 1% of weights, method by method", figure


def _msl(tables: Tables) -> Drawn:
    shown = [m for m in ("svm-vote", "svm-pooled", "msl", "msl-ensemble") if m in tables.methods]
    subjects = tables.subjects(single=True)
    if shown:
        axes, names = _axes("held-out subject", "single-map accuracy"), [*subjects.index, "mean"]
        for number, (_, row) in enumerate(tables.single_subjects.iterrows()):
            axes.plot(
                [*row, row.mean()], "_", color="grey", label=None if number else "single subjects"
            )
        for method, marker in zip(shown, "sD^o"):
            axes.plot([*subjects[method], subjects[method].mean()], marker, label=method)
        axes.axhline(1 / (tables.n_classes or 1), color="black", linestyle=":")
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize="small")
        axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        yield "held_out_subjects.svg", "Accuracy on each held-out subject", axes.figure
    if (drawn := tables.results.curves.get("ensemble")) is None:
        return
    axes, means = (
        _axes("ensemble size", "single-map accuracy", logarithmic=True),
        drawn.mean(axis=2),
    )
    axes.errorbar(ENSEMBLE_SIZES, means.mean(axis=1), means.std(axis=1), marker="o")
    yield (
        "ensemble_size.svg",
        f"Accuracy of 100 ensembles of each size, from a pool of {POOL}",
        axes.figure,
    )
    if rivals := [method for method in shown if method.startswith("svm")]:
        axes = _axes("ensemble size", "share of ensembles", logarithmic=True)
        for rival in rivals:
            test = ttest_rel(drawn, np.broadcast_to(subjects[rival], drawn.shape), axis=2)
            wins = (test.pvalue < 0.05) & (test.statistic > 0)
            axes.plot(ENSEMBLE_SIZES, wins.mean(axis=1), "o-", label=f"better than {rival}")
        axes.set_ylim(-0.05, 1.05)
        axes.legend(frameon=False)
        yield "ensemble_wins.svg", "Ensembles that win a paired t-test at p < 0.05", axes.figure
