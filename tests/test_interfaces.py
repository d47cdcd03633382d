"""Each interface on its own, in chains, and beside a lab's own nodes."""

import os
import shutil
from pathlib import Path

import nipype
import numpy as np
import pandas as pd
import pytest
from helpers import (
    BLOB,
    SHAPE,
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
from nipype import DataSink, MapNode, Node
from traits.api import TraitError

from sidernipype import SIDeR, UserError, interfaces
from sidernipype.interfaces import (
    CollectMaps,
    CrossValidate,
    DecodeRegions,
    EncodeCovariates,
    FitMSLEnsemble,
    FitSIDeR,
    MaskMaps,
    Permute,
    Searchlight,
    WeightsToNifti,
    WriteReport,
)
from sidernipype.learning.registry import METHODS

QUICK = {"repeats": 1, "permutations": 0}


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_maps(
        tmp_path, 10, n_runs=2, effect=1.0, age=np.arange(40) // 4 % 7, rt=np.arange(40) % 3
    )


def prepared(collect=None, mask=None, encode=None):
    """The inputs that every question takes, and EncodeCovariates's outputs."""
    collected = CollectMaps(input="maps.tsv", **collect or {}).run().outputs
    masked = MaskMaps(selection_file=collected.selection_file, **mask or {}).run().outputs
    encoded = (
        EncodeCovariates(selection_file=masked.selection_file, **QUICK, **encode or {})
        .run()
        .outputs
    )
    return {"matrix": masked.matrix, "analysis_file": encoded.analysis_file}, encoded


def images(both, *steps):
    files = [step.run(**both).outputs.results_file for step in steps]
    return WeightsToNifti(results_files=files, **both).run().outputs


def weights(both, **inputs):
    return load(images(both, FitSIDeR(**inputs)).weight_maps[0])


def run_graph(*connections):
    graph = nipype.Workflow("lab", base_dir=os.getcwd())
    graph.connect(list(connections))
    return list(graph.run())


def test_the_interfaces_one_by_one(tmp_path, monkeypatch):
    write_maps(tmp_path, 12, effect=3)
    monkeypatch.chdir(tmp_path)
    collected = interfaces.CollectMaps(input="maps.tsv").run().outputs
    masked = interfaces.MaskMaps(selection_file=collected.selection_file).run().outputs
    encoded = (
        interfaces.EncodeCovariates(
            selection_file=masked.selection_file, options={"permutations": 0}
        )
        .run()
        .outputs
    )
    both = {"matrix": masked.matrix, "analysis_file": encoded.analysis_file}
    assert interfaces.CrossValidate(**both).run().outputs.scores["sider"] > 0.8
    for fit in (interfaces.FitMSL, interfaces.FitMSLEnsemble, interfaces.FitSIDeR):
        results = fit(**both).run().outputs.results_file
        (path,) = interfaces.WeightsToNifti(results_files=results, **both).run().outputs.weight_maps
        assert (load(path)[BLOB] > 0).all()
    applied = interfaces.ApplyModel(
        model=path.replace("stat-weight", "stat-model"), in_files=collected.out_files
    ).run()
    assert list(read_table(applied.outputs.predictions)["predicted"]) == ["a", "b"] * 12


@pytest.mark.parametrize("name", interfaces.__all__)
def test_every_field_has_a_type_and_a_description(name):
    interface = getattr(interfaces, name)
    for spec in (interface.input_spec(), interface.output_spec()):
        for field, trait in spec.items():
            assert trait.desc and type(trait.trait_type).__name__ != "Any", field
    assert "Inputs::" in interface.help(returnhelp=True)


def test_parameters_and_options_are_checked_when_they_are_set():
    assert set(METHODS["msl-ensemble"].parameters) < set(FitMSLEnsemble().inputs.trait_names())
    for interface, wrong in [
        (FitSIDeR, {"C": "ten"}),
        (FitSIDeR, {"C": 0}),
        (FitSIDeR, {"loss": "huber"}),
        (FitMSLEnsemble, {"n_estimators": 2.5}),
        (CrossValidate, {"folds": 1}),
        (CrossValidate, {"methods": "sidr"}),
        (MaskMaps, {"preset": "paper"}),
        (CollectMaps, {"in_files": [3]}),
    ]:
        with pytest.raises(TraitError):
            interface(**wrong)
    assert CrossValidate(folds="loso", C=3).inputs.C == 3


def test_a_typed_input_wins_over_options_and_equals_the_command(table, out):
    run("maps.tsv", out, param={"sider.C": 5, "sider.hsic_weight": 1})
    both, _ = prepared(encode={"options": {"param": {"sider.C": 0.01, "sider.hsic_weight": 1}}})
    np.testing.assert_allclose(weights(both, C=5), load(image_of(out)), atol=1e-6)
    assert np.abs(weights(both) - load(image_of(out))).max() > 1e-3


@pytest.mark.parametrize("node", ["collect", "mask", "encode"])
def test_a_mask_and_a_preset_count_wherever_they_are_given(table, out, node):
    halves = np.indices(SHAPE)[0] > 3
    options = {"mask": save("right.nii", halves), "preset": "published", "search": "none"}
    expected = run("maps.tsv", out, **options)
    both, _ = prepared(**{node: {"options": options}})
    found = images(both, CrossValidate(methods="sider"), FitSIDeR())
    np.testing.assert_allclose(load(found.weight_maps[0]), load(image_of(out)), atol=1e-6)
    scores = WriteReport(outcomes=found.outcome).run().outputs.scores
    assert float(read_table(scores)["balanced_accuracy"][0]) == score(expected)
    inputs = {"mask": {"mask_file": save("left.nii", ~halves)}}
    inputs[node] = inputs.get(node, {}) | {"options": options}
    np.testing.assert_array_equal(weights(prepared(**inputs)[0]) != 0, ~halves)


def test_an_option_that_comes_too_late_is_refused(table):
    with pytest.raises(UserError, match="'conditions' chooses the maps"):
        prepared(encode={"options": {"conditions": ["b", "a"]}})


def test_a_lab_can_replace_the_covariate_matrix(table):
    both, encoded = prepared(encode={"covariates": "age"})
    matrix = pd.read_csv(encoded.covariate_matrix, sep="\t")
    assert list(matrix) == ["path", "age"]
    np.testing.assert_array_equal(
        weights(both, covariate_matrix=encoded.covariate_matrix), weights(both)
    )
    own = write_table(matrix.drop(columns="age").assign(speed=table["rt"])[::-1], "own.tsv")
    expected = weights(prepared(encode={"covariates": "rt"})[0])
    assert np.abs(weights(both) - expected).max() > 1e-3
    np.testing.assert_allclose(weights(both, covariate_matrix=own), expected, atol=1e-6)
    found = images(both, CrossValidate(covariate_matrix=own), FitSIDeR(covariate_matrix=own))
    assert (
        "We regressed speed out"
        in Path(WriteReport(outcomes=found.outcome).run().outputs.report).read_text()
    )
    for wrong, cause in [
        (matrix[1:], "one row for the path"),
        (matrix[["age"]][1:], "39 rows"),
        (matrix.assign(age="old"), "more than numbers"),
        (matrix.assign(age=matrix.index % 2), "determines the label"),
    ]:
        with pytest.raises(UserError, match=cause):
            weights(both, covariate_matrix=write_table(wrong, "wrong.tsv"))


def test_a_lab_can_change_the_matrix_of_maps(table):
    both, _ = prepared(mask={"preset": "published"}, encode={"search": "none"})
    own = shutil.copytree(both["matrix"], Path("own"))
    X = np.load(own / "maps.npy")
    X[:, ::2] = 1
    np.save(own / "maps.npy", X)
    Z = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9)
    model = SIDeR(preset="published").fit(Z, table["condition"] == "a", subjects=table["subject"])
    found = images(both | {"matrix": own}, FitSIDeR()).weight_maps[0]
    np.testing.assert_allclose(load(found).ravel("F"), model.coef_[0], atol=1e-4)


