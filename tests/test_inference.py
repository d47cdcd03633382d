"""Significance, places in the brain, other labels, and models to share."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import (
    AFFINE,
    BLOB,
    SHAPE,
    fold_of,
    image_of,
    load,
    run,
    save,
    score,
    simulate,
    write_maps,
    write_table,
)
from scipy import stats

from benchmarks.calibration import prepared, significance
from benchmarks.questions import one_study
from sidernipype import UserError, apply_model
from sidernipype.cli import apply
from sidernipype.evaluation import statistics
from sidernipype.evaluation.closed import ClosedForm, searchlight
from sidernipype.evaluation.crossval import cross_validate
from sidernipype.evaluation.patterns import VoxelTest
from sidernipype.evaluation.permutations import Relabelling, null_scores, p_values
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme


@pytest.mark.parametrize(
    "design",
    [
        *("balanced", "three to one", "individual effects", "with a source", "twins"),
        *("8 noisier patients of 32", "group × condition", "a site has most patients"),
    ],
)
@pytest.mark.slow
def test_false_positives_come_at_the_nominal_rate(design):
    studies = pd.DataFrame(
        significance(*prepared(design, 0, seed), Scheme(3, 1, seed), 19, 0) for seed in range(20)
    )
    tests = studies[["score", "voxel", "region", "large atlas", "sphere"]].astype(float)
    assert (tests <= 0.05).sum().max() <= 5
    assert tests.mean().between(0.3, 0.85).all()


@pytest.mark.parametrize("between", [False, True])
@pytest.mark.slow
def test_predicting_a_number_from_noise(between):
    scheme, rows, spheres = Scheme(5, 1), [], []
    for seed in range(100):
        X, _, people, runs = simulate(seed, 24, 2, between=between, n_voxels=60)
        rng = np.random.default_rng([seed, 1])
        fold = fold_of(
            X, rng.normal(size=24)[people] + rng.normal(size=len(X)) * (not between), people, runs
        )
        decisions = cross_validate(fold, Recipe("sider"), scheme).decisions
        observed = statistics.estimate(fold, decisions)
        ((low, high),) = statistics.intervals(fold, [observed])
        null = null_scores(fold, Recipe("sider"), scheme, 0, 39)
        rows.append((observed.value, p_values(observed.value, null) <= 0.05, low <= 0 <= high))
        members = [np.arange(60).reshape(-1, 6)]
        _, scores, best = searchlight(ClosedForm(fold, None, 39, seed), X, members)
        spheres.append(p_values(scores.max(), best) <= 0.05)
    assert np.mean(spheres) < 0.1
    correlation, false_positives, covered = np.mean(rows, axis=0)
    assert correlation < 0.03
    assert false_positives < 0.1
    assert covered > 0.9


def test_relabelling_keeps_people_and_sites_whole():
    X, y, people, runs = simulate(0, 6, 3, k=3)
    for labels in Relabelling(fold_of(X, y, people, runs)).draw(5, 0)[0].T:
        assert len(set(zip(people, y, labels))) == len(set(zip(people, labels))) == 18
    X, y, people, runs = simulate(0, 12, 2, between=True)
    drawn = Relabelling(fold_of(X, y, people, sites=people // 5)).draw(20, 0)[0]
    assert (drawn[::2] == drawn[1::2]).all()
    assert (drawn != y[:, None]).any()
    assert all(
        (drawn[people // 5 == site].sum(axis=0) == y[people // 5 == site].sum()).all()
        for site in range(3)
    )


def test_intervals_and_comparisons():
    y, people = np.tile([0, 1], 12), np.arange(24) // 2
    hits = np.random.default_rng(0).random((2, 24, 3)) < [[[0.9]], [[0.6]]]
    fold, signs = fold_of(np.eye(24), y, people), 2.0 * y[:, None] - 1
    first, second = (
        statistics.estimate(fold, np.where(h, signs, -signs).T[..., None]) for h in hits
    )
    expected = stats.ttest_rel(*hits.reshape(2, 12, -1).mean(axis=2)).pvalue
    assert statistics.compare(first, second, 12)["paired_t_p_value"] == pytest.approx(expected)
    ((low, high),) = statistics.intervals(fold, [statistics.estimate(fold, signs[None])])
    assert 0.6 < low < 0.8 and high == pytest.approx(1)


@pytest.mark.parametrize("n_trials", [1, 10])
def test_a_better_score_never_gets_a_wider_interval(n_trials):
    people, runs, y = np.indices((12, n_trials, 2)).reshape(3, -1)
    fold, signs = fold_of(np.eye(len(y)), y, people, runs), 2.0 * y - 1
    rng, scores = np.random.default_rng(0), []
    for share in np.linspace(0.6, 1, 30):  # people differ more in some scores than in others
        hits = rng.random((3, 12, 1)) * (own := rng.random()) + rng.random(
            (3, 12, 2 * n_trials)
        ) * (1 - own)
        decisions = np.where(hits.reshape(3, -1) <= share, signs, -signs)[..., None]
        scores.append(statistics.estimate(fold, decisions))
    scores = sorted((s for s in scores if s.value > 0.5), key=lambda s: s.value)
    widths = np.diff(statistics.intervals(fold, scores))[:, 0]
    assert (np.diff(widths) < 1e-9).all() and widths[-1] < 0.8 * widths[0]


def voxel_p_values(X, fold, n, seed):
    test = VoxelTest(fold, n, seed)
    return test.p_values(map(test, np.array_split(X, 2, axis=1)))


def test_the_voxel_test_equals_a_literal_wild_bootstrap():
    """A sandwich t over people, with the whole model fitted anew to each flip of the residuals."""
    X, y, people, _ = simulate(0, 20, between=True, effect=1.0, n_voxels=30)
    X /= np.linalg.norm(X - X.mean(axis=0), axis=1)[:, None]  # so that people count alike
    age = np.random.default_rng(0).normal(size=20) + y
    null, full = np.c_[np.ones(20), age], np.c_[np.ones(20), age, y]
    weights = np.linalg.pinv(full)[2]

    def t(maps):
        errors = maps - full @ np.linalg.pinv(full) @ maps
        return np.abs(weights @ maps) / np.sqrt(weights**2 @ errors**2)

    left, rng = X - null @ np.linalg.pinv(null) @ X, np.random.default_rng(1)
    highest = np.array([t(rng.choice([-1, 1], (20, 1)) * left).max() for _ in range(2000)])
    ours = voxel_p_values(X, fold_of(X, y, people, covariates=age[:, None]), 2000, 0)[:, 0]
    np.testing.assert_allclose(
        ours, (highest * (20 / 19) ** 0.5 >= t(X)[:, None]).mean(axis=1), atol=0.04
    )
    assert ours.min() < 0.5


@pytest.mark.parametrize(
    ("between", "effect", "noisier"), [(False, 3, 1), (True, 4, 1), (True, 0, 2.5)]
)
def test_no_false_voxels_beside_an_effect_or_from_a_noisier_group(between, effect, noisier):
    false, found = [], []
    for seed in range(60):
        X, y, people, _ = simulate(seed, 32, between=between, n_voxels=300)
        y = 1 * (people < 8) if between else y
        X *= np.where(y, noisier, 1)[:, None]
        X[:, :30] += effect * y[:, None]
        p = voxel_p_values(X, fold_of(X, y, people), 99, seed)[:, 0]
        false.append(p[30:].min() <= 0.05)
        found.append(np.mean(p[:30] <= 0.05))
    assert np.mean(false) < 0.12
    assert np.mean(found) > 0.5 or not effect


def test_the_pattern_finds_the_effect_and_not_the_voxel_that_cancels_noise(tmp_path, out):
    rng, mask = np.random.default_rng(0), np.zeros(SHAPE)
    for name in write_maps(tmp_path, 30, n_runs=2, effect=3)["path"]:
        values, shared = load(tmp_path / name), 1.5 * rng.normal()
        values[BLOB] += shared
        values[4, 2, 1] = shared
        save(tmp_path / name, values)
    mask[4:7, 2:5, 1:4] = 1
    run(tmp_path / "maps.tsv", out, permutations=200, mask=save(tmp_path / "mask.nii", mask))
    weights, significant = load(image_of(out)), load(image_of(out, "patternp")) <= 0.05
    assert weights[4, 2, 1] == weights.min() < -0.5 * weights[BLOB].mean()
    assert significant[BLOB].all() and significant.sum() == 8
    assert load(image_of(out, "stability"))[BLOB].min() == 1
    (peak,) = pd.read_csv(out / "group/maps/peaks.tsv", sep="\t").itertuples()
    assert (peak.size, peak.x in (6, 10), peak.y in (-4, 0), peak.z in (-4, 0)) == (
        8,
        True,
        True,
        True,
    )


@pytest.mark.slow
def test_regions_and_searchlight(tmp_path, out, refused):
    write_maps(tmp_path, 12, n_runs=2)
    labels = np.ones((SHAPE[0] + 1, *SHAPE[1:]))
    labels[4:], labels[-1] = 2, 3
    atlas = save(tmp_path / "sides.nii.gz", labels)
    write_table(
        pd.DataFrame({"index": [1, 2, 3], "name": ["left", "right", "beyond"]}),
        tmp_path / "sides.tsv",
    )
    run(tmp_path / "maps.tsv", out, atlas=atlas, searchlight=5, permutations=99)
    regions = pd.read_csv(out / "group/maps/regions.tsv", sep="\t", index_col="region")
    assert regions["p_fwe"]["right"] <= 0.05 < regions["p_fwe"]["left"]
    assert (
        regions["voxels"]["beyond"] == 0
        and "empty within the mask" in (out / "report.html").read_text()
    )
    assert load(image_of(out, "accuracy", "siderAtlas"))[6, 0, 0] == pytest.approx(
        regions["balanced_accuracy"]["right"], abs=1e-5
    )
    significant = load(image_of(out, "accuracyp", "searchlight")) <= 0.05
    assert significant[BLOB].all() and not significant[:4].any()
    right = run(tmp_path / "maps.tsv", out, mask=save(tmp_path / "right.nii", labels == 2))
    assert score(right) == pytest.approx(regions["balanced_accuracy"]["right"])
    far = save(tmp_path / "far.nii", labels, AFFINE + 500 * np.eye(4, k=3))
    assert "their space" in refused(65, tmp_path / "maps.tsv", "--atlas", far)


def test_too_few_subjects_for_significance(tmp_path, out, caplog):
    write_maps(tmp_path, 5, effect=4)
    results = run(tmp_path / "maps.tsv", out, permutations=500)
    assert score(results, column="smallest_p") == 1 / 16
    assert score(results, column="p_value") == pytest.approx(1 / 16, abs=0.03)
    assert "Too few subjects for p < 0.05" in caplog.text


def test_a_diagnosis_and_an_age_from_participants(tmp_path, out):
    table = write_maps(tmp_path, 40, between=True, effect=3)
    ages = np.random.default_rng(0).uniform(20, 60, 40)
    for name, age in zip(table["path"], ages):
        save(tmp_path / name, load(tmp_path / name) + (np.arange(SHAPE[2]) == 0) * age / 8)
    people = table.assign(
        group=table["condition"].map({"a": "patient", "b": "control"}),
        age=ages,
        site=table.index // 10,
    )
    write_table(people[["subject", "group", "age", "site"]], tmp_path / "participants.tsv")
    path = write_table(table.drop(columns="condition"), tmp_path / "maps.tsv")
    results = run(path, out, label_column="group", covariates="site", permutations=39)
    assert list(results.scores["method"]) == ["sider", "svm"]
    assert score(results) > 0.8 and score(results, column="p_value") == 1 / 40
    results = run(path, out, label_column="age", covariates="site", permutations=99, searchlight=5)
    held = results.predictions.query("method == 'sider'")
    assert score(results, column="correlation") == pytest.approx(
        np.corrcoef(ages, held["decision"])[0, 1], abs=1e-4
    )
    assert score(results, column="correlation") > 0.8 and score(results, column="p_value") == 0.01
    assert (
        np.abs(apply_model(image_of(out, "model"), list(held["path"]))["predicted"] - ages).mean()
        < 6
    )
    assert load(image_of(out, "accuracyp", "searchlight"))[:, :, 0].min() == pytest.approx(0.01)


def test_the_dataset_itself_as_the_label(tmp_path, out):
    table = write_maps(tmp_path, 20, between=True, effect=4)
    path = write_table(table.assign(dataset=table["condition"]), tmp_path / "maps.tsv")
    assert set(run(path, out, label_column="dataset").predictions["condition"]) == {"a", "b"}


@pytest.mark.slow
def test_every_reported_score_is_at_chance_on_noise(tmp_path, out):
    rows = []
    for seed in range(6):
        write_maps(tmp_path, 32, n_runs=2, effect=0, seed=seed)
        results = run(tmp_path / "maps.tsv", out)
        shared = json.loads(next(out.glob("group/*/*stat-model*.json")).read_text())[
            "CrossValidated"
        ]
        columns = [score(results, column=name) for name in ("single_map_accuracy", "auc")]
        columns += list(results.scores["forced_choice_accuracy"])
        rows.append([*columns, shared["SingleMap"], shared["Centered"]])
    np.testing.assert_allclose(np.mean(rows, axis=0), 0.5, atol=0.08)


def test_a_rating_that_varies_within_people(tmp_path, out):
    table = write_maps(tmp_path, 12, n_runs=3)
    rating = (
        (table["condition"] == "a") * 3
        + np.random.default_rng(0).normal(size=72)
        + table["subject"].astype(int)
    )
    results = run(
        write_table(table.assign(rating=rating), tmp_path / "maps.tsv"),
        out,
        label_column="rating",
        permutations=99,
    )
    assert score(results, column="correlation") > 0.5 and score(results, column="p_value") == 0.01


@pytest.mark.parametrize(
    ("method", "conditions"),
    [("sider", "ab"), ("sider", "abc"), ("msl", "ab"), ("svm-pooled", "ab"), ("tca", "ab")],
)
def test_a_dot_product_with_the_model_gives_the_decisions(tmp_path, out, method, conditions):
    table = pd.concat(
        [write_maps(tmp_path, 9, conditions, seed=s, experiment=e) for s, e in enumerate("ts")],
        ignore_index=True,
    )
    for name in table["path"]:
        save(tmp_path / name, 40 * load(tmp_path / name) + 300)
    table.loc[(table["subject"] == "09") & (table["experiment"] == "t"), "condition"] = None
    new = run(
        write_table(table, tmp_path / "maps.tsv"), out, task="t", source="s", method=method
    ).predictions
    new = new[(new["method"] == method) & new["fold"].isna()]
    models = sorted(out.glob("group/*/*stat-model_statmap.nii.gz"))
    sidecars = [
        json.loads(path.with_suffix("").with_suffix(".json").read_text()) for path in models
    ]
    products = [
        [(load(p) * load(m)).sum() + s["Intercept"] for m, s in zip(models, sidecars)]
        for p in new["path"]
    ]
    np.testing.assert_allclose(np.max(products, axis=1), new["decision"], atol=1e-3)
    assert list(apply_model(models[-1], list(new["path"]))["predicted"]) == list(new["predicted"])


def test_applying_a_shared_model(demo, tmp_path, capsys):
    original = image_of(demo.output_dir, "model")
    model = shutil.copy(original, tmp_path / "ours.nii.gz")
    sidecar = json.loads(original.with_suffix("").with_suffix(".json").read_text())
    (tmp_path / "ours.json").write_text(json.dumps(sidecar))
    assert sidecar["CrossValidated"]["SingleMap"] == pytest.approx(
        score(demo, column="single_map_accuracy"), abs=1e-5
    )
    assert sidecar["CrossValidated"]["Centered"] > sidecar["CrossValidated"]["SingleMap"]
    maps = demo.maps.query("experiment == 'word'")
    from nilearn.image import resample_img

    for number, path in enumerate(maps["path"]):
        resample_img(path, np.diag([5.0, 5, 5]), interpolation="linear").to_filename(
            tmp_path / f"{number}.nii"
        )
    write_table(maps.assign(path=[f"{n}.nii" for n in range(len(maps))]), tmp_path / "new.tsv")
    assert apply([str(model), str(tmp_path / "new.tsv"), "--center"]) == 0
    predicted = [line.split("\t")[2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert (maps["condition"] == predicted).mean() > 0.85
    (tmp_path / "ours.json").write_text(json.dumps(sidecar | {"FormatVersion": 2}))
    with pytest.raises(UserError, match="format 2"):
        apply_model(model, list(maps["path"]))


@pytest.mark.parametrize(
    "design", ["--folds site, patients", "--weights, pairs", "--weights, patients"]
)
def test_the_other_questions_find_nothing_in_noise(design):
    p = np.array([one_study(design, 0, seed)["p"] for seed in range(40)])
    assert np.mean(p <= 0.05) <= 0.15 and 0.4 < p.mean() < 0.7
