"""Accuracy on real maps, beside the peers and on the same folds. docs/accuracy.md describes DATA."""

import argparse
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold
from sklearn.svm import SVC

from benchmarks.common import in_parallel, show
from sidernipype.evaluation.crossval import Scheme, cross_scores, cross_validate, mean_score
from sidernipype.evaluation.recipe import Recipe
from sidernipype.images.masking import mask_maps
from sidernipype.images.reading import files_of
from sidernipype.images.store import read_maps
from sidernipype.learning.fold import group_codes, group_means
from sidernipype.methods import METHODS
from sidernipype.plan import make_plan
from sidernipype.study import load_study

PAIN, BATTERY = "pain_rejection/maps.tsv", "task_battery/maps.tsv"
TASKS = [
    "GoNoGo",
    "affective",
    "arithmetic",
    "motorSequence",
    "nBack",
    "nBackPic",
    "stroop",
    "verbGeneration",
]
#: Input, target and source. The first 15 make the mean.
ANALYSES = [
    *(
        (PAIN, t, s)
        for t, s in [
            ("physical", ""),
            ("social", ""),
            ("physical", "social"),
            ("social", "physical"),
        ]
    ),
    ("pain_rejection/four_way.tsv", "four_way", ""),
    *((BATTERY, task, "") for task in TASKS),
    (BATTERY, "nBack", "nBackPic"),
    (BATTERY, "nBackPic", "nBack"),
    ("openneuro/ds102", "flankertask", ""),
    ("conflict.tsv", "flanker", "stroop"),
    ("conflict.tsv", "stroop", "flanker"),
]
NAMES = [f"{target} ← {source}" if source else target for _, target, source in ANALYSES]
SKADA = [
    "CORAL",
    "SubspaceAlignment",
    "TransferComponentAnalysis",
    "OTMapping",
    "EntropicOTMapping",
]
MAIN = ["sider", "sider-alone", "svm-centered", "svm"]


class Problem:
    """One analysis, read and masked by the command's own functions."""

    def __init__(self, data, path, target, source):
        with tempfile.TemporaryDirectory() as work:
            study = load_study(data / path, task=target, source=[source] if source else [])
            (analysis,) = make_plan(study, Path(work)).analyses
            store = read_maps(files_of(analysis.maps), Path(work, "values"))
            _, matrix = mask_maps(analysis.selection, store, Path(work), None, False, 1)
            self.raw = np.fromfile(matrix.path, np.float32).reshape(matrix.n_maps, -1)
        self.skeleton, self.grid, self.index = analysis.skeleton, matrix.grid, matrix.index

    def fold(self, keep=None, **design):
        """The kept maps, standardised anew within each experiment."""
        fold = replace(self.skeleton, design=replace(self.skeleton.design, **design))
        fold, X = fold if keep is None else fold.only(keep), np.zeros_like(self.raw)
        for experiment in np.unique(fold.design.experiments):
            own = self.raw[rows := fold.rows[fold.design.experiments == experiment]]
            X[rows] = (own - own.mean(axis=0)) / np.where(own.std(axis=0) > 0, own.std(axis=0), 1)
        return replace(fold, all_gram=(X @ X.T).astype(float), all_voxels=X.T)

    def image(self, values):
        volumes = np.zeros((self.grid.size, len(values)), np.float32)
        volumes[self.index] = values.T
        return nib.Nifti1Image(volumes.reshape((*self.grid.shape, -1), order="F"), self.grid.affine)


def peers(problem, fold):
    """Functions from training and test rows of the target to predictions."""
    import skada
    from nilearn.decoding import Decoder
    from nilearn.image import index_img

    y, design = fold.labels[:, 0], fold.design
    values, vectors = np.linalg.eigh(fold.gram)
    Z = vectors[:, values > 1] * np.sqrt(values[values > 1])  # the voxels, rotated
    mask = index_img(problem.image(np.ones((1, len(problem.index)))), 0)

    def decoder(train, test):
        model = Decoder(mask=mask, cv=GroupKFold(10))
        model.fit(
            problem.image(problem.raw[fold.rows[train]]), y[train], groups=design.people[train]
        )
        return model.predict(problem.image(problem.raw[fold.rows[test]])).astype(int)

    def svc(groups, train, test):
        X = (
            Z
            if groups is None
            else Z - group_means(Z, groups) * (np.bincount(groups)[groups] > 1)[:, None]
        )
        X, C = X / np.sqrt(X[train].var(axis=0).sum()), Z.var(axis=0).sum() if groups is None else 1
        return SVC(kernel="linear", C=C).fit(X[train], y[train]).predict(X[test])

    def adapted(name, train, test):
        settings = {
            "TransferComponentAnalysis": {"kernel": "linear", "n_components": 30},
            "SubspaceAlignment": {"n_components": int(test.sum()) - 1},  # all that it can take
        }.get(name, {})
        model = getattr(skada, name)(
            base_estimator=SVC(kernel="linear", C=10, max_iter=100_000), **settings
        )
        X = Z / np.sqrt(Z.var(axis=0).sum())
        model.fit(X, np.where(train, y, -1), sample_domain=np.where(train, 1, -2))
        return model.predict(X[test], sample_domain=np.full(test.sum(), -2))

    return {
        "nilearn Decoder": decoder,
        "SVC": partial(svc, None),
        "SVC, subjects centred *": partial(svc, design.people),
        "SVC, runs centred *": partial(svc, group_codes(design.people, design.runs)),
        **{f"skada {name} *": partial(adapted, name) for name in SKADA},
    }


