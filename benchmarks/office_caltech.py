"""TCA, JDA, ARTL and MEDA on the 12 Office+Caltech tasks, beside Table 2 of Wang et al. (2018)."""

import argparse
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import fold_of, in_parallel, show
from sidernipype.evaluation.recipe import Recipe
from sidernipype.learning.domains import mmd_columns

DOMAINS = {"C": "Caltech10", "A": "amazon", "W": "webcam", "D": "dslr"}
NEAREST = {"mu": 1.0, "classifier": "nearest"}


def load(path):
    features, labels = sorted(np.load(path).values(), key=np.size, reverse=True)
    features = features / features.sum(axis=1, keepdims=True)
    features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-12)
    return features, np.unique(labels.ravel(), return_inverse=True)[1]


def task(folder, pair):
    (source, y), (target, truth) = (load(folder / f"{DOMAINS[key]}.npz") for key in pair)
    X, is_target = np.r_[source, target], np.repeat([False, True], [len(y), len(truth)])
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    fold = fold_of(unit, y, published=True, target=is_target, experiments=1 - is_target)
    # ARTL's λ = 10, γ = 1 and σ = 0.1 apply to an MMD matrix of unit norm; even classes give its size.
    columns = mmd_columns(fold, np.arange(len(X)) % 10)
    artl = {
        "C": 10.0,
        "mmd_weight": 100 / np.linalg.norm(columns.T @ columns),
        "manifold_weight": 10.0,
    }
    runs = {
        **{
            f"{name.upper()}, {n} components": (Recipe(name, NEAREST | {"n_components": n}), fold)
            for name in ("tca", "jda")
            for n in (30, 100)
        },
        "ARTL": (Recipe("arsvm", artl | {"conditional": True, "loss": "square"}), fold),
        "MEDA": (Recipe("meda", {"kernel": "rbf", "gamma": 1.0}), replace(fold, all_gram=X @ X.T)),
    }
    fits = {name: recipe.fit(own) for name, (recipe, own) in runs.items()}
    return {
        name: 100 * np.mean(fit.decisions[len(y) :, :, 0].argmax(axis=1) == truth)
        for name, fit in fits.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    arguments = parser.parse_args()
    folder, pairs = arguments.data / "office_caltech", list(permutations(DOMAINS, 2))
    ours = pd.DataFrame(in_parallel(partial(task, folder), pairs)).mean()
    published = pd.read_csv(folder / "published_accuracy.tsv", sep="\t", index_col="task").loc[
        "Average"
    ]
    show(
        "Mean of the 12 tasks",
        pd.DataFrame(
            {"ours": ours, "published": published[ours.index.str.split(",").str[0]].to_numpy()}
        ).rename_axis("method"),
    )


if __name__ == "__main__":
    main()
