"""The designs that labs bring, each with a planted truth, through the whole run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    BLOB,
    accuracy,
    crossed,
    fold_of,
    image_of,
    load,
    own_table,
    patients,
    run,
    score,
    simulate,
    write_study,
)
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GroupKFold, cross_val_score

from sidernipype.cli import main
from sidernipype.evaluation.crossval import cross_validate, mean_score
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme


def test_every_method_gets_a_forced_choice_and_only_like_is_compared(tmp_path, out, capsys):
    table = crossed(10, run=[1, 2], condition=["a", "b", "c"])
    path = write_study(
        tmp_path, table.drop([4, 9]), table["condition"].drop([4, 9]) == "a", offset=2
    )
    options = ["--method", "sider", "msl", "--repeats", "2", "--permutations", "0", "--nprocs", "1"]
    assert main([str(path), str(out), "group", *options]) == 0
    scores = pd.read_csv(out / "scores.tsv", sep="\t", index_col="method")
    confusion = own_table(out, "confusion").set_index(["method", "condition"])
    for method, rows in pd.read_csv(out / "predictions.tsv", sep="\t").groupby("method"):
        pairs = rows.merge(rows, on=["subject", "run", "repeat"]).query("condition_x < condition_y")
        right = [
            p[f"decision_{p.condition_x}_x"] - p[f"decision_{p.condition_y}_x"]
            > p[f"decision_{p.condition_x}_y"] - p[f"decision_{p.condition_y}_y"]
            for _, p in pairs.iterrows()
        ]
        expected = pd.Series(right, pairs["subject"]).groupby(level=0).mean().mean()
        assert scores.loc[method, "forced_choice_accuracy"] == pytest.approx(expected, abs=1e-4)
        shares = confusion_matrix(rows["condition"], rows["predicted"], normalize="true")
        np.testing.assert_allclose(confusion.loc[method], shares, atol=1e-5)
        assert rows["probability"].between(1 / 3, 1).all()
    compared = own_table(out, "comparisons")
    assert "balanced_accuracy" not in set(compared.query("against == 'svm'")["score"])
    for row in compared.itertuples():
        gap = scores.loc[row.method, row.score] - scores.loc[row.against, row.score]
        assert row.difference == pytest.approx(gap, abs=1e-4)
    adapted, single, forced, _ = capsys.readouterr().out.split("\n\n")
    assert " svm " not in adapted and " svm " in single and " svm " in forced


def test_group_by_condition_uses_both_levels(tmp_path, out):
    table = crossed(16, run=[1, 2], event=["go", "stop"])
    group = table["person"] % 2

    def add_group(maps):
        maps[:, :2] += 1.5 * group.to_numpy()[:, None, None, None]

    table["condition"] = group.map({0: "control ", 1: "patient "}) + table["event"]
    path = write_study(tmp_path, table, 2.5 * (table["event"] == "go"), change=add_group)
    results = run(path, out, permutations=39)
    assert score(results) > 0.95 > score(results, "svm")
    assert score(results, column="p_value") == 1 / 40


def test_controls_who_become_patients(tmp_path, out):
    table = patients(30, session=[1, 2])
    signal = 4 * (table["condition"] == "patient")  # which the new patients do not show yet
    table.loc[table["person"].isin([0, 2]) & (table["session"] == 2), "condition"] = "patient"
    results = run(write_study(tmp_path, table, signal), out, permutations=99)
    assert score(results) > score(results, "svm") - 0.03 > 0.7
    significant = load(image_of(out, "patternp")) <= 0.05
    assert significant[BLOB].all() and significant.sum() == 8


def test_age_at_each_visit(tmp_path, out):
    table = crossed(30, session=[1, 2, 3])
    table["age"] = 20 + 1.5 * table["person"] + table["session"]
    results = run(write_study(tmp_path, table, table["age"] / 3), out, label_column="age")
    held = results.predictions.query("method == 'sider'")
    plain = np.corrcoef(held["condition"].astype(float), held["decision"])[0, 1]
    assert score(results, column="correlation") == pytest.approx(plain, abs=1e-4)
    assert plain > 0.85
    assert score(results, column="correlation_between_people") >= plain


@pytest.mark.parametrize("run_offset", [0, 2])
def test_runs_with_any_mix(run_offset):
    gains = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        people, runs, trial = np.indices((12, 2, 6)).reshape(3, -1)
        y = 1 * ((trial == 0) == (runs == 0))
        X = rng.normal(size=(144, 200)) + 2 * rng.normal(size=(12, 200))[people]
        X += run_offset * rng.normal(size=(24, 200))[2 * people + runs]
        X[:, :10] += y[:, None]
        fold = fold_of(X, y, people, runs)
        gains.append(accuracy(fold) - accuracy(fold, "svm-centered"))
    assert np.mean(gains) > 0


def test_no_class_is_masked():
    X, y, people, runs = simulate(0, 16, 2, k=4, n_voxels=100, offset=0.3)
    X[:, :10] += 1.5 * y[:, None]
    fold = fold_of(X, y, people, runs)
    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    peer = cross_val_score(lda, X, y, groups=people, cv=GroupKFold(5)).mean()
    ours = mean_score(fold, cross_validate(fold, Recipe("sider"), Scheme(5, 2)).single)
    assert ours > max(peer - 0.03, 0.9)


def test_a_weak_effect_between_people_keeps_its_sign():
    scores = []
    for seed in range(20):
        X, y, people, _ = simulate(seed, 24, between=True, effect=0.6)
        scores.append([accuracy(fold_of(X, y, people), method) for method in ("sider", "svm")])
    ours, plain = np.mean(scores, axis=0)
    assert ours > plain - 0.02 > 0.53


def test_a_known_persons_uneven_mix_does_not_decide_their_other_maps():
    hits = []
    for seed in range(10):
        X, y, people, _ = simulate(seed, 20, offset=2, n_voxels=1000)
        hidden = (people < 6) & (y == people % 2)
        fold = fold_of(X, y, people).select(np.flatnonzero(~hidden), np.flatnonzero(hidden))
        decisions = Recipe("sider").fit(replace(fold, adapt=False)).decisions[fold.n_train :, 0, 0]
        hits.append((decisions > 0) == y[hidden])
    assert 0.3 < np.mean(hits) < 0.7


def test_a_numbers_units_change_nothing():
    X, y, people, runs = simulate(0, 12, 3, effect=1.0)
    rating = y + np.random.default_rng(0).normal(size=72)
    found = [
        cross_validate(
            fold_of(X, unit * rating, people, runs), Recipe("sider"), Scheme(3, 1)
        ).decisions
        / unit
        for unit in (1.0, 1e-9, 1e9)
    ]
    np.testing.assert_allclose(found[1:], found[:1] * 2, atol=1e-5)


def test_a_source_of_noise_is_not_said_to_help(tmp_path, out):
    """With few people its gain is often several points, by chance."""
    table = crossed(6, experiment=["t", "s1", "s2", "s3"], condition=["a", "b"])
    signal = 0.8 * (table["condition"] == "a") * (table["experiment"] == "t")
    gains = []
    for seed in range(3):
        path = write_study(tmp_path, table, signal, seed=seed)
        results = run(path, out, task="t", source=["s1", "s2", "s3"])
        gains += list(pd.read_csv(next(out.glob("group/*/sources.tsv")), sep="\t")["gain"])
        assert "helped" not in results.report.read_text()
    assert max(gains) > 0.05


def test_a_source_that_clearly_helps_is_said_to(demo):
    assert "helped" in demo.report.read_text()
    sources = pd.read_csv(next(demo.output_dir.glob("group/*/sources.tsv")), sep="\t")
    assert (sources.query("p_fwe <= 0.05")["ci_low"] > 0).all()


@pytest.mark.parametrize("level", ["within", "between"])
def test_an_effect_that_shifts_the_whole_map(level):
    rng, people = np.random.default_rng(0), np.arange(24) // 2
    y = (np.arange(24) if level == "within" else people) % 2
    X = rng.normal(size=(24, 2000)) + 0.3 * y[:, None]
    assert accuracy(fold_of(X - X.mean(axis=0), y, people)) == 1
