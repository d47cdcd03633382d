"""Decoding each person from their own runs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    SHAPE,
    crossed,
    fold_of,
    own_table,
    read_table,
    run,
    save,
    score,
    write_maps,
    write_study,
    write_table,
)
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.svm import SVC

from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.within import Within
from sidernipype.learning.arrays import one_hot
from sidernipype.workflows import init_sider_wf


def trials(seed, n_people=6, n_runs=4, k=2, common=0.0, own=0.0, n_trials=3):
    """Maps with an offset for each person and run. Classes are ordered along one pattern."""
    rng = np.random.default_rng(seed)
    people, runs, _, y = np.indices((n_people, n_runs, n_trials, k)).reshape(4, -1)
    offsets = rng.normal(size=(n_people, 1, 100)) + 0.5 * rng.normal(size=(n_people, n_runs, 100))
    patterns = np.reshape(common, (-1, 1)) * rng.normal(size=100) + own * rng.normal(
        size=(n_people, 100)
    )
    X = rng.normal(size=(len(y), 100)) + offsets[people, runs] + y[:, None] * patterns[people]
    return X, y, people, runs


def within(X, y, people, runs, method="sider", **design):
    return Within(fold_of(X, y, people, runs, strata=people, **design), Recipe(method), runs, runs)


def as_table(folder, X, y, people, runs, **columns):
    table = (
        pd.DataFrame(X)
        .add_prefix("f_")
        .assign(subject=people + 1, run=runs + 1, condition=y, **columns)
    )
    return write_table(table, folder / "maps.tsv")


@given(
    st.integers(0, 99),
    st.sampled_from(["sider", "sider-alone", "svm-centered"]),
    st.integers(2, 3),
    st.booleans(),
)
def test_no_decision_rests_on_a_label_of_its_own_run(seed, method, k, numbers):
    X, y, people, runs = trials(seed, 3, 2 + seed % 2, k, 0.3, 0.3, 2)
    y, rng = y * 1.0 if numbers else y, np.random.default_rng(seed)
    hidden, covariates = (people == 1) & (runs == 1), rng.normal(size=(len(y), 1))
    changed = np.where(hidden, rng.permutation(y), y)
    before, after = (
        within(X, own, people, runs, method, covariates=covariates).decided for own in (y, changed)
    )
    for first, second in zip(before, after):
        assert first[hidden] == pytest.approx(second[hidden], abs=1e-8)


def test_the_svm_is_scikit_learns_in_each_person():
    X, y, people, runs = trials(0, 2, own=0.4)
    ours = within(X, y, people, runs, "svm").decided.decisions[:, 0, 0]
    for own in one_hot(people).T > 0:
        theirs = cross_val_predict(
            SVC(kernel="linear", tol=1e-6),
            X[own],
            y[own],
            groups=runs[own],
            cv=LeaveOneGroupOut(),
            method="decision_function",
        )
        assert ours[own] == pytest.approx(theirs, abs=1e-3)


def test_borrowing_helps_as_far_as_people_share_a_pattern():
    def gain(**effect):
        studies = [trials(seed, 10, 3, **effect) for seed in range(6)]
        return np.mean(
            [within(*own).scores() - within(*own, "sider-alone").scores() for own in studies]
        )

    assert gain(common=0.25) > 0.1
    assert gain(own=0.35) > -0.01


def test_a_person_whose_pattern_is_reversed_borrows_little():
    X, y, people, runs = trials(0, 8, 6, common=[-0.6] + [0.6] * 7)
    decoded = within(X, y, people, runs)
    assert decoded.scores().min() > 0.85
    assert (
        decoded.decided.borrowed[people == 0].max()
        < 0.1
        < decoded.decided.borrowed[people > 0].min()
    )


def test_the_middle_of_three_ordered_classes_is_not_masked():
    X, y, people, runs = trials(0, k=3, common=0.6)
    for method in ("sider", "sider-alone"):
        predicted = within(X, y, people, runs, method).decided.decisions[:, :, 0].argmax(axis=1)
        assert np.mean(predicted[y == 1] == 1) > 0.55


def test_a_covariate_with_a_pattern_of_each_persons_own_is_taken_out():
    X, y, people, runs = trials(0, 8, n_trials=6)
    rng = np.random.default_rng(1)
    slowness = (y + 0.5 * rng.normal(size=len(y)))[:, None]
    X = X + slowness * rng.normal(size=(8, 100))[people]
    assert within(X, y, people, runs).scores().mean() > 0.75
    assert within(X, y, people, runs, covariates=slowness).scores().mean() == pytest.approx(
        0.5, abs=0.06
    )


def test_the_command_finds_who_has_the_effect(tmp_path, out):
    X, y, people, runs = trials(0, 9, 7, common=[0.6] * 4 + [0] * 5)
    kept = (people < 8) | (runs == 0)
    results = run(
        as_table(tmp_path, *(v[kept] for v in (X, y, people, runs))),
        out,
        features="f_*",
        within_subject=True,
        permutations=199,
    )
    subjects = own_table(out, "subjects")
    assert (subjects["p_value"] <= 0.05).tolist() == [True] * 4 + [False] * 4
    assert list(results.scores["method"]) == ["sider", "sider-alone", "svm-centered", "svm"]
    assert score(results) == pytest.approx(subjects["sider"].mean(), abs=1e-4)
    assert score(results, column="p_value") == 0.005
    assert score(results, column="prevalence") == pytest.approx(0.45 / 0.95, abs=1e-4)
    assert set(results.predictions.groupby("run")["fold"].unique().map(tuple)) == {
        (n,) for n in range(1, 8)
    }
    assert "more than one run: 9." in results.report.read_text()


def test_a_number_in_few_runs_gets_only_the_groups_p_value(tmp_path, out):
    X, y, people, runs = trials(0, 8, 4, k=5, own=0.3, n_trials=1)
    path = as_table(tmp_path, X, y, people, runs, heat=40 + y + people, day=runs // 2)
    results = run(
        path,
        out,
        features="f_*",
        within_subject=True,
        label_column="heat",
        folds="day",
        permutations=99,
    )
    own = results.predictions.query("method == 'sider'").astype(
        {"condition": float, "predicted": float}
    )
    each = own.groupby("subject").apply(lambda rows: rows["condition"].corr(rows["predicted"]))
    assert 0.6 < score(results, column="correlation") == pytest.approx(each.mean(), abs=1e-3)
    assert score(results, column="p_value") <= 0.05
    assert own_table(out, "subjects")["p_value"].isna().all()
    assert len(own_table(out, "folds")) == 2 * 4
    assert "a perfect score would get p = 0.25" in results.report.read_text()


def test_one_person_is_decoded_in_regions_through_a_workflow(tmp_path):
    table = crossed(1, run=range(8), trial=range(2), condition=["a", "b"])
    table = read_table(write_study(tmp_path, table, 3.0 * (table["condition"] == "a")))
    atlas = save(tmp_path / "atlas.nii", 1 + (np.indices(SHAPE)[0] > 3))
    workflow = init_sider_wf(within_subject=True, atlas=atlas, permutations=199)
    workflow.base_dir = tmp_path
    lists = {"in_files": "path", "labels": "condition", "subjects": "subject", "runs": "run"}
    workflow.inputs.inputnode.trait_set(
        **{name: list(table[column]) for name, column in lists.items()}
    )
    (report,) = (node for node in workflow.run("Linear") if node.name == "report")
    folder = Path(report.result.outputs.results)
    assert (own_table(folder, "regions")["p_fwe"] <= 0.05).tolist() == [False, True]
    scores = pd.read_csv(folder / "scores.tsv", sep="\t").iloc[0]
    assert 0.5 < scores["ci_low"] < scores["balanced_accuracy"]


@pytest.mark.parametrize(
    ("design", "options", "code", "cause"),
    [
        ({}, "", 65, "each subject has one run"),
        ({"n_runs": 2, "between": True}, "", 65, "each subject has one label"),
        ({"n_runs": 2, "half": [1, 2] * 8}, "--folds half", 64, "would split a run"),
        ({"n_runs": 2}, "--method msl", 64, "it is for decoding across people"),
        ({"n_runs": 2}, "--searchlight 8", 64, "cannot be combined"),
    ],
)
def test_what_runs_cannot_answer_is_refused(
    tmp_path, refused, maps_read, design, options, code, cause
):
    write_maps(tmp_path, 4, **design)
    assert cause in refused(code, tmp_path / "maps.tsv", "--within-subject", *options.split())
    assert not maps_read
