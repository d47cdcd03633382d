"""A library of other experiments helps where it is alike, costs nothing where it is not, and never leaks."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import (
    SHAPE,
    accuracy,
    crossed,
    decisions,
    fold_of,
    image_of,
    load,
    read_table,
    run,
    save,
    score,
    write_table,
)
from sklearn.base import clone

from sidernipype import Library, SIDeR, apply_model
from sidernipype.evaluation.permutations import null_scores, p_values
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.interfaces import (
    CollectMaps,
    CrossValidate,
    EncodeCovariates,
    LearnLibrary,
    MaskMaps,
)
from sidernipype.learning.prior import _KAPPA_EACH, _MOST_SHIFT
from sidernipype.workflows import init_sider_wf


def experiment(seed, n_people, n_features=60, conditions="ab", effect=1.0, runs=1):
    """People differ along 20 directions, and conditions along 4, which all experiments share."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    people, contrasts = (world.normal(size=(n, n_features)) for n in (20, 4))
    people *= (60 / n_features) ** 0.5
    table = crossed(n_people, run=range(1, runs + 1), condition=list(conditions))
    means = rng.normal(size=(len(conditions), 4))
    means = (
        effect
        * (means - means.mean(axis=0))
        / np.linalg.norm(means - means.mean(axis=0))
        * len(means) ** 0.5
    )
    X = rng.normal(size=(len(table), n_features)) + 0.7 * rng.normal(size=(len(table), 20)) @ people
    X += 0.5 * rng.normal(size=(n_people, 20))[table["person"]] @ people
    X += 2.5 * means[pd.factorize(table["condition"])[0]] @ contrasts / n_features**0.5
    return table.rename(columns={"person": "subject"}).assign(experiment=f"e{seed}"), X


def public(n_features=60, n=6):
    tables, maps = zip(*(experiment(100 + s, 12, n_features, "uvwx", 3) for s in range(n)))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(subject=table["experiment"] + table["subject"].astype(str)), np.vstack(maps)


def learned(table, X):
    return Library.learn(
        X, table["condition"], subjects=table["subject"], experiments=table["experiment"]
    )


def as_features(path, table, X):
    return write_table(table.join(pd.DataFrame(X).add_prefix("f")), path)


def as_images(folder, table, X):
    paths = [save(folder / f"{n}.nii", own.reshape(-1, 9, 7)) for n, own in enumerate(X)]
    return write_table(table.assign(path=paths), folder / "maps.tsv")


def mean_accuracy(library, n_features=60, effect=2.0, n_studies=12):
    scores = []
    for seed in range(n_studies):
        table, X = experiment(seed, 106, n_features, effect=effect)
        y, people = table["condition"], table["subject"]
        model = SIDeR(library=library).fit(X[:12], y[:12], subjects=people[:12])
        scores.append(model.score(X[12:], y[12:]))
    return np.mean(scores)


@pytest.mark.parametrize("n_features", [60, 1200])
def test_an_alike_library_helps_and_another_costs_nothing(n_features):
    (table, X), rng = public(n_features), np.random.default_rng(999)
    alone = mean_accuracy(None, n_features)
    assert mean_accuracy(learned(table, X), n_features) > alone + 0.08
    assert mean_accuracy(learned(table.assign(condition=None), X), n_features) > alone + 0.03
    for other in (rng.normal(size=X.shape), X[:, rng.permutation(n_features)]):
        assert mean_accuracy(learned(table, other), n_features) > alone - 0.01