def test_results_that_do_not_belong_together_are_refused(table):
    both, _ = prepared()
    for steps, cause in [
        ((CrossValidate(), FitSIDeR(C=9)), "differ in sider.C"),
        ((CrossValidate(folds=2), Permute(permutations=9)), "differ in folds"),
        ((Searchlight(searchlight=5, n_parts=2),), "lack some parts"),
    ]:
        with pytest.raises(UserError, match=cause):
            images(both, *steps)
    other = FitSIDeR(**prepared(encode={"covariates": "age"})[0]).run().outputs.results_file
    with pytest.raises(UserError, match="another analysis"):
        WeightsToNifti(results_files=other, **both).run()
    with pytest.raises(UserError, match="has no scores"):
        WriteReport(outcomes=images(both, FitSIDeR()).outcome).run()


def test_questions_take_their_own_options(table, out):
    atlas = save("sides.nii", 1 + (np.indices(SHAPE)[0] > 3))
    options = {"permutations": 19, "folds": 3}
    expected = run("maps.tsv", out, atlas=atlas, searchlight=5, **options)
    steps = (
        CrossValidate(folds=3),
        Permute(**options),
        DecodeRegions(methods="sider", atlas=atlas, **options),
    )
    found = images(prepared()[0], *steps, Searchlight(searchlight=5, **options))
    ours = Path(WriteReport(outcomes=found.outcome).run().outputs.results)
    pd.testing.assert_frame_equal(own_table(ours, "regions"), own_table(out, "regions"))
    np.testing.assert_allclose(
        *(load(image_of(o, "accuracyp", "searchlight")) for o in (ours, out))
    )
    assert float(read_table(ours / "scores.tsv")["p_value"][0]) == score(expected, column="p_value")


