"""Where MSL's ensemble wins, and whether its extensions help. All data here is simulated."""

import argparse
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.common import fold_of, in_parallel, show
from sidernipype.evaluation.crossval import cross_validate
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.evaluation.statistics import forced_choice, mean_correlation

#: Trials of each condition, and what is wrong with a third of the subjects.
SCENARIOS = [
    (2, "nothing"),
    (20, "nothing"),
    (20, "noisy"),
    (20, "shuffled labels"),
    (20, "reversed labels"),
]
RECIPES = {
    "svm": Recipe("svm"),
    "svm-centered": Recipe("svm-centered"),
    "sider": Recipe("sider"),
    "svm-vote": Recipe("svm-vote"),
    "msl": Recipe("msl"),
    "msl-ensemble": Recipe("msl-ensemble"),
    "msl-ensemble, C = 0.1": Recipe("msl-ensemble", {"C": 0.1}),
    "msl-ensemble, majority vote": Recipe("msl-ensemble", {"voting": "hard"}),
    "msl-ensemble, elimination": Recipe("msl-ensemble", {"eliminate": True}),
    "msl-ensemble, 5 at random": Recipe("msl-ensemble", {"n_estimators": 5}),
    "msl-ensemble, 5 by diversity": Recipe("msl-ensemble", {"n_diverse": 5}),
}


def study(n_trials, fault, seed):
    """Nine subjects, two conditions and 300 voxels, with noise that is shared between voxels."""
    rng = np.random.default_rng(seed)
    people, _, y = np.indices((9, n_trials, 2)).reshape(3, -1)
    faulty, patterns = people < 3, 0.1 * (rng.normal(size=300) + 0.7 * rng.normal(size=(9, 300)))
    noise = rng.normal(size=(len(y), 300)) + 0.2 * rng.normal(size=(len(y), 5)) @ rng.normal(
        size=(5, 300)
    )
    noise *= np.where(faulty & (fault == "noisy"), 5, 1)[:, None]
    shown = {"shuffled labels": rng.integers(2, size=len(y)), "reversed labels": 1 - y}.get(
        fault, y
    )
    X = (
        patterns[people] * (2 * np.where(faulty, shown, y) - 1)[:, None]
        + noise
        + 0.5 * rng.normal(size=(9, 300))[people]
    )
    fold, row = fold_of(X, y, people=people), {}
    for name, recipe in RECIPES.items():
        held = cross_validate(fold, recipe, Scheme(9, 1))
        sound = fold.take(~faulty)  # scored on the sound subjects, whose labels are the truth
        row[name] = 100 * forced_choice(sound, held.decisions[:, ~faulty]).value
        if name == "msl-ensemble":
            by_fold = pd.DataFrame(
                [pd.Series(n["beta"].mean(axis=0), n["people"]) for n in held.notes]
            )
            weights = {
                "100 × correlation of weights across folds": 100
                * mean_correlation(by_fold.to_numpy()),
                "100 × correlation across members": 100 * mean_correlation(held.notes[0]["beta"]),
                "100 × faulty over sound weight": 100
                * by_fold[[0, 1, 2]].mean().mean()
                / by_fold.drop(columns=[0, 1, 2]).mean().mean(),
            }
    return row | weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=20)
    seeds = range(parser.parse_args().studies)
    columns = {
        f"{n} trials, {fault}": pd.DataFrame(in_parallel(partial(study, n, fault), seeds)).mean()
        for n, fault in SCENARIOS
    }
    show(
        "Accuracy on the sound subjects, leaving one subject out",
        pd.DataFrame(columns).rename_axis("method"),
    )


if __name__ == "__main__":
    main()