@pytest.mark.parametrize("n_features", [60, 1200])
def test_the_kernel_is_the_formula_written_out_on_the_features(n_features):
    (table, X), library = experiment(0, 40, n_features, effect=6), learned(*public(n_features))
    X += np.random.default_rng(0).normal(size=(40, 1))[table["subject"]]
    prior = fold_of(
        X := X - X.mean(axis=0),
        table.index.to_numpy() % 2,
        table["subject"].to_numpy(),
        library=library,
    ).prior
    own, U, eye = library.summary, library.directions.astype(float), np.eye(n_features)
    noise, contrasts = (
        U.T @ own.noise @ U,
        (own.contrasts @ U).T * own.weights @ (own.contrasts @ U),
    )
    size, seen = 60 if n_features == 60 else 200, 24 / 36
    means = X.reshape(-1, 2, n_features).mean(axis=1)
    share = np.mean(means.mean(axis=1) ** 2) / np.mean(means**2) - 3 / n_features
    shift = max(share, 0) / _MOST_SHIFT
    W = eye / 2 + size / 2 * noise / np.trace(noise) + shift / n_features
    B = (1 - seen) * eye + seen * size * contrasts / np.trace(contrasts)
    expected = X @ np.linalg.solve(W + 2 * _KAPPA_EACH * W @ np.linalg.solve(B, W), X.T)
    rows = np.arange(len(X))
    np.testing.assert_allclose(
        prior.kernel(prior.metric(rows), rows), expected, atol=1e-3 * expected.max()
    )


def test_units_order_and_saving_change_nothing(tmp_path):
    (table, X), (own, maps) = public(), experiment(0, 8)
    frame, names = pd.DataFrame(maps).add_prefix("f"), [f"f{n}" for n in range(60)]
    expected = SIDeR(library=learned(table, X)).fit(maps, own["condition"])
    scales = 10.0 ** (table.index.to_numpy() // 48 - 3)[:, None]
    learned(table, pd.DataFrame(X * scales, columns=names).iloc[:, ::-1]).save(tmp_path / "library")
    model = clone(SIDeR(library=Library.load(tmp_path / "library"))).fit(frame, own["condition"])
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-3 * expected.coef_.max())
    np.testing.assert_allclose(
        maps @ model.coef_[0] + model.intercept_, model.decision_function(frame), atol=1e-4
    )
    with pytest.raises(ValueError, match="has 60 features"):
        model.fit(maps[:, :50], own["condition"])


def test_noise_stays_at_chance_and_p_values_are_calibrated():
    library, scores, found = learned(*public()), [], []
    for seed in range(40):
        table, X = experiment(seed, 10, effect=0, runs=2)
        fold = fold_of(X, table.index.to_numpy() % 2, table["subject"].to_numpy(), library=library)
        scores.append(accuracy(fold))
        found.append(p_values(scores[-1], null_scores(fold, Recipe("sider"), Scheme(5, 1), 0, 39)))
    assert abs(np.mean(scores) - 0.5) < 0.05 and np.mean(np.array(found) <= 0.1) <= 0.2


@pytest.fixture
def tables(tmp_path):
    return as_features(tmp_path / "lab.tsv", *experiment(0, 10, effect=2)), as_features(
        tmp_path / "public.tsv", *public()
    )


def test_the_command_reports_the_gain_and_a_saved_library_gives_the_same(tables, tmp_path, out):
    (lab, library), saved = tables, tmp_path / "kept" / "library.sider"
    results = run(lab, out, features="f*", library=library, save_library=saved, repeats=2)
    gains = pd.read_csv(out / "group/e0/library.tsv", sep="\t").set_index("score")
    column = "single_map_accuracy"
    assert gains["gain"][column] == pytest.approx(
        score(results, column=column) - score(results, "sider-alone", column)
    )
    assert (
        len(gains) == 3 and gains["gain"][column] > 0.05 and (gains["ci_low"] < gains["gain"]).all()
    )
    assert "288 maps of 72 people in 6 experiments" in results.report.read_text()
    library.unlink()
    np.testing.assert_allclose(
        decisions(run(lab, out, features="f*", library=saved, repeats=2)),
        decisions(results),
        atol=1e-4,
    )
    np.testing.assert_allclose(
        decisions(run(lab, out, features="f*", repeats=2)),
        decisions(results, "sider-alone"),
        atol=1e-3,
    )
    assert not any(name.startswith("maps") for name in zipfile.ZipFile(saved).namelist())
    # A checksum may hold these characters by chance.
    assert "e100" not in re.sub(r"[0-9a-f]{16}", "", str(Library.load(saved).about))