def test_map_nodes_iterables_and_a_sink_with_no_pickle_of_ours(table):
    files = [str(Path(name).absolute()) for name in table["path"]]
    collect = MapNode(
        CollectMaps(in_files=files, subjects=table["subject"], options=QUICK), "labels", "collect"
    )
    collect.inputs.labels = [list(table["condition"]), list(table["condition"][::-1])]
    mask, encode = (
        MapNode(step, "selection_file", name)
        for step, name in ((MaskMaps(), "mask"), (EncodeCovariates(), "encode"))
    )
    each = ["matrix", "analysis_file"]
    fit, validate = MapNode(FitSIDeR(), each, "fit"), MapNode(CrossValidate(), each, "validate")
    fit.iterables = "C", [0.1, 10]
    draw = MapNode(WeightsToNifti(), [*each, "results_files"], "draw")
    sink = Node(DataSink(base_directory=os.path.abspath("kept"), parameterization=False), "sink")
    nodes = run_graph(
        (collect, mask, [("selection_file", "selection_file")]),
        (mask, encode, [("selection_file", "selection_file")]),
        *((mask, node, [("matrix", "matrix")]) for node in (fit, validate, draw)),
        *((encode, node, [("analysis_file", "analysis_file")]) for node in (fit, validate, draw)),
        (fit, draw, [("results_file", "results_files")]),
        (fit, sink, [("results_file", "all.@fit")]),
        (validate, sink, [("results_file", "all.@validate")]),
    )
    drawn = [
        [load(own) for (own,) in n.result.outputs.weight_maps] for n in nodes if n.name == "draw"
    ]
    assert np.abs(drawn[0][0] - drawn[1][0]).max() > 1e-3
    for first, reversed_ in drawn:
        np.testing.assert_allclose(first, -reversed_, atol=1e-5)
    assert len(list(Path("kept").rglob("*.npz"))) == 6
    for path in (path for path in Path("lab").rglob("*.*") if path.is_file()):
        assert path.suffix in (
            ".json",
            ".tsv",
            ".gz",
            ".npy",
            ".npz",
            ".pklz",
            ".rst",
            ".html",
            ".js",
        )
        if path.suffix == ".npz":
            assert all(values.dtype != object for values in np.load(path).values())


def test_a_map_node_over_a_parameter_and_over_methods(table):
    both, _ = prepared()
    node = MapNode(CrossValidate(**both), ["methods", "C"], "each", base_dir=os.getcwd())
    node.inputs.trait_set(methods=["sider", "svm"], C=[2, 1e-3])
    expected = [
        CrossValidate(methods=m, C=C, **both).run().outputs.scores
        for m, C in (("sider", 2), ("svm", 1e-3))
    ]
    assert node.run().outputs.scores == expected
