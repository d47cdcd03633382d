"""The other questions: their calibration (simulated), their scores on real maps, and their speed."""

import argparse
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.image import resample_to_img
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, cross_val_predict
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.common import fold_of, in_parallel, show, standardized
from benchmarks.designs import INSIDE, crossed, noise
from benchmarks.speed import seconds
from sidernipype import run_study
from sidernipype.datasets.maps import MapFile
from sidernipype.evaluation import statistics
from sidernipype.evaluation.crossval import cross_validate
from sidernipype.evaluation.fixed import fixed_null
from sidernipype.evaluation.permutations import null_scores, p_values
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.evaluation.statistics import FORCED_CHOICE
from sidernipype.evaluation.transfer import (
    Transfer,
    agreement_p,
    cross_decode,
    ridge_decode,
    ridge_outputs,
)
from sidernipype.evaluation.within import Within
from sidernipype.images.model import Model
from sidernipype.learning.arrays import codes_of, one_hot
from sidernipype.learning.fold import Fold

SIDER, N = Recipe("sider"), 99


def scaled(X, y, people, **known):
    experiments = known.get("experiments", 0 * people)
    return fold_of(standardized(X, y, people, experiments).astype(float), y, people=people, **known)


def with_interval(fold, decisions, p, kind="balanced_accuracy", fitted=True):
    estimate = {FORCED_CHOICE: statistics.forced_choice, "auc": statistics.ranking}.get(
        kind, statistics.estimate
    )
    score = estimate(fold, decisions)
    ((low, high),) = statistics.intervals(fold, [score], fitted)
    return {"value": score.value, "low": low, "high": high, "p": p(score.value)}


def transfer(
    rng, effect, own=(0, 0), same_people=True, individual=0.0, patients=False, closed=False
):
    """own: the strength of an effect that only the tested, or only the training experiment has."""
    side, person, y = crossed(2, 32, 1) if patients else crossed(2, 16, 2)
    y, people = person % 2 if patients else y, person if same_people else person + 32 * side
    patterns = (
        effect * INSIDE
        + np.array([own[0] * np.roll(INSIDE, 24), own[1] * np.roll(INSIDE, 48)])[side]
    )
    X = noise(rng, len(y)) + noise(rng, 64)[people] + 3 * noise(rng, 2)[side]
    X += y[:, None] * (patterns + individual * noise(rng, 64)[people])
    fold = scaled(X, y, people, experiments=side, target=side == 0)
    scheme = Transfer() if same_people else Transfer(1, 1, 0, [np.arange(32)])
    kind = "balanced_accuracy" if patients else FORCED_CHOICE
    held, tested = (
        (ridge_decode(fold, ridge_outputs(fold)), "agreement")
        if closed
        else (cross_decode(fold, SIDER, scheme), kind)
    )
    observed = statistics.SCORES[tested](
        fold.labelled_target, held.decisions.transpose(1, 2, 0)
    ).mean()
    null = fixed_null(fold, tested, held.decisions, N, rng.integers(1 << 30))
    p = max(p_values(observed, null), agreement_p(fold))
    return with_interval(fold, held.decisions, lambda _: p, kind)


def within_study(
    rng, effect, n_people=12, n_runs=6, n_trials=4, blocks=0.0, whole_runs=False, k=2, common=0.5
):
    """Trials share the noise of their run, and with `blocks` that of their condition's block in it."""
    people, runs, y, _ = crossed(n_people, n_runs, 1 if whole_runs else k or 4, n_trials)
    y = runs % 2 if whole_runs else y
    X = (
        noise(rng, len(y))
        + noise(rng, n_people)[people]
        + noise(rng, len(y))[people * n_runs + runs]
    )
    X += blocks * noise(rng, len(y))[(people * n_runs + runs) * (k or 4) + y]
    own = common**0.5 + (1 - common) ** 0.5 * noise(rng, n_people)[people]
    X += effect * y[:, None] * INSIDE * own
    return scaled(X, y if k else 1.0 * y, people, runs=runs, strata=people)


def within(rng, effect, **design):
    fold, seed = within_study(rng, effect, **design), rng.integers(1 << 30)
    decoded = Within(fold, SIDER, fold.runs, fold.runs)
    if fold.n_people < 4:
        fold = replace(fold, families=fold.levels.runs)
    null = decoded.null(N, seed).mean(axis=0)
    each = np.array(list(map(p_values, decoded.scores(), decoded.null(N, seed, one_by_one=True))))
    found = with_interval(fold, decoded.held_out().decisions, partial(p_values, null=null))
    return found | {"people": np.mean(each <= 0.05)}


def new_site(rng, effect, number=False):
    """Four sites with offsets, and with from a quarter to three quarters patients."""
    sites, place = crossed(4, 12)
    y = rng.normal(size=48) + sites if number else 1 * (place < 3 + 2 * sites)
    X = noise(rng, 48) + noise(rng, 4)[sites] + effect * np.outer(y, INSIDE)
    fold = scaled(X, y, np.arange(48), sites=sites, strata=sites, covariates=np.eye(4)[sites])
    scheme = Scheme(4, 1, rng.integers(1 << 30), list(np.arange(48).reshape(4, 12)))
    null = null_scores(fold, SIDER, scheme, 0, N)
    return with_interval(
        fold, cross_validate(fold, SIDER, scheme).decisions, partial(p_values, null=null)
    )