@pytest.mark.parametrize("kind", ["features", "images", "reduced"])
def test_the_model_gives_the_decisions_for_unlabelled_maps(tmp_path, out, kind):
    n_features, options = (60, {"features": "f*"}) if kind == "features" else (18 * 63, {})
    table, X = experiment(0, 10, n_features)
    table = table.assign(condition=table["condition"][:16], age=table["subject"] % 5)
    write, suffix = (as_features, ".tsv") if kind == "features" else (as_images, "")
    if kind == "reduced":
        options["reduce"] = save(
            tmp_path / "maps.nii", np.random.default_rng(0).random((18, 9, 7, 30))
        )
    lab, library = (
        write(tmp_path / f"lab{suffix}", table, 30 * X + 9),
        write(tmp_path / f"public{suffix}", *public(n_features, 2)),
    )
    new = run(lab, out, library=library, **options).predictions.query(
        "method == 'sider' and fold.isna()"
    )
    (model,) = (path for path in out.glob("group/*/*stat-model*") if path.suffix != ".json")
    np.testing.assert_allclose(
        apply_model(model, lab)["decision"][16:], new["decision"], atol=2e-3, rtol=2e-3
    )


@pytest.mark.parametrize("link", ["table", "dataset", "copy", "family"])
@pytest.mark.slow
def test_a_held_out_persons_library_maps_change_nothing_for_them(tmp_path, out, refused, link):
    """The library has the target's people in three other experiments, and may have the target too."""
    parts = [experiment(seed, 8, conditions="ab" if seed == 0 else "uvw") for seed in range(4)]
    table, X = (
        pd.concat([own for own, _ in parts], ignore_index=True),
        np.vstack([own for _, own in parts]),
    )
    table = table.assign(dataset="ours") if link in ("dataset", "family") else table
    changed, is_target = (
        (table["subject"] == 3) & (table["experiment"] != "e0"),
        table["experiment"] == "e0",
    )
    if link == "family":
        table = table.assign(family=table["subject"], subject=table["subject"] + 100 * ~is_target)
    lab = tmp_path / ("library.tsv" if link == "table" else "lab.tsv")
    found = []
    for labels in (
        table["condition"],
        table["condition"].mask(changed, np.roll(table["condition"], 1)),
    ):
        own = table.assign(condition=labels)
        as_features(lab, own[is_target], X[is_target])
        kept = ~is_target | (link in ("table", "copy"))
        library = as_features(tmp_path / "library.tsv", own[kept].reset_index(drop=True), X[kept])
        results = run(
            lab, out, features="f*", task="e0", library=library, save_library=tmp_path / "saved.npz"
        )
        found.append(results.predictions.query("method == 'sider'").set_index("subject"))
    together = found[0]["fold"] == found[0]["fold"]["3"].iloc[0]
    differences = (found[0]["decision"] - found[1]["decision"]).abs()
    assert differences[together].max() < 1e-5 < 1e-3 < differences[~together].max()
    assert "72 maps of 8 people in 3 experiments" in results.report.read_text()
    message = refused(
        65, lab, "--features", "f*", "--task", "e0", "--library", tmp_path / "saved.npz"
    )
    assert "could not be left out" in message


@pytest.mark.parametrize("is_4d", [False, True])
def test_reducing_images_gives_the_result_of_their_features(tables, tmp_path, out, is_4d):
    (lab, library), (table, X) = tables, experiment(0, 10, effect=2)
    labels = np.arange(8 * 63).reshape(SHAPE) // 8 % 61
    parts = (
        np.stack([labels == n + 1 for n in range(60)], -1)
        + is_4d * np.random.default_rng(0).random((*SHAPE, 60)) / 9
    )
    (tmp_path / "atlas.txt").write_text("".join(f"f{n}\n" for n in range(60)))
    atlas = save(tmp_path / "atlas.nii", parts if is_4d else labels)
    images = as_images(tmp_path / "images", table, X @ parts.reshape(-1, 60).T)
    expected = decisions(run(lab, out, features="f*", library=library))
    np.testing.assert_allclose(
        decisions(run(images, out, reduce=atlas, library=library)), expected, atol=2e-3
    )
    weights = (
        pd.read_csv(out / "group/e0/weights.tsv", sep="\t")
        .query("method == 'sider'")
        .set_index("feature")
    )
    np.testing.assert_allclose(load(image_of(out))[labels == 8], weights["weight"]["f7"], rtol=1e-4)


