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
from sklearn.model_selection import GroupKFold
from sklearn.svm import SVC

from benchmarks.common import in_parallel, show, standardized, with_prior
from sidernipype import run_study
from sidernipype.analysis.plan import make_plan
from sidernipype.config.presets import DEFAULT
from sidernipype.config.study import load_study
from sidernipype.evaluation import statistics
from sidernipype.evaluation.crossval import cross_scores, cross_validate, mean_score
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.images.masking import mask_maps
from sidernipype.images.store import read_maps
from sidernipype.learning.arrays import group_means
from sidernipype.learning.fold import Fold
from sidernipype.learning.registry import METHODS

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
KINDS = ["single map", "forced choice", "adapted"]
MAIN = ["sider", "sider-alone", "svm-centered", "svm"]


class Problem:
    """One analysis, read and masked by the command's own functions."""

    def __init__(self, data, path, target, source):
        with tempfile.TemporaryDirectory() as work:
            study = load_study(data / path, task=target, source=[source] if source else [])
            (analysis,) = make_plan(study, Path(work)).analyses
            store = read_maps(analysis.maps.files, Path(work, "values"))
            _, matrix = mask_maps(analysis.selection, store, Path(work), None, DEFAULT, 1)
            self.raw = np.load(matrix.path)
            self.grid, self.index = matrix.mask.grid, matrix.mask.index
        self.design = analysis.design

    def fold(self, keep=None, **design):
        """The kept maps, standardised anew within each experiment."""
        design, X = replace(self.design, **design), np.zeros_like(self.raw)
        keep = design.train if keep is None else keep
        known = design.labels[keep, 0], design.people[keep], design.experiments[keep]
        X[keep] = standardized(self.raw[keep], *known)
        return with_prior(Fold.on(design, (X @ X.T).astype(float), X.T).take(keep))

    def image(self, values):
        volumes = np.zeros((self.grid.size, len(values)), np.float32)
        volumes[self.index] = values.T
        return nib.Nifti1Image(volumes.reshape((*self.grid.shape, -1), order="F"), self.grid.affine)


def peers(problem, fold):
    """Functions from training and test rows of the target to decisions."""
    import skada
    from nilearn.decoding import Decoder
    from nilearn.image import index_img

    y = fold.labels[:, 0]
    values, vectors = np.linalg.eigh(fold.gram)
    Z = vectors[:, values > 1] * np.sqrt(values[values > 1])  # the voxels, rotated
    mask = index_img(problem.image(np.ones((1, len(problem.index)))), 0)

    def decoder(train, test):
        model = Decoder(mask=mask, cv=GroupKFold(10))
        model.fit(problem.image(problem.raw[fold.rows[train]]), y[train], groups=fold.people[train])
        return model.decision_function(problem.image(problem.raw[fold.rows[test]]))

    def svc(groups, train, test):
        X = (
            Z
            if groups is None
            else Z - group_means(Z, groups) * (np.bincount(groups)[groups] > 1)[:, None]
        )
        X, C = X / np.sqrt(X[train].var(axis=0).sum()), Z.var(axis=0).sum() if groups is None else 1
        return SVC(kernel="linear", C=C).fit(X[train], y[train]).decision_function(X[test])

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
        return model.decision_function(X[test], sample_domain=np.full(test.sum(), -2))

    return {
        "nilearn Decoder": decoder,
        "SVC": partial(svc, None),
        "SVC, subjects centred *": partial(svc, fold.people),
        "SVC, runs centred *": partial(svc, fold.levels.runs),
        **{f"skada {name} *": partial(adapted, name) for name in SKADA},
    }


def by_kind(fold, decisions, single=None):
    """Each kind of score that these held-out decisions give. `single` judges each map alone."""
    scores = {"forced choice": statistics.forced_choice(fold, decisions).value}
    if single is not decisions:
        scores["adapted"] = mean_score(fold, decisions)
    return scores if single is None else scores | {"single map": mean_score(fold, single)}


def own_scores(fold, name, scheme):
    held = cross_validate(fold, Recipe(name), scheme)
    return by_kind(fold, held.decisions, held.single if held.adapted else held.decisions)


def peer_scores(decide, adapts, fold, scheme):
    decisions = np.zeros((scheme.repeats, *fold.targets.shape[:2]))
    for own, splits in zip(decisions, scheme.draw(fold)):
        for test in (np.isin(fold.people, people) for people in splits):
            own[test] = decide(~test, test).reshape(test.sum(), -1)
    return by_kind(fold, decisions, None if adapts else decisions)


def flat(scores):
    return {(kind, name): value for name, own in scores.items() for kind, value in own.items()}