def weights(rng, effect, patients=False):
    people, _, y = crossed(32, 1, 1) if patients else crossed(16, 2, 2)
    y, kind = (1 * (people < 10), "auc") if patients else (y, FORCED_CHOICE)
    X = noise(rng, len(y)) + noise(rng, 32)[people] + effect * np.outer(y, INSIDE)
    fold, decisions = fold_of(X, y, people=people), (X @ INSIDE)[None, :, None]
    null = fixed_null(fold, kind, decisions, N, rng.integers(1 << 30))
    return with_interval(fold, decisions, partial(p_values, null=null), kind, fitted=False)


def regions_within(rng, effect):
    fold = within_study(rng, effect, n_runs=3, blocks=0.5)
    parts = [Fold.on(fold, X.T @ X) for X in np.split(fold.all_voxels, 4)]
    decoded, seed = (
        [Within(part, SIDER, fold.runs, fold.runs) for part in parts],
        rng.integers(1 << 30),
    )
    null = np.max([own.null(N, seed).mean(axis=0) for own in decoded], axis=0)
    return {"p": p_values([own.scores().mean() for own in decoded], null).min()}


#: Each question and design, with the size of its planted effect.
DESIGNS = {
    "--train-on, the same people": (transfer, 0.7),
    "--train-on, the same, in closed form": (partial(transfer, closed=True), 0.7),
    "--train-on, other people": (partial(transfer, same_people=False), 0.7),
    "--train-on, only the target has an effect": (partial(transfer, own=(3, 0)), 0.7),
    "--train-on, only the target, in closed form": (
        partial(transfer, own=(3, 0), closed=True),
        0.7,
    ),
    "--train-on, each has an effect of its own": (partial(transfer, own=(1.5, 1.5)), 0.7),
    "--train-on, individual effects in both": (partial(transfer, individual=1.5), 1.0),
    "--train-on, patients": (partial(transfer, same_people=False, patients=True), 1.0),
    "--within-subject, noise shared in a run": (within, 0.3),
    "--within-subject, and in a block": (partial(within, blocks=1.0), 0.6),
    "--within-subject, one condition a run": (partial(within, n_runs=8, whole_runs=True), 0.8),
    "--within-subject, two runs of two maps": (
        partial(within, n_people=16, n_runs=2, n_trials=1),
        0.7,
    ),
    "--within-subject, three conditions in blocks": (
        partial(within, k=3, n_runs=3, blocks=1.0),
        0.4,
    ),
    "--within-subject, a number": (partial(within, k=0, n_trials=2, blocks=0.5), 0.2),
    "--within-subject, one person in blocks": (
        partial(within, n_people=1, n_runs=10, blocks=1.0),
        1.0,
    ),
    "--within-subject, four regions": (regions_within, 0.4),
    "--folds site, patients": (new_site, 0.8),
    "--folds site, a number": (partial(new_site, number=True), 0.4),
    "--weights, pairs": (weights, 0.15),
    "--weights, patients": (partial(weights, patients=True), 0.3),
}


def one_study(name, planted, seed):
    function, effect = DESIGNS[name]
    return function(np.random.default_rng([seed, planted]), effect * planted)