def test_a_library_that_does_not_fit_is_refused_with_what_differs(tables, tmp_path, refused):
    (lab, library), (table, X) = tables, experiment(0, 6, 504)
    images = as_images(tmp_path / "images", table.assign(space="MNI152NLin6Asym"), X)
    other = as_images(tmp_path / "other", table.assign(space="MNI305"), X + 1)
    assert "--reduce" in refused(65, images, "--library", library)
    assert "'MNI305'" in refused(65, images, "--library", other)
    write_table(read_table(library).rename(columns=lambda name: name.replace("f", "fx")), library)
    assert "0 of the target's 60 features" in refused(
        65, lab, "--features", "f*", "--library", library
    )
    for code, options, words in (
        (65, ["--library", lab], "no maps but the analysis's own"),
        (64, ["--library", library, "--preset", "published"], "no part of the papers"),
        (64, ["--library", library, "--method", "svm"], "Only sider"),
        (64, ["--save-library", "a.npz"], "needs a --library"),
        (73, ["--library", library, "--save-library", lab], "no saved library"),
    ):
        assert words in refused(code, lab, "--features", "f*", *options)
    np.savez(tmp_path / "other.npz", a=1)
    assert "not a saved library" in refused(65, images, "--library", tmp_path / "other.npz")
    learned(*public()).save(tmp_path / "features.npz")
    assert "Give --reduce" in refused(65, images, "--library", tmp_path / "features.npz")


@pytest.mark.slow
def test_a_study_file_a_workflow_and_the_interfaces_agree(tables, tmp_path, out, monkeypatch):
    (lab, library), quick = tables, {"repeats": 1, "permutations": 0}
    (study := tmp_path / "study.toml").write_text(
        'features = "f*"\nlibrary = "public.tsv"\nexperiments.lab.path = "lab.tsv"'
    )
    expected = score(run(study, out, work_dir=tmp_path / "work"))
    workflow = init_sider_wf(features="f*", library=library, **quick)
    workflow.base_dir, workflow.inputs.inputnode.in_files = tmp_path / "work", lab
    (node,) = (node for node in workflow.run() if node.name == "report")
    assert float(read_table(node.result.outputs.scores)["balanced_accuracy"][0]) == expected
    monkeypatch.chdir(tmp_path)
    learned_file = LearnLibrary(library=library, features="f*").run().outputs.library_file
    selection = CollectMaps(input=lab, features="f*").run().outputs.selection_file
    for inputs in ({"library_file": learned_file}, {"library": library}):
        masked = MaskMaps(selection_file=selection, **inputs).run().outputs
        analysis = (
            EncodeCovariates(selection_file=masked.selection_file, **quick)
            .run()
            .outputs.analysis_file
        )
        scores = CrossValidate(matrix=masked.matrix, analysis_file=analysis).run().outputs.scores
        assert scores["sider"] == pytest.approx(expected) and scores["sider-alone"] < expected
    table, X = public()
    as_features(library, table, np.random.default_rng(999).normal(size=X.shape))
    results = run(study, out, work_dir=tmp_path / "work")
    assert (
        score(results) == score(results, "sider-alone")
        and "hardly used" in results.report.read_text()
    )


@pytest.mark.slow
def test_real_studies(shared, out):
    folders = sorted(shared.glob("studies/*/"))
    options = {
        "features": "f_*",
        "conditions": ["successful_stop", "go_non-critical"],
        "repeats": 3,
    }
    results = run(shared / "studies/ds017A", out, library=folders, **options)
    assert (
        score(results, column="single_map_accuracy")
        > score(results, "svm", "single_map_accuracy") + 0.05
    )


def test_held_out_maps_hardly_change_the_fit():
    """Otherwise cross-validation would promise more than the model gives on new people."""
    (table, X), library = experiment(0, 8, 400, "abcdefgh", 12), learned(*public(400))
    X += np.random.default_rng(999).normal(size=400)
    y, people = table.index.to_numpy() % 8, table["subject"].to_numpy()
    fold, test = fold_of(X, y, people, library=library).hold_out(np.arange(4))
    single = Recipe("sider").fit(fold).single[fold.n_train :, :, 0]
    model = SIDeR(library=library).fit(X[32:], y[32:], subjects=people[32:])
    np.testing.assert_allclose(single, model.decision_function(X[test]), atol=0.5)
