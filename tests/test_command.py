"""The main job through the command, and a user's mistakes."""

import json
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    BLOB,
    EXAMPLES,
    SHAPE,
    command,
    decisions,
    image_of,
    load,
    peak_mm,
    read_table,
    run,
    save,
    score,
    validate_bids,
    write_maps,
    write_table,
)
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from sidernipype import UserError, apply_model, write_examples
from sidernipype.cli.examples import PLANTED_MM
from sidernipype.learning.registry import METHODS
from sidernipype.outputs.folder import _recognised, _written


def test_the_source_helps_and_the_planted_effect_comes_back(demo):
    assert list(demo.scores["method"]) == ["sider", "sider-alone", "svm-centered", "svm"]
    assert score(demo) > max(0.85, score(demo, "sider-alone") + 0.15)
    assert score(demo, column="p_value") < 0.05
    weights = image_of(demo.output_dir)
    assert "_contrast-goVsStop_" in weights.name
    assert nib.load(weights).get_data_dtype() == np.float32
    for condition, sign in (("go", 1), ("stop", -1)):
        assert np.linalg.norm(peak_mm(weights, sign) - PLANTED_MM[condition]) < 12


def test_scores_follow_from_the_predictions(demo):
    predictions = demo.predictions
    assert (predictions.groupby(["repeat", "subject"])["fold"].nunique() == 1).all()
    assert ((predictions["decision"] > 0) == (predictions["predicted"] == "go")).all()
    for method, rows in predictions.groupby("method"):
        expected = balanced_accuracy_score(rows["condition"], rows["predicted"])
        areas = [
            roc_auc_score(r["condition"] == "go", r["decision"]) for _, r in rows.groupby("repeat")
        ]
        assert score(demo, method) == pytest.approx(expected, abs=1e-5)
        assert score(demo, method, "auc") == pytest.approx(np.mean(areas), abs=1e-3)


def test_references_equal_a_run_without_sources(demo, out):
    alone = run(EXAMPLES / "lab", out, repeats=10)
    for method, name in (
        ("sider-alone", "sider"),
        ("svm", "svm"),
        ("svm-centered", "svm-centered"),
    ):
        np.testing.assert_allclose(decisions(demo, method), decisions(alone, name), atol=1e-4)


def test_examples_are_small_valid_and_reproducible(demo, tmp_path):
    assert sum(path.stat().st_size for path in EXAMPLES.rglob("*")) < 5e6
    for folder in (EXAMPLES / "lab", EXAMPLES / "public", EXAMPLES / "trials", demo.output_dir):
        validate_bids(folder)
    for path in write_examples(tmp_path).rglob("*.*"):
        ours = EXAMPLES / path.relative_to(tmp_path)
        if ".nii" in path.name:
            assert np.mean(np.abs(load(path) - load(ours)) > 1e-5) < 0.001
        else:
            assert path.read_bytes() == ours.read_bytes()


@pytest.mark.slow
def test_order_of_rows_and_number_of_workers_change_nothing(tmp_path):
    table = write_maps(tmp_path, n_runs=2, effect=0.5)
    write_table(table.sample(frac=1, random_state=0), tmp_path / "shuffled.tsv")
    outputs = []
    for name, workers in (("maps", 1), ("shuffled", 2)):
        done = command(
            tmp_path / f"{name}.tsv",
            tmp_path / name / "out",
            "group",
            "--nprocs",
            workers,
            "--repeats",
            2,
            "--method",
            "sider",
            "msl-ensemble",
        )
        assert done.returncode == 0, done.stderr
        assert "report.html" in done.stdout
        tables = (
            read_table(tmp_path / name / "out" / f"{t}.tsv") for t in ("scores", "predictions")
        )
        outputs.append(
            [t.drop(columns=["analysis", "target", "dataset"], errors="ignore") for t in tables]
        )
    for first, second in zip(*outputs):
        pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize("adapt", [False, True])
def test_unlabelled_maps_are_predicted(tmp_path, out, adapt):
    table = write_maps(tmp_path, 14, ("a", "b", "c"), effect=3)
    mask = np.zeros(SHAPE)
    mask[BLOB] = mask[2, 6:, 4:] = mask[0, 0] = 1
    truth, new = table["condition"][30:], table.index >= 30
    write_table(table.assign(condition=table["condition"].mask(new)), tmp_path / "maps.tsv")
    results = run(tmp_path / "maps.tsv", out, adapt=adapt, mask=save(tmp_path / "mask.nii", mask))
    rows = results.predictions.query("method == 'sider' and fold.isna()").sort_values("path")
    assert (rows["predicted"].to_numpy() == truth.to_numpy()).mean() > 0.9
    kinds = rows.groupby("subject")["predicted"].nunique()
    assert (kinds == 3).all() or not adapt
    assert (
        len([name for name in results.weights if "desc-sider_" in name and "VsRest" in name]) == 3
    )


