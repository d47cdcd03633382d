"""The two papers' figures, as files to put in a paper."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from nilearn.plotting import plot_glass_brain
from scipy.stats import ttest_rel

from sidernipype.evaluation.curves import ENSEMBLE_SIZES, POOL
from sidernipype.images.grids import Volume
from sidernipype.outputs.figures.style import Drawn, new_figure, rows_of, wrapped
from sidernipype.outputs.outcome import Outcome


def paper_figures(outcome: Outcome) -> Iterator[Drawn]:
    """Each figure that the requested methods call for."""
    for parts in (_sider, _weights, _msl) if outcome.analysis.options.figures else ():
        yield from map(Drawn._make, parts(outcome))


def _axes(xlabel: str, ylabel: str, logarithmic: bool = False) -> Any:
    axes = new_figure(2.4).subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel, xscale="log" if logarithmic else "linear")
    if logarithmic:
        axes.xaxis.set_major_formatter("{x:g}")
    return axes


def _sider(outcome: Outcome) -> Iterator[tuple[str, str, Figure]]:
    design = outcome.analysis.design
    measure = "balanced accuracy" if design.n_classes else "correlation"
    if outcome.table("sensitivity").empty:
        return
    for name, curve in outcome.table("sensitivity").groupby("parameter"):
        axes = _axes("hsic_weight (λ̃)" if name == "hsic_weight" else name, measure)
        axes.plot([f"{value:.5g}" for value in curve["value"]], curve["score"], "o-")
        yield f"sensitivity_{name}", f"Sensitivity of sider to {name}", axes.figure
    axes = _axes(
        "labelled target subjects", measure + ", single map" * (not design.preset.transductive)
    )
    for method, curve in outcome.table("learning_curve").groupby("method"):
        axes.plot(curve["subjects"], curve["score"], "o-", label=method)
    axes.legend(frameon=False)
    axes.locator_params("x", integer=True)
    yield "sensitivity_subjects", "Sensitivity to the number of labelled subjects", axes.figure
    if len(costs := outcome.table("convergence")):
        axes = _axes("iteration", "cost")
        axes.plot(range(1, len(costs) + 1), costs.to_numpy(), "o-", label=["primal", "dual"])
        axes.legend(frameon=False)
        axes.locator_params("x", integer=True)
        yield "convergence", "Convergence of the interior-point method on eq. 14", axes.figure


def _weights(outcome: Outcome) -> Iterator[tuple[str, str, Figure]]:
    weights = {
        desc: outcome.values(desc, stat) for desc, stat, _ in outcome.files if stat == "weight"
    }
    if not (weights and isinstance(grid := outcome.mask.grid, Volume)):
        return
    n_rows = -(-len(weights) // 2)
    figure = Figure(figsize=(11, 2.1 * n_rows))
    cells = figure.add_gridspec(n_rows, 2, left=0, right=1, bottom=0, top=1, wspace=0.03, hspace=0)
    for number, (method, values) in enumerate(weights.items()):
        axes = figure.add_subplot(cells[number])
        volume = np.zeros(grid.size, np.float32)
        volume[outcome.mask.index] = values * (np.abs(values) >= np.quantile(np.abs(values), 0.99))
        image = grid.image(volume)
        plot_glass_brain(
            image, axes=axes, title=method, plot_abs=False, colorbar=True, threshold=1e-30
        )
    yield "weights", "The top 1% of weights, method by method", figure


def _msl(outcome: Outcome) -> Iterator[tuple[str, str, Figure]]:
    shown = [m for m in ("svm-vote", "svm-pooled", "msl", "msl-ensemble") if m in outcome.methods]
    subjects = outcome.table("subjects_single").set_index("subject")
    if shown:
        axes, names = _axes("held-out subject", "single-map accuracy"), [*subjects.index, "mean"]
        for number, (_, row) in enumerate(outcome.table("single_subjects").iloc[:, 1:].iterrows()):
            axes.plot(
                [*row, row.mean()], "_", color="grey", label=None if number else "single subjects"
            )
        for method, marker in zip(shown, "sD^o"):
            axes.plot([*subjects[method], subjects[method].mean()], marker, label=method)
        axes.axhline(1 / (outcome.analysis.design.n_classes or 1), color="black", linestyle=":")
        axes.set_xticks(range(len(names)), list(map(wrapped, names)), rotation=90)
        axes.figure.set_size_inches(max(7, 1.5 + rows_of(names)[1]), 3.4)
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        yield "held_out_subjects", "Accuracy on each held-out subject", axes.figure
    if outcome.table("ensembles").empty:
        return
    drawn = outcome.table("ensembles").to_numpy().reshape(len(ENSEMBLE_SIZES), -1, len(subjects))
    axes = _axes("ensemble size", "single-map accuracy", logarithmic=True)
    means = drawn.mean(axis=2)
    axes.errorbar(ENSEMBLE_SIZES, means.mean(axis=1), means.std(axis=1), marker="o")
    yield (
        "ensemble_size",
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
        yield "ensemble_wins", "Ensembles that win a paired t-test at p < 0.05", axes.figure
