"""Scoring finished models, and published weights, on labelled maps."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    AFFINE,
    BLOB,
    SHAPE,
    crossed,
    image_of,
    load,
    patients,
    read_table,
    run,
    save,
    score,
    simulate,
    write_maps,
    write_study,
    write_table,
)
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from sidernipype import apply_model
from sidernipype.cli import apply
from sidernipype.workflows import init_sider_wf


def blob_weights(path, affine=AFFINE):
    weights = np.full(SHAPE, 0.01)
    weights[BLOB] = 1
    return save(path, weights, affine)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_maps(folder, 10, ("pain", "warm"), effect=3)
    run(folder / "maps.tsv", folder / "out")
    return folder


def test_plain_weights_get_the_scores_that_need_no_threshold(tmp_path, out, capsys):
    table = write_maps(tmp_path, 12, ("warm", "heat"), effect=0.6)
    weights = blob_weights(tmp_path / "my signature.nii.gz")
    arguments = [
        weights,
        tmp_path / "maps.tsv",
        "--output-dir",
        out,
        "--conditions",
        "warm",
        "heat",
        "--nprocs",
        1,
    ]
    assert apply(list(map(str, arguments))) == 0
    assert "my signature" in capsys.readouterr().out

    products = np.array([np.sum(load(tmp_path / path) * load(weights)) for path in table["path"]])
    wins = int(np.sum(products[::2] > products[1::2]))
    (row,) = pd.read_csv(out / "scores.tsv", sep="\t").to_dict("records")
    assert pd.read_csv(out / "predictions.tsv", sep="\t").sort_values("path")[
        "decision"
    ].tolist() == pytest.approx(products[table["path"].argsort()], rel=1e-4)
    assert row["forced_choice_accuracy"] == pytest.approx(wins / 12, abs=1e-5)
    assert row["auc"] == pytest.approx(
        roc_auc_score(table["condition"] == "warm", products), abs=1e-5
    )
    exact = binomtest(wins, 12, alternative="greater").pvalue
    assert row["p_value"] == pytest.approx(exact, abs=0.002 + 0.1 * exact**0.5)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(
        binomtest(wins, 12).proportion_ci(method="wilson"), abs=0.06
    )
    assert np.isnan([row["balanced_accuracy"], row["accuracy"]]).all()
    assert "A higher value was taken to mean warm" in (out / "report.html").read_text()


def test_a_shorter_field_of_view_is_reported_and_is_no_signal(tmp_path, out):
    table = patients(40)

    def crop(maps):
        maps += 5
        maps[1::2, :, :, :2] = 0

    path = write_study(tmp_path, table, change=crop)
    results = run(path, out, weights=save(tmp_path / "flat.nii", np.ones(SHAPE)), permutations=199)
    assert score(results, "flat", "headline") == "auc"
    assert score(results, "flat", "ci_low") < 0.5 < score(results, "flat", "ci_high")
    assert score(results, "flat", "least_covered_weights") == pytest.approx(5 / 7, abs=1e-4)
    assert "the worst map covers 71%" in results.report.read_text()


def test_weights_are_correlated_with_a_number_in_a_workflow(tmp_path):
    table = crossed(6, run=range(4))
    table = read_table(
        write_study(tmp_path, table.assign(heat=table["run"] + table["person"]), 2 * table["run"])
    )
    write_table(table.assign(condition="any"), tmp_path / "maps.tsv")
    (tmp_path / "study.toml").write_text(
        'weights = "w.nii"\nlabel_column = "heat"\n[experiments.maps]\npath = "maps.tsv"\n'
    )
    blob_weights(tmp_path / "w.nii")
    results = run(tmp_path / "study.toml", tmp_path / "out", permutations=99)
    assert score(results, "w", "correlation") > 0.9
    assert "r2" not in results.scores

    workflow = init_sider_wf(weights=tmp_path / "w.nii")
    workflow.base_dir = tmp_path
    labels = np.where(table["run"] > "1", "high", "low")
    workflow.inputs.inputnode.trait_set(
        in_files=list(table["path"]), subjects=list(table["subject"]), labels=labels
    )
    (report,) = (node for node in workflow.run("Linear") if node.name == "report")
    assert pd.read_csv(report.result.outputs.scores, sep="\t")["forced_choice_accuracy"][0] > 0.95


def test_our_model_is_scored_only_on_people_who_did_not_train_it(tmp_path, out, trained):
    table = write_maps(tmp_path, 8, ("pain", "warm", "rest"), effect=3, seed=1)
    # One training map comes back under another name: flipped, and in double precision.
    image = nib.load(trained / "maps/0_0_0_0.nii.gz").slicer[::-1]
    nib.save(nib.Nifti1Image(image.get_fdata(), image.affine), tmp_path / table["path"][0])
    model = image_of(trained / "out", "model")
    results = run(
        tmp_path / "maps.tsv", out, weights=model, conditions=["warm", "pain"], permutations=199
    )

    new = table[(table["subject"] != "01") & (table["condition"] != "rest")]
    predicted = apply_model(model, [tmp_path / path for path in new["path"]])["predicted"]
    assert score(results) == pytest.approx(
        balanced_accuracy_score(new["condition"], predicted), abs=1e-5
    )
    assert score(results) > 0.7
    assert score(results, column="n_subjects") == 7
    assert (results.maps["reason"] == "its subject trained the model").sum() == 2


def test_a_copy_of_the_training_maps_is_refused(tmp_path, refused, trained):
    shutil.copytree(trained / "maps", tmp_path / "maps")
    shutil.copy(trained / "maps.tsv", tmp_path / "other.tsv")
    message = refused(65, tmp_path / "other.tsv", "--weights", image_of(trained / "out", "model"))
    assert "All of these subjects trained" in message


def test_a_model_of_features_and_many_conditions_is_scored_on_some_of_them(tmp_path, out):
    for seed in (0, 1):
        X, y, people, _ = simulate(seed, k=4, effect=2, n_voxels=40)
        table = (
            pd.DataFrame(X).add_prefix("f").assign(subject=people, condition=np.array([*"abcd"])[y])
        )
        write_table(table.iloc[:, :: 1 - 2 * seed], tmp_path / f"{seed}.tsv")
    run(tmp_path / "0.tsv", tmp_path / "first", features="f*")
    model = next(tmp_path.glob("first/group/*/*stat-model_statmap.tsv"))
    for conditions in ([], ["d", "b"], ["c", "a", "d"]):
        assert score(run(tmp_path / "1.tsv", out, weights=model, conditions=conditions)) > 0.9


@pytest.mark.parametrize(
    ("name", "shift", "options", "code", "cause"),
    [
        ("w.nii", 500, "--conditions a b", 65, "it covers 0% of"),
        ("space-T1w_w.nii", 0, "--conditions a b", 65, "is in 'T1w'"),
        ("tpl-MNIInfant_w.nii", 0, "--conditions a b", 65, "the maps are in 'MNI152NLin6Asym'"),
        ("w.nii", 0, "", 64, "Name two with --conditions"),
        ("w.nii", 0, "--method svm", 64, "cannot be combined with --method"),
    ],
)
def test_weights_that_do_not_fit_the_maps_are_refused(
    tmp_path, refused, maps_read, name, shift, options, code, cause
):
    write_maps(tmp_path, 4, "abc", space="MNI152NLin6Asym")
    weights = blob_weights(tmp_path / name, AFFINE + np.eye(4, k=3) * shift)
    assert cause in refused(code, tmp_path / "maps.tsv", "--weights", weights, *options.split())
    assert not maps_read


def test_weights_on_standardised_voxels_are_no_model(refused, trained):
    assert "is not a model" in refused(
        65, trained / "maps.tsv", "--weights", image_of(trained / "out")
    )


def test_training_rows_of_a_few_features_are_recognised(tmp_path, refused):
    X, y, people, _ = simulate(0, effect=2, n_voxels=4)
    table = pd.DataFrame(X).add_prefix("f").assign(subject=people, condition=y)
    run(write_table(table, tmp_path / "first.tsv"), tmp_path / "first", features="f*")
    model = next(tmp_path.glob("first/group/*/*stat-model_statmap.tsv"))
    assert "All of these" in refused(
        65, write_table(table.iloc[::-1, ::-1], tmp_path / "copy.tsv"), "--weights", model
    )