def calibration(arguments):
    rows = {}
    for name in (name for name in DESIGNS if arguments.design in name):
        none, some = (
            pd.DataFrame(in_parallel(partial(one_study, name, planted), range(n)))
            for planted, n in ((0, arguments.studies), (1, arguments.studies // 2))
        )
        rows[name] = {
            "false positives": (none["p"] <= 0.05).mean(),
            "power": (some["p"] <= 0.05).mean(),
        }
        if "value" in some:
            mean = some["value"].mean()
            rows[name] |= {
                "true score": mean,
                "covers": ((some["low"] <= mean) & (mean <= some["high"])).mean(),
            }
        if "people" in none:
            rows[name]["false people"] = none["people"].mean()
    show("Calibration, simulated, %", 100 * pd.DataFrame(rows).T.rename_axis("design"))


def borrowing_cost(seed, **design):
    fold = within_study(np.random.default_rng(seed), common=0, **design)
    return [
        Within(fold, Recipe(m), fold.runs, fold.runs).scores().mean()
        for m in ("sider", "sider-alone")
    ]


def accuracy(arguments):
    kinds, data = ["single_map_accuracy", FORCED_CHOICE], arguments.data
    with tempfile.TemporaryDirectory() as out:
        run = partial(run_study, output_dir=out, within_subject=True, permutations=0)
        trials = run(
            data / "pain_regions/trials.tsv", features="f_*", conditions=["high", "low"]
        ).scores
        battery = run(data / "task_battery/maps.tsv").scores
    both = {
        name: own.groupby("method")[kinds].mean()
        for name, own in (("trials", trials), ("battery", battery))
    }
    both["mean"] = sum(both.values()) / 2
    show("Within people, %", 100 * pd.concat(both, names=["data"]))
    designs = {
        "24 people, two runs of two maps": {
            "effect": 1.6,
            "n_people": 24,
            "n_runs": 2,
            "n_trials": 1,
        },
        "8 people, the same": {"effect": 1.6, "n_people": 8, "n_runs": 2, "n_trials": 1},
        "12 people, six runs of eight": {"effect": 0.6},
        "4 people, three runs of eight": {"effect": 0.7, "n_people": 4, "n_runs": 3},
    }
    costs = {
        name: np.mean(in_parallel(partial(borrowing_cost, **design), range(200)), axis=0)
        for name, design in designs.items()
    }
    table = pd.DataFrame(costs, ["sider", "sider-alone"]).T.rename_axis("design")
    show("With no shared pattern, simulated, %", 100 * table)


def speed(arguments):
    """From maps in memory, or for weights from their files. Loops are timed on 3 permutations."""
    data, rows, rng = arguments.data, {}, np.random.default_rng(0)
    table = pd.read_csv(data / "pain_rejection/maps.tsv", sep="\t").sort_values(
        ["experiment", "subject"]
    )
    files = [str(data / "pain_rejection" / path) for path in table["path"]]
    X = np.nan_to_num([nib.load(file).get_fdata().ravel() for file in files])
    y, people, sides = (codes_of(table[name]) for name in ("condition", "subject", "experiment"))
    X = standardized(X[:, X.all(axis=0)], y, people, sides)
    gram, own = seconds(lambda: X @ X.T), sides == 0
    fold = fold_of(X.astype(float), y, people=people, experiments=sides, target=own)
    K, svc = fold.gram / X.shape[1], SVC(kernel="precomputed", C=10)

    def ours_across():
        held = cross_decode(fold, Recipe("svm"), Transfer())
        return fixed_null(fold, FORCED_CHOICE, held.decisions, 1000, 0), agreement_p(fold)

    def theirs_across():
        for train, test in GroupKFold(5).split(people[own], groups=people[own]):
            train = train + own.sum()
            svc.fit(K[np.ix_(train, train)], y[train]).decision_function(K[np.ix_(test, train)])

    scoring = seconds(lambda: balanced_accuracy_score(rng.permutation(y[own]), y[own]), best_of=5)
    rows["--train-on"] = (
        gram + seconds(ours_across),
        gram + 10 * (seconds(theirs_across) + 1000 * scoring),
    )

    def loop(K, y, groups):
        for _ in range(3):
            labels = rng.permutation(y)
            balanced_accuracy_score(
                labels, cross_val_predict(svc, K, labels, groups=groups, cv=LeaveOneGroupOut())
            )

    sites = people[own] % 4
    by_site = replace(fold.labelled_target, strata=sites)
    scheme = Scheme(4, 1, 0, [np.unique(people[own][sites == site]) for site in range(4)])
    rows["--folds COLUMN"] = (
        gram
        + seconds(
            lambda: (
                cross_validate(by_site, SIDER, scheme),
                null_scores(by_site, SIDER, scheme, 0, 1000),
            )
        ),
        gram + seconds(loop, K[np.ix_(own, own)], y[own], sites) * 1001 / 3,
    )

    trials = pd.read_csv(data / "pain_regions/trials.tsv", sep="\t").query("condition != 'medium'")
    labels, who, runs = (codes_of(trials[name]) for name in ("condition", "subject", "run"))
    small = scaled(trials.filter(like="f_").to_numpy(), labels, who, runs=runs, strata=who)
    loops = sum(
        seconds(loop, small.gram[np.ix_(r, r)] / 121, labels[r], runs[r])
        for r in one_hot(who).T > 0
    )
    for method in ("sider", "svm"):
        decode = lambda method=method: Within(small, Recipe(method), runs, runs).null(1000, 0)  # noqa: E731
        rows[f"--within-subject, {method}"] = seconds(decode), loops * 1001 / 3

    signature, tested = data / "signatures/cPDM.nii.gz", files[: own.sum()]

    def ours_applied():
        decisions = Model.load_all([signature])[0].apply(list(map(MapFile, tested))).decisions
        return fixed_null(fold, FORCED_CHOICE, decisions[None], 1000, 0)

    def theirs_applied():
        image = nib.load(signature)
        return [
            np.nansum(resample_to_img(file, image, "linear").get_fdata() * image.get_fdata())
            for file in tested
        ]

    rows["--weights"] = seconds(ours_applied, best_of=2), seconds(theirs_applied) + 1000 * scoring
    times = pd.DataFrame(rows, ["ours", "loop"]).T.rename_axis("question")
    show("Seconds, on one core", times.assign(ratio=times["loop"] / times["ours"]), 2)


def main():
    parts = {own.__name__: own for own in (calibration, accuracy, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the real data")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--studies", type=int, default=400)
    parser.add_argument("--design", default="", help="only the designs with this in their name")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.only:
        with threadpool_limits(1):
            parts[name](arguments)


if __name__ == "__main__":
    main()
