"""Training on one experiment and testing on another."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    BLOB,
    SHAPE,
    crossed,
    fold_of,
    load,
    own_table,
    read_table,
    run,
    save,
    score,
    simulate,
    write_study,
)
from sklearn.svm import SVC

from sidernipype.evaluation import statistics
from sidernipype.evaluation.fixed import fixed_null
from sidernipype.evaluation.permutations import p_values
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.statistics import FORCED_CHOICE
from sidernipype.evaluation.transfer import Transfer, agreement_p, cross_decode, ridge_outputs
from sidernipype.interfaces import (
    CollectMaps,
    CrossDecode,
    CrossValidate,
    EncodeCovariates,
    MaskMaps,
)
from sidernipype.learning.selection import centered_voxels
from sidernipype.utils.errors import UsageError
from sidernipype.workflows import init_sider_wf


def experiments(folder, signs, n_people=10, **names):
    """The same people in each experiment, in its own units, with an effect of the given sign."""
    table = crossed(n_people, experiment=list(signs), condition=["a", "b"])
    effect = table["experiment"].map(signs) * (table["condition"] == "a")
    number = pd.factorize(table["experiment"])[0]

    def plant(maps):
        maps[:, :3] += effect.to_numpy()[:, None, None, None]
        maps[:] = (maps.T * 10.0**number + 50 * number).T

    for experiment, renamed in names.items():
        table["condition"] = table["condition"].mask(
            table["experiment"] == experiment, table["condition"].map(renamed)
        )
    return write_study(folder, table, change=plant)


@pytest.mark.slow
def test_the_matrix_shows_which_patterns_carry_over(tmp_path, out):
    path = experiments(tmp_path, {"x": 1, "y": 1, "z": -1, "other": 1}, other={"a": "a", "b": "c"})
    results = run(path, out, cross=True, permutations=199)
    rows = results.scores.query("method == 'sider'").set_index(["sources", "target"])
    assert sorted(rows.index) == sorted((a, b) for a in "xyz" for b in "xyz" if a != b)
    for pair, row in rows.iterrows():
        carries = "z" not in pair
        assert row["forced_choice_accuracy"] == carries
        assert (row["p_value"] <= 0.05) == carries == (row["ci_low"] > 0.5)
    matrix = pd.read_csv(out / "group/cross.tsv", sep="\t").set_index(["method", "trained_on"])
    assert matrix.loc["svm", "y"].dropna().to_dict() == {"x": 1, "z": 0}
    assert "From one experiment to another" in results.report.read_text()
    weights = load(next(out.glob("group/zTrainedOnX/*sider_stat-weight*.nii.gz")))
    assert weights[:3].mean() > 3 * abs(weights[3:].mean())


def both_sides(X, y, people):
    sides = np.repeat([0, 1], len(y) // 2)
    return fold_of(X, y, people, experiments=sides)


def test_a_tested_person_is_not_trained_on_and_the_target_never_is():
    X, y, people, _ = simulate(0, 12, effect=1.0)
    X, y, people = np.r_[X, X + 0.1], np.r_[y, y], np.r_[people, people]
    scheme = Transfer(4, 1)

    def decided(labels):
        return cross_decode(both_sides(X, labels, people), Recipe("sider"), scheme).decisions[
            0, :, 0
        ]

    changed = np.where((np.arange(len(y)) < len(y) // 2) | (people == 3), 1 - y, y)
    same = np.isclose(decided(y), decided(changed))
    assert same[people[: len(same)] == 3].all()
    assert same.mean() == 1 / 4


def test_the_svm_agrees_with_scikit_learn_across_experiments():
    (X, y, people, _), (Z, z, others, _) = simulate(1, effect=0.5), simulate(2, effect=0.5)
    fold = both_sides(np.r_[X, Z], np.r_[y, z], np.r_[people, others + 100])
    ours = cross_decode(fold, Recipe("svm"), Transfer(1, 1, 0, [np.unique(people)])).decisions
    scale = np.sqrt(Z.var(axis=0).sum())
    theirs = SVC(kernel="linear", C=10, tol=1e-6).fit(Z / scale, z).decision_function(X / scale)
    assert ours[0, :, 0] == pytest.approx(theirs, abs=1e-3)


def test_a_strong_target_does_not_make_a_pattern_of_noise_significant():
    ours, plain = [], []
    for seed in range(40):
        (X, y, people, _), (Z, z, others, _) = simulate(seed, 30, effect=4), simulate(seed + 99, 30)
        fold = both_sides(np.r_[X, Z], np.r_[y, z], np.r_[people, others + 100])
        held = cross_decode(fold, Recipe("svm"), Transfer(1, 1, 0, [np.unique(people)]))
        null = fixed_null(fold, FORCED_CHOICE, held.decisions, 99, seed)
        plain.append(p_values(statistics.forced_choice(fold, held.decisions).value, null))
        ours.append(max(plain[-1], agreement_p(fold)))
    assert np.mean(np.less(ours, 0.05)) <= 0.1 < np.mean(np.less(plain, 0.05))


def test_the_ridge_reads_no_label_of_the_person_that_it_tests():
    (X, y, people, _), (Z, z, others, _) = simulate(1), simulate(2)
    outputs = ridge_outputs(both_sides(np.r_[X, Z], np.r_[y, z], np.r_[people, others + 6]))
    own = people[:, None] == others + 6
    assert np.abs(outputs[own]).max() < 1e-6 * np.abs(outputs[~own]).mean()


def test_a_large_atlas_finds_only_the_region_that_both_experiments_share(tmp_path, out):
    table = crossed(16, experiment=["x", "y"], condition=["a", "b"])

    def plant_in_the_target_alone(maps):
        maps[table.eval("experiment == 'x' and condition == 'a'"), :2, :3, :2] += 2

    path = write_study(
        tmp_path, table, 2 * (table["condition"] == "a"), change=plant_in_the_target_alone
    )
    i, j, k = np.indices(SHAPE)
    regions = (
        1 + np.digitize(i, [2, 5, 7]) + 4 * np.digitize(j, [3, 5]) + 12 * np.digitize(k, [2, 4])
    )
    atlas = save(tmp_path / "atlas.nii", regions)
    results = run(path, out, task="x", train_on="y", atlas=atlas, repeats=None, permutations=199)
    found = pd.read_csv(next(out.glob("group/*/regions.tsv")), sep="\t").query("p_fwe <= 0.05")
    assert found["region"].tolist() == np.unique(regions[BLOB]).tolist()
    assert "In place of sider" in results.report.read_text()


def test_a_study_file_pairs_conditions_and_regions_get_their_own_test(tmp_path, out):
    experiments(tmp_path, {"x": 1, "y": 1}, y={"a": "hot", "b": "warm"})
    save(tmp_path / "atlas.nii", 1 + (np.indices(SHAPE)[0] > 2))
    (tmp_path / "study.toml").write_text(
        '[experiments.x]\npath = "maps.tsv"\n[experiments.y]\npath = "maps.tsv"\n'
        'conditions = {a = "hot", b = "warm"}\n'
        '[[analyses]]\nname = "maps"\ntarget = "x"\ntrain_on = "y"\natlas = "atlas.nii"\n'
    )
    results = run(tmp_path / "study.toml", out, permutations=199)
    assert score(results, column="forced_choice_accuracy") == 1
    assert (own_table(out, "regions")["p_fwe"] <= 0.05).tolist() == [True, False]
    assert "trained on y alone" in results.report.read_text()


def test_workflows_and_interfaces_cross_decode_listed_maps(tmp_path, monkeypatch):
    table = read_table(experiments(tmp_path, {"x": 1, "y": -1}, 6))
    columns = {
        "in_files": "path",
        "labels": "condition",
        "subjects": "subject",
        "experiments": "experiment",
    }
    lists = {name: list(table[column]) for name, column in columns.items()}
    workflow = init_sider_wf(cross=True, repeats=1, permutations=0)
    workflow.base_dir = tmp_path
    workflow.inputs.inputnode.trait_set(**lists)
    (report,) = (node for node in workflow.run("Linear") if node.name == "report")
    scores = pd.read_csv(report.result.outputs.scores, sep="\t")
    assert (set(scores["target"]), set(scores["forced_choice_accuracy"])) == ({"x", "y"}, {0})

    monkeypatch.chdir(tmp_path)
    masked = (
        MaskMaps(selection_file=CollectMaps(train_on="y", **lists).run().outputs.selection_file)
        .run()
        .outputs
    )
    encoded = EncodeCovariates(selection_file=masked.selection_file).run().outputs
    inputs = {"matrix": masked.matrix, "analysis_file": encoded.analysis_file, "repeats": 1}
    assert CrossDecode(**inputs).run().outputs.scores["sider"] == 0
    with pytest.raises(UsageError, match="Use CrossDecode"):
        CrossValidate(**inputs).run()


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        (
            "--train-on y",
            65,
            "needs two conditions in common: 'x' has 'a', 'b', and 'y' has 'a', 'c'",
        ),
        ("--cross", 65, "needs two experiments with two conditions in common"),
        ("--task x --train-on x", 64, "Name another with --train-on"),
        ("--train-on y --source y", 64, "cannot be combined with --source"),
        ("--cross --preset published", 64, "cannot be combined with --preset"),
    ],
)
def test_what_cannot_be_cross_decoded_is_refused(
    tmp_path, refused, maps_read, options, code, cause
):
    path = experiments(tmp_path, {"x": 1, "y": 1}, 4, y={"a": "a", "b": "c"})
    assert cause in refused(code, path, *options.split())
    assert not maps_read


def test_voxels_are_centred_as_the_kernel_is_when_the_tested_experiment_never_trains():
    rng = np.random.default_rng(0)
    trained, tested = rng.normal(5, size=(8, 6)), rng.normal(size=(4, 6))
    voxels = np.r_[trained, tested]
    fold = SimpleNamespace(
        all_voxels=voxels.T,
        rows=np.arange(12),
        train=np.arange(12) < 8,
        experiments=np.repeat([0, 1], [8, 4]),
        preset=SimpleNamespace(scales_kernel=True),
    )
    np.testing.assert_allclose(centered_voxels(fold).T, voxels - trained.mean(axis=0))


def test_a_method_that_needs_a_source_names_another_method(tmp_path, refused):
    path = experiments(tmp_path, {"x": 1, "y": 1}, 4)
    assert "Use sider or svm" in refused(64, path, "--train-on", "y", "--method", "tca")


@pytest.mark.parametrize("role", ["train_on", "source"])
def test_a_large_atlas_is_decoded_in_closed_form_with_another_experiment(tmp_path, out, role):
    experiments(tmp_path, {"x": 1, "y": 1})
    labels = 1 + np.arange(np.prod(SHAPE)).reshape(SHAPE) // 14
    options = {"atlas": save(tmp_path / "many.nii", labels), "repeats": None, role: "y"}
    results = run(tmp_path / "maps.tsv", out, task="x", permutations=199, **options)
    regions = read_table(next(out.glob("group/*/regions.tsv"))).astype(
        {"region": int, "p_fwe": float}
    )
    found = set(regions.query("p_fwe <= 0.05")["region"])
    assert len(found) > 6 and found <= set(labels[:3].ravel())
    assert "In place of sider" in results.report.read_text()
