"""Tables of features give what the same values give as images."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    EXAMPLES,
    SHAPE,
    analysis_of,
    crossed,
    decisions,
    image_of,
    load,
    own_table,
    read_table,
    run,
    save,
    score,
    write_maps,
    write_table,
)

from sidernipype import UserError, apply_model
from sidernipype.cli import apply
from sidernipype.datasets.features import read_features
from sidernipype.workflows import init_sider_wf


def write_features(path, n_features=30, seed=0, effect=2.0, **columns):
    """In which the first condition raises "roi 3"."""
    rng, table = np.random.default_rng(seed), crossed(10, run=[1, 2], condition=["a", "b"])
    values = rng.normal(size=(40, n_features)) + rng.normal(size=(10, n_features))[table["person"]]
    values[:, min(3, n_features - 1)] += effect * (table["condition"] == "a")
    table = table.rename(columns={"person": "subject"}).assign(**columns)
    write_table(table := table.join(pd.DataFrame(values).add_prefix("roi ")), path)
    return table


def test_the_same_result_as_from_images_and_zero_is_a_value(tmp_path, out):
    """Standardising undoes the shift of 1,000 that keeps the images from having gaps.

    It also undoes the features' units, which differ too much for sider to keep them.
    """
    table = write_maps(tmp_path, 10, effect=1, age=np.arange(20) // 2 % 7)
    values = np.array([load(tmp_path / name) for name in table["path"]]).round()
    for name, own in zip(table["path"], values):
        save(tmp_path / name, own + 1000)
    options = {"covariates": "age", "permutations": 20, "method": ["sider", "svm-pooled"]}
    expected, weights = run(tmp_path / "maps.tsv", out, **options), load(image_of(out)).ravel()
    features = table.drop(columns="path").join(
        pd.DataFrame(values.reshape(20, -1) * 10 ** (np.arange(504) % 3)).add_prefix("V")
    )
    results = run(write_table(features[::-1], tmp_path / "maps.tsv"), out, features="*", **options)
    np.testing.assert_allclose(decisions(results), decisions(expected), atol=2e-3)
    assert score(results, column="p_value") == score(expected, column="p_value")
    ranked = own_table(out, "weights").query("method == 'sider'")
    assert (
        list(ranked["rank"]) == list(range(1, 505))
        and ranked["weight"].abs().is_monotonic_decreasing
    )
    np.testing.assert_allclose(
        ranked["weight"], weights[ranked["feature"].str[1:].astype(int)], atol=1e-4
    )
    assert f"<th>{ranked['feature'][0]}</th>" in results.report.read_text()
    assert next(iter(results.weights.values())).index[0] == "V0"


def test_a_model_of_features_is_applied_by_name(tmp_path, out, capsys):
    table = write_features(path := tmp_path / "maps.tsv", effect=5)
    write_table(table.assign(condition=table["condition"].mask(table["subject"] == 9)), path)
    new = run(path, out, features="ROI *").predictions.query("method == 'sider' and fold.isna()")
    assert list(new["map"]) == [38, 39, 40, 41]
    (model,) = out.glob("group/*/*stat-model*.tsv")
    write_table(table[36:].iloc[:, ::-1].assign(more=1), path)
    np.testing.assert_allclose(apply_model(model, path)["decision"], new["decision"], atol=1e-3)
    assert apply([str(model), str(write_table(table.drop(columns="roi 3"), path))]) == 65
    assert "no feature 'roi 3'" in capsys.readouterr().err
    with pytest.raises(UserError, match="trained on features"):
        apply_model(model, save(tmp_path / "a.nii", np.ones(SHAPE)))


@pytest.mark.parametrize("cell", ["n/a", "", "NA", "high", "inf", "True", "1e99"])
def test_a_cell_that_is_no_number_is_refused_with_its_place(tmp_path, refused, cell):
    table = write_features(path := tmp_path / "maps.tsv", note=["two\nlines"] + [""] * 39).astype(
        str
    )
    table.loc[5, "roi 7"] = cell
    message = refused(65, write_table(table, path), "--features", "roi*")
    assert "Line 8 " in message and "'roi 7'" in message


def test_what_needs_anatomy_and_other_mistakes(tmp_path, refused):
    write_features(path := tmp_path / "maps.tsv")
    mask = save(tmp_path / "mask.nii", np.ones(SHAPE))
    assert "give --features" in refused(65, path)
    assert "no feature 'rio*'" in refused(65, path, "--features", "roi*", "rio*")
    assert "needs images" in refused(64, path, "--features", "roi*", "--searchlight", 5)
    assert "needs images" in refused(64, path, "--features", "roi*", "--mask", mask)
    assert "no region is named" in refused(65, path, "--features", "roi*", "--atlas", mask)
    write_table(read_table(path).replace({"subject": {"9": "Mean"}}), path)
    assert "Line 38" in refused(65, path, "--features", "roi*")
    assert "takes a table" in refused(64, EXAMPLES / "lab", "--features", "roi*")


def test_a_column_that_an_option_names_is_never_a_feature(tmp_path):
    write_features(
        path := tmp_path / "maps.tsv", 2, rating=np.arange(40) % 7, rt=np.arange(40) % 3, site=1
    )
    (file, *_) = analysis_of(path, features="*", label_column="rating", covariates="rt").maps.files
    assert read_features(path, file.features).names == ("roi 0", "roi 1")


def test_few_coarse_features_may_repeat_and_copies_of_many_are_refused(tmp_path, out, refused):
    write_table(write_features(path := tmp_path / "maps.tsv", 1, effect=4).round(), path)
    assert score(run(path, out, features="roi*")) > 0.9
    table = write_features(path)
    table.iloc[20, 3:] = table.iloc[0, 3:]
    assert "maps.tsv#22" in refused(65, write_table(table, path), "--features", "roi*")


def test_features_are_painted_on_their_regions(tmp_path, out):
    write_features(path := tmp_path / "maps.tsv")
    labels = np.arange(np.prod(SHAPE)).reshape(SHAPE) // 100
    (tmp_path / "atlas.csv").write_text("1,ROI_7\n2,roi 3\n3,other\n")
    report = run(path, out, features="roi*", atlas=save(tmp_path / "atlas.nii", labels)).report
    weights = own_table(out, "weights").query("method == 'sider'").set_index("feature")["weight"]
    expected = np.select([labels == 1, labels == 2], [weights["roi 7"], weights["roi 3"]])
    np.testing.assert_allclose(load(image_of(out)), expected, rtol=1e-5)
    assert weights.index[0] == "roi 3" and 'class="viewer"' in report.read_text()


def test_a_study_file_and_a_workflow_match_a_sources_features_by_name(tmp_path, out, refused):
    write_features(tmp_path / "lab.tsv", effect=1, dataset="lab")
    source = write_features(tmp_path / "public.tsv", seed=1, effect=1, dataset="public")
    (study := tmp_path / "study.toml").write_text(
        'features = "roi*"\nexperiments.lab.path = "lab.tsv"\nexperiments.public.path = "public.tsv"\n'
        'analyses = [{target = "lab", sources = ["public"]}]'
    )
    expected = decisions(run(study, out))
    write_table(source.iloc[:, ::-1].assign(**{"roi extra": 1}), tmp_path / "public.tsv")
    workflow = init_sider_wf(features="roi*", repeats=1, permutations=0)
    workflow.base_dir = tmp_path / "work"
    workflow.inputs.inputnode.trait_set(
        in_files=list(map(str, tmp_path.glob("*.tsv"))), target="lab"
    )
    (report,) = (node for node in workflow.run() if node.name == "report")
    found = pd.read_csv(report.result.outputs.predictions, sep="\t").query("method == 'sider'")
    np.testing.assert_allclose(found["decision"], expected, atol=1e-4)
    write_table(source.drop(columns="roi 5"), tmp_path / "public.tsv")
    assert "public.tsv lacks 1 of the target's features: 'roi 5'" in refused(65, study)


def test_real_region_means(shared, out):
    folder = shared / "pain_regions"
    results = run(
        folder / "maps.tsv",
        out,
        features="f_*",
        task="woo2015",
        conditions=["high", "low"],
        atlas=folder / "MIST122.nii.gz",
    )
    assert score(results) > 0.7 and nib.load(image_of(out)).shape == (182, 218, 182)