def everything(data, n_repeats, number):
    """All methods and peers. Peers use the target alone, so an analysis with a source skips them."""
    warnings.simplefilter("ignore")
    problem, scheme = Problem(data, *ANALYSES[number]), Scheme(5, n_repeats)
    fold = problem.fold()
    has_source = not fold.target.all()
    scores = {
        name: own_scores(fold, name, scheme)
        for name, method in METHODS.items()
        if method.sources == "used" or has_source == (method.sources == "required")
    }
    for name, decide in () if has_source else peers(problem, fold).items():
        scores[name.rstrip(" *")] = peer_scores(decide, name.endswith("*"), fold, scheme)
    return flat(scores)


def defaults(data, removed, number):
    """The command's own methods and folds, with a share of the maps removed at random."""
    problem = Problem(data, *ANALYSES[number])
    fold = problem.fold(np.random.default_rng(0).random(len(problem.raw)) >= removed)
    return flat({name: own_scores(fold, name, Scheme()) for name in MAIN})


def small_target(data, number):
    """A few subjects are the target and the rest its source, with true, reversed or random labels."""
    problem, rows = Problem(data, *ANALYSES[number]), []
    people = problem.design.people
    y = problem.design.labels
    k = problem.design.n_classes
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


def with_library(data, number):
    """The command on voxels, with the same people's other tasks as the library."""
    path, target, _ = ANALYSES[number]
    with tempfile.TemporaryDirectory() as out:
        options = {"task": target, "library": data / path, "permutations": 0, "nprocs": 1}
        scores = run_study(data / path, out, **options).scores.set_index("method")
    return scores.loc[MAIN, ["single_map_accuracy", "forced_choice_accuracy"]]


def by_analysis(rows):
    """Analyses by kind of score and method, in percent."""
    table = 100 * pd.DataFrame(rows, pd.Index(NAMES[: len(rows)], name="analysis"))
    table.columns = pd.MultiIndex.from_tuples(table.columns)
    for name, (_, target, source) in zip(NAMES[:15], ANALYSES):
        if source:  # what uses the target alone scores as it does without the source
            table.loc[name] = table.loc[name].fillna(table.loc[target])
    return table


def means(table):
    """Methods by kind of score, over the analyses that have a figure."""
    order = list(dict.fromkeys(table.columns.get_level_values(1)))
    return table.mean().unstack(0).loc[order, KINDS].rename_axis("method")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument(
        "--repeats", type=int, default=1, help="of the 5 folds, where slow peers run too"
    )
    parser.add_argument("--only", choices=["defaults", "peers", "removed", "small", "library"])
    parser.add_argument(
        "--save", type=Path, default=Path("accuracy"), help="a folder for the full tables"
    )
    arguments = parser.parse_args()
    data, numbers = arguments.data.absolute(), range(len(ANALYSES))

    def save(table, name):
        arguments.save.mkdir(parents=True, exist_ok=True)
        long = table.rename_axis(columns=["kind", "method"]).melt(
            ignore_index=False, value_name="score"
        )
        long.dropna().to_csv(path := arguments.save / f"{name}.tsv", sep="\t", float_format="%.1f")
        print(f"\nEach analysis and method is in {path}.")

    if arguments.only in (None, "defaults"):
        table = by_analysis(in_parallel(partial(defaults, data, 0), numbers))
        show("The default run, mean of the 15", means(table[:15]))
        save(table, "default")
    if arguments.only in (None, "removed"):
        table = by_analysis(in_parallel(partial(defaults, data, 0.25), range(15)))
        show("With a quarter of the maps removed", means(table))
    if arguments.only in (None, "peers"):
        table = by_analysis(in_parallel(partial(everything, data, arguments.repeats), range(15)))
        save(table, "peers")
        show("Every method and peer, mean of the 15", means(table.dropna(axis=1)))
        show("The 4 analyses with a source", means(table[[bool(a[2]) for a in ANALYSES[:15]]]))
    if arguments.only in (None, "library"):
        ten = [
            n
            for n, (path, _, source) in enumerate(ANALYSES)
            if path in (PAIN, BATTERY) and not source
        ]
        scores = pd.concat(in_parallel(partial(with_library, data), ten))
        show("A library of voxels", 100 * scores.groupby("method", sort=False).mean())
    if arguments.only in (None, "small"):
        alone = [number for number in numbers if not ANALYSES[number][2]]
        show(
            "A small target",
            100
            * pd.concat(in_parallel(partial(small_target, data), alone)).groupby("subjects").mean(),
        )


if __name__ == "__main__":
    main()
