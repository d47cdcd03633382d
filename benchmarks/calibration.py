"""Do p-values and intervals keep their promises? All data here is simulated."""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.common import fold_of, in_parallel, show
from sidernipype.evaluation import statistics
from sidernipype.evaluation.crossval import Scheme, cross_scores, cross_validate
from sidernipype.evaluation.patterns import forward_pattern
from sidernipype.evaluation.permutations import null_scores, p_values, relabellings
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.searchlight import searchlight
from sidernipype.learning.fold import decide, one_hot

DESIGNS = (
    "balanced",
    "maps missing",
    "three to one",
    "individual effects",
    "one label, with sites",
    "with a source",
)
N_VOXELS = 120


def draw(design, rng, n_people=12, effect=0.0):
    """Maps, labels and what else is known of them."""
    people, runs, y = np.indices((n_people, 2, 2)).reshape(3, -1)
    known = {}
    if design == "three to one":
        y, runs = y * runs, 0 * runs
    if (
        design == "one label, with sites"
    ):  # sites differ in their maps and in their share of patients
        people, runs = np.arange(30), np.zeros(30, int)
        sites = people // 10
        y = (people % 10 < 3 + 2 * sites) * 1
        known = {"sites": sites, "covariates": one_hot(sites)}
    if design == "with a source":
        known = {"experiments": runs, "target": runs == 0}
    X = rng.normal(size=(len(y), N_VOXELS)) + rng.normal(size=(len(y), N_VOXELS))[people]
    X[:, :10] += effect * y[:, None]
    if design == "individual effects":
        X += rng.normal(size=X.shape)[people] * (2 * y[:, None] - 1)
    if "sites" in known:
        X += rng.normal(size=X.shape)[known["sites"]]
    if "target" in known:
        X[:, :10] += 2 * (y * runs)[:, None]
    keep = rng.random(len(y)) > 0.25 * (design == "maps missing")
    return (
        X[keep],
        y[keep],
        {k: v[keep] for k, v in {"people": people, "runs": runs, **known}.items()},
    )


def estimate(fold, method, scheme):
    rows, held = fold.target_train, cross_validate(fold, Recipe(method), scheme)
    predicted = decide(held.decisions.transpose(1, 2, 0), 2)
    return statistics.estimate(fold.labels[rows, 0], predicted, fold.design.people[rows], 2)


def null_study(design, seed, n_permutations, repeats):
    """A study without a shared effect: its p-values, and whether its interval covers chance."""
    X, y, known = draw(design, np.random.default_rng(seed))
    fold, recipe, scheme = fold_of(X, y, **known), Recipe("sider"), Scheme(5, repeats, seed)
    rows, observed = fold.target_train, estimate(fold, "sider", scheme)
    low, high = statistics.interval(observed, len(rows), 2)
    regions = [fold_of(part, y, **known) for part in np.split(X, 2, axis=1)]
    best_region = max(cross_scores(region, recipe, scheme.draw(fold))[0] for region in regions)
    whole, *local = (null_scores(f, recipe, scheme, 0, n_permutations) for f in (fold, *regions))
    shuffled = replace(fold, labels=np.c_[y, relabellings(fold, n_permutations, seed)])
    _, voxels = forward_pattern(
        [X[rows]], recipe.decisions(shuffled)[rows], y[rows], fold.design.people[rows]
    )
    spheres = np.arange(N_VOXELS).reshape(-1, 6)
    scores, null = searchlight(
        X[rows], [spheres], shuffled.only(fold.design.target), scheme.draw(fold, stratify=False)
    )
    return {
        "accuracy": p_values(observed.value, whole),
        "voxel": voxels.min(),
        "region": p_values(best_region, np.max(local, axis=0)),
        "sphere": p_values(scores.max(), null),
        "covered": low <= 0.5 <= high,
    }


def signal_study(n_people, effect, seed):
    """A study's score and its gain over svm, with their intervals."""
    X, y, known = draw("balanced", np.random.default_rng(seed), n_people, effect)
    ours, plain = (
        estimate(fold_of(X, y, **known), m, Scheme(5, 10, seed)) for m in ("sider", "svm")
    )
    gain = statistics.compare(ours, plain)
    return (
        ours.value,
        *statistics.interval(ours, len(y), 2),
        gain["difference"],
        gain["ci_low"],
        gain["ci_high"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--only", choices=["null", "signal"])
    arguments = parser.parse_args()
    seeds, rows = range(arguments.studies), {}
    if arguments.only != "signal":
        for design in DESIGNS:
            # Redrawn folds are slow, so that design gets fewer permutations; the test stays exact.
            n, repeats = (39, 1) if "sites" in design else (199, 3)
            studies = pd.DataFrame(
                in_parallel(partial(null_study, design, n_permutations=n, repeats=repeats), seeds)
            )
            rows[design] = {
                **(studies.iloc[:, :4] <= 0.05).mean(),
                "interval covers": studies["covered"].mean(),
            }
        show(
            "No effect: % of studies with p ≤ 0.05",
            100 * pd.DataFrame(rows).T.rename_axis("design"),
        )
    if arguments.only != "null":
        rows = {}
        for n_people, effect in ((n, e) for n in (8, 12, 24) for e in (0, 0.5, 1.0, 1.6)):
            value, low, high, gain, gain_low, gain_high = np.array(
                in_parallel(partial(signal_study, n_people, effect), seeds)
            ).T
            rows[f"{n_people}, {effect}"] = {
                "true accuracy": value.mean(),
                "interval covers": np.mean((low <= value.mean()) & (value.mean() <= high + 1e-9)),
                "its width": np.mean(high - low),
                "paired interval covers": np.mean(
                    (gain_low <= gain.mean()) & (gain.mean() <= gain_high)
                ),
            }
        show("With an effect, in %", 100 * pd.DataFrame(rows).T.rename_axis("people, effect"))


if __name__ == "__main__":
    main()