def test_the_first_condition_is_positive(tmp_path, out):
    write_maps(tmp_path)
    for conditions, sign in ((["a", "b"], 1), (["B", "A"], -1)):
        run(tmp_path / "maps.tsv", out, conditions=conditions)
        assert (sign * load(image_of(out))[BLOB] > 0).all()


@pytest.mark.slow
@pytest.mark.figures
def test_all_methods_a_search_and_the_figures(out):
    options = {"task": "word", "source": "letter", "folds": 2}
    results = run(
        EXAMPLES / "public",
        out,
        method="all",
        figures=True,
        param="msl-ensemble.voting=hard",
        **options,
    )
    assert list(results.scores["method"]) == list(METHODS)
    assert len(results.weights) == len(METHODS) - 1
    assert len(list(out.glob("group/*/figures/*"))) == 2 * (3 + 8)
    assert set(_recognised(out)) == set(_written(out))
    for preset, search in (("published", None), ("default", "grid")):
        run(EXAMPLES / "public", out, preset=preset, search=search, param={"sider.C": 2}, **options)
        chosen = read_table(next(out.glob("group/*/parameters.tsv"))).query("method == 'sider'")
        assert set(chosen["parameter"]) == {"C", "hsic_weight"}
        assert set(chosen.query("parameter == 'C'")["value"]) == {"2"}
    assert not list(out.glob("group/*/figures/convergence*"))


def test_the_msl_papers_design(out):
    results = run(
        EXAMPLES / "trials/maps.tsv",
        out,
        method=["msl", "svm-single"],
        preset="published",
        participant_label=["01", "02", "08", "09"],
    )
    assert results.predictions["fold"].max() == 4
    assert score(results, "msl") > 0.3
    weights = pd.read_csv(out / "group/tones/subject_weights.tsv", sep="\t")["weight"]
    assert weights[:2].min() > weights[2:].max()
    assert read_table(out / "group/tones/single_subjects.tsv").shape == (4, 5)


@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        (64, ["--task", "nope"], ["nope", "letter"]),
        (64, ["--conditions", "go", "halt"], ["halt", "stop"]),
        (64, ["--method", "sidr"], ["sidr", "sider"]),
        (64, ["--method", "tca"], ["tca", "--source"]),
        (64, ["--param", "sider.C=-1"], ["sider.C", "greater"]),
        (64, ["--param", "sider.c=1"], ["'c'", "hsic_weight"]),
        (64, ["--param", "C"], ["METHOD.NAME=VALUE"]),
        (64, ["--folds", "1"], ["--folds", "2"]),
        (64, ["--folds", "20"], ["--folds", "12 subjects"]),
        (64, ["--perm", "1"], ["--perm"]),
        (64, ["--task", "word", "--source", "word"], ["own source"]),
        (64, ["--source", "x:word"], ["--dataset x=PATH"]),
        (64, ["--covariates", "iq"], ["iq", "age"]),
        (64, ["--covariates", "condition"], ["label itself"]),
        (64, ["--participant-label", "77"], ["77"]),
        (64, ["--preset", "published", "--method", "sider", "msl"], ["--folds"]),
        (64, ["--mem", "100M"], ["--mem", "GB"]),
        (64, ["--mem", "lots"], ["--mem"]),
        (65, ["--participant_label", "01", "02"], ["too few subjects"]),
        (66, ["--mask", "absent.nii"], ["absent.nii"]),
        (66, ["-d", "absent"], ["absent"]),
    ],
)
def test_mistakes_get_one_message_before_any_work(refused, out, code, options, words):
    message = refused(code, EXAMPLES / "public", *options)
    assert all(word in message for word in words), message
    assert not out.exists()


def test_inputs_that_cannot_give_a_meaningful_score(tmp_path, refused):
    table, path = write_maps(tmp_path, 12, between=True), tmp_path / "maps.tsv"
    assert "nothing.tsv" in refused(66, tmp_path / "nothing.tsv")
    assert "not a dataset or a table" in refused(64, tmp_path / table["path"][0])
    write_table(table.assign(site=table["condition"]), path)
    assert "'site' determines the label" in refused(65, path)
    write_table(table.assign(experiment=table["condition"]), path)
    assert "fewer than two conditions" in refused(65, path, "--task", "a", "--source", "b")
    write_table(table, path)
    assert "each has one" in refused(64, path, "--method", "msl")
    message = refused(
        65, path, "--dataset", f"lab={EXAMPLES / 'lab'}", "--source", "lab:stopsignal"
    )
    assert "source 'lab:stopsignal' has no condition 'a', 'b'" in message