def peer_score(predict, fold, repeats):
    y, scores = fold.labels[:, 0], []
    for splits in repeats:
        predicted = np.zeros_like(y)
        for test in (np.isin(fold.design.people, people) for people in splits):
            predicted[test] = predict(~test, test)
        scores.append(balanced_accuracy_score(y, predicted))
    return np.mean(scores)


def everything(data, n_repeats, removed, number):
    """All methods and peers. Peers use the target alone, so an analysis with a source skips them."""
    warnings.simplefilter("ignore")
    problem = Problem(data, *ANALYSES[number])
    draws = np.random.default_rng(0).random(len(problem.raw))
    fold = problem.fold(draws >= removed)
    repeats, has_source = Scheme(5, n_repeats).draw(fold), not fold.design.target.all()
    scores = {}
    for name in MAIN if removed else METHODS:
        method = METHODS[name]
        if method.sources == "used" or has_source == (method.sources == "required"):
            mark = " *" * method.has("adapts")
            scores[name + mark] = cross_scores(fold, Recipe(name), repeats)[0]
    if ANALYSES[number][0] == "conflict.tsv" or not has_source:
        alone = fold.only(fold.design.target)
        scores |= {
            name: peer_score(predict, alone, repeats)
            for name, predict in peers(problem, alone).items()
        }
        for name in MAIN[1:]:
            scores[name + " *" * METHODS[name].has("adapts")] = cross_scores(
                fold, Recipe(name), repeats
            )[0]
    return scores


def defaults(data, number):
    """The command's own folds: 5 × 10, with the single-map score."""
    fold, scores = Problem(data, *ANALYSES[number]).fold(), {}
    for name in MAIN:
        held = cross_validate(fold, Recipe(name), Scheme())
        scores[name] = mean_score(fold, held.decisions)
        if name == "sider":
            scores["sider, single map"] = mean_score(fold, held.single)
    return scores


def small_target(data, number):
    """A few subjects are the target and the rest its source, with true, reversed or random labels."""
    problem, rows = Problem(data, *ANALYSES[number]), []
    people, y, k = (
        problem.skeleton.design.people,
        problem.skeleton.labels,
        problem.skeleton.n_classes,
    )
    for size, draw in ((size, draw) for size in (6, 10) for draw in range(20)):
        rng = np.random.default_rng(draw)
        target = np.isin(people, rng.choice(np.unique(people), size, replace=False))
        fold = problem.fold(target=target, experiments=1 - target)
        repeats = Scheme(5, 2, draw).draw(fold)
        row = {
            "subjects": size,
            "sider-alone": cross_scores(fold, Recipe("sider-alone"), repeats)[0],
        }
        for kind, theirs in {
            "good": y,
            "reversed": k - 1 - y,
            "random": rng.permutation(y),
        }.items():
            relabelled = replace(fold, labels=np.where(target[:, None], y, theirs))
            row[f"gain, {kind} source"] = (
                cross_scores(relabelled, Recipe("sider"), repeats)[0] - row["sider-alone"]
            )
        rows.append(row)
    return pd.DataFrame(rows)


def with_means(rows):
    table = 100 * pd.DataFrame(rows, pd.Index(NAMES, name="analysis"))
    for name, (_, target, source) in zip(NAMES[:15], ANALYSES):
        if source:  # what uses the target alone scores as it does without the source
            table.loc[name] = table.loc[name].fillna(table.loc[target])
    means = {
        "mean, pain (5)": table[:5],
        "mean, battery (10)": table[5:15],
        "**mean of the 15**": table[:15],
    }
    return pd.concat(
        [table, pd.DataFrame({name: part.mean(skipna=False) for name, part in means.items()}).T]
    ).rename_axis("analysis")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument(
        "--repeats", type=int, default=2, help="of the 5 folds, where slow peers run too"
    )
    parser.add_argument("--only", choices=["defaults", "peers", "removed", "small"])
    arguments = parser.parse_args()
    data, numbers = arguments.data.absolute(), range(len(ANALYSES))
    if arguments.only in (None, "defaults"):
        show("The default folds", with_means(in_parallel(partial(defaults, data), numbers)))
    for part, removed in (("peers", 0), ("removed", 0.25)):
        if arguments.only in (None, part):
            table = with_means(
                in_parallel(partial(everything, data, arguments.repeats, removed), numbers)
            )
            show(f"With {removed:.0%} of the maps removed", table.T.rename_axis("method"))
    if arguments.only in (None, "small"):
        alone = [number for number in numbers if not ANALYSES[number][2]]
        show(
            "A small target",
            100
            * pd.concat(in_parallel(partial(small_target, data), alone)).groupby("subjects").mean(),
        )


if __name__ == "__main__":
    main()