def test_a_study_file_and_its_overrides(tmp_path, out, refused):
    study = tmp_path / "study.toml"
    text = f"""format = 1
        repeats = 2
        [experiments.small]
        path = "{EXAMPLES}/lab"
        conditions = {{ halt = ["Stop"], run = "go" }}
        [experiments.word]
        path = "{EXAMPLES}/public"
        conditions = {{ halt = ["stop"], run = ["go"] }}
        [[analyses]]
        name = "mine"
        target = "small"
        sources = ["word"]
        method = "arsvm"
        covariates = ["age", "sex"]
        param.arsvm.C = 3
        [[analyses]]
        target = "word"
        """
    study.write_text(text)
    results = run(study, out, repeats=None, random_seed=5, task="small")
    assert set(results.scores["analysis"]) == {"mine"}
    assert set(results.predictions["condition"]) == {"halt", "run"}
    options = json.loads((out / "dataset_description.json").read_text())["Settings"]["analyses"][
        "mine"
    ]
    assert (options["repeats"], options["random_seed"], options["param"]) == (2, 5, {"arsvm.C": 3})
    for old, new, code in (
        ("method =", "methd =", 64),
        ("format = 1", "format = 2", 64),
        ("[[analyses]]", "[[analyses]", 65),
    ):
        study.write_text(text.replace(old, new))
        assert "study.toml" in refused(code, study)


def test_a_subject_whom_only_some_of_a_studys_datasets_have(out):
    done = command(EXAMPLES / "study.toml", out, "participant", "--participant-label", "12")
    assert (done.returncode, "12 maps are ready" in done.stdout) == (0, True), done.stderr


def test_a_dry_run_writes_nothing(out):
    done = command(
        EXAMPLES / "public", out, "group", "--dry-run", "--task", "word", "--source", "letter"
    )
    assert "Would run wordFromLetter: go / stop in 12 subjects, 96 maps" in done.stdout
    assert not out.exists()


def test_help_imports_nothing_heavy():
    code = "import sys, sidernipype.cli as c; c.main(['--nope']); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "sidernipype.cli" in modules
    assert not {"numpy", "pandas", "pydantic", "nipype"} & set(modules)


def test_real_flanker_maps(shared, out):
    results = run(shared / "openneuro/ds102", out, repeats=10)
    assert score(results) >= 0.85 > 0.7 > score(results, "svm")


def test_real_maps_with_a_source_on_another_grid(shared, out):
    results = run(shared / "conflict.tsv", out, task="stroop", source="flanker")
    assert score(results) > score(results, "svm")
    assert load(image_of(out)).shape == (51, 34, 27)


def test_a_path_or_a_list_whichever_is_natural(tmp_path, out):
    table = write_maps(tmp_path, conditions="abc", effect=4)
    mask = save(tmp_path / "mask.nii", np.ones(SHAPE))
    results = run(
        tmp_path.glob("maps.tsv"), [out], mask=[mask], conditions=table["condition"].unique()
    )
    models, paths = sorted(out.glob("group/*/*stat-model*")), results.maps["path"]
    expected = apply_model(models[0], list(paths))
    assert list(expected["predicted"]) == list(table["condition"])
    pd.testing.assert_frame_equal(apply_model(models, paths), expected)
    pd.testing.assert_frame_equal(apply_model(str(models[0]), paths[0]), expected[:1])
    centered = apply_model(models, tmp_path / "maps.tsv", center=True)["decision"]
    assert list(apply_model(models, paths[:3], "01")["decision"]) == pytest.approx(centered[:3])
    other = shutil.copytree(models[0].parent, tmp_path / "other") / models[0].name
    for call, message in [
        (lambda: run([mask, mask], out), "input takes one path"),
        (lambda: run(table, out), "input takes a path"),
        (lambda: run(tmp_path / "maps.tsv", None), "output_dir takes a path"),
        (lambda: run(tmp_path / "maps.tsv", out, mask=[mask, mask]), "--mask"),
        (lambda: apply_model([models[0], other], paths), "model takes the files of one"),
        (lambda: apply_model(models, nib.load(mask)), "maps takes a path"),
        (lambda: apply_model(models, []), "maps is empty"),
        (lambda: apply_model(models, paths, ["01"]), "1 subjects for 24 maps"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
