"""What is not the label must not pass for it: sites, covariates, coverage, units and relatives."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import (
    BLOB,
    EXAMPLES,
    accuracy,
    crossed,
    decisions,
    fold_of,
    image_of,
    load,
    own_table,
    patients,
    run,
    save,
    score,
    simulate,
    write_study,
)

from sidernipype import UserError, apply_model
from sidernipype.evaluation.permutations import Relabelling
from sidernipype.learning.registry import METHODS


def lopsided_sites(column="site"):
    """The north recruited most of the patients. The other site's name was left blank."""
    table = patients(60)
    north = (table["condition"] == "patient") == (table["person"] >= 12)
    return table.assign(**{column: np.where(north, "north", None)}), north


@pytest.mark.parametrize("column", ["site", "Scanner ID"])
def test_a_site_is_a_covariate_by_default(tmp_path, out, column):
    table, north = lopsided_sites(column)
    path = write_study(tmp_path, table, 8 * north, offset=0)
    results = run(path, out, searchlight=5, permutations=39)
    assert results.scores["balanced_accuracy"].max() < 0.65
    assert load(image_of(out, "accuracy", "searchlight"))[BLOB].mean() < 0.62
    assert load(image_of(out, "patternp")).min() > 0.05
    applied = apply_model(image_of(out, "model"), list(results.maps["path"]))["decision"]
    assert abs(np.corrcoef(applied, north)[0, 1]) < 0.2
    assert score(run(path, out, covariates="none")) > 0.75
    assert score(run(path, out, preset="published", search="none")) > 0.7


def test_an_effect_survives_the_removal_of_a_lopsided_site(tmp_path, out):
    table, north = lopsided_sites()
    signal = north + 3 * (table["condition"] == "patient")
    assert score(run(write_study(tmp_path, table, signal, offset=0), out)) > 0.9


@pytest.mark.parametrize("method", [name for name, m in METHODS.items() if m.sources != "required"])
def test_no_method_decodes_reaction_time(method):
    scores = []
    for seed in range(4):
        X, y, people, runs = simulate(seed, 12, 3, n_voxels=60)
        rng = np.random.default_rng(seed)
        time = 2 * rng.normal(size=12)[people] + 2 * y + rng.normal(size=72)
        X[:, :20] += time[:, None]
        known = ({"covariates": time[:, None] / time.std()}, {})
        scores.append([accuracy(fold_of(X, y, people, runs, **k), method, 3) for k in known])
    removed, kept = np.mean(scores, axis=0)
    assert 0.4 < removed < 0.58
    assert kept > 0.58 or method == "smida"


def test_a_covariate_is_removed_in_regions_and_spheres(tmp_path, out):
    table = crossed(16, run=[1, 2, 3], condition=["easy", "hard"])
    rng = np.random.default_rng(0)
    table["rt"] = rng.normal(size=16)[table["person"]] + 2 * (table["condition"] == "hard")
    table["rt"] += rng.normal(size=96)
    path, halves = write_study(tmp_path, table, 2 * table["rt"]), np.ones((8, 9, 7))
    halves[4:] = 2
    options = {"atlas": save(tmp_path / "halves.nii", halves), "searchlight": 5, "permutations": 39}
    for covariates, found in (([], True), (["rt"], False)):
        run(path, out, covariates=covariates, **options)
        assert (own_table(out, "regions")["p_fwe"].min() <= 0.05) == found
        assert (load(image_of(out, "accuracyp", "searchlight")).min() <= 0.05) == found
        assert (load(image_of(out, "patternp")).min() <= 0.05) == found


def test_a_label_that_a_site_or_covariate_determines_is_refused(tmp_path, refused):
    table = crossed(12, event=["go", "stop"])
    table["site"], table["speed"] = table["person"] % 2, table.index % 2 * 3 + table["person"]
    path = write_study(tmp_path, table.assign(condition=table["event"] + table["site"].astype(str)))
    assert "'site' determines the label, or one side" in refused(65, path, "--dry-run")
    path = write_study(tmp_path, table.assign(condition=table["event"]))
    assert "'speed' determines the label" in refused(65, path, "--covariates", "speed")
    assert "one or the other" in refused(64, path, "--covariates", "speed", "none")


@pytest.mark.parametrize("n_cropped", [5, 18])
def test_missing_coverage_is_no_value(tmp_path, out, n_cropped):
    """The same cropped maps must give the same result, however much activity they all share."""
    table, found = patients(40), []
    cropped = table.index[table["condition"] == "patient"][:n_cropped]
    for baseline in (0, 5):

        def crop(maps, baseline=baseline):
            maps += baseline
            maps[cropped, :, :, :2] = np.nan

        results = run(write_study(tmp_path, table, change=crop), out)
        found.append(decisions(results))
    np.testing.assert_allclose(*found, atol=1e-3)
    assert load(image_of(out))[:, :, :2].any() == (n_cropped == 5)


def test_a_shared_model_fills_a_gap_with_the_mean(tmp_path, out):
    table = crossed(8, condition=["a", "b"])
    run(
        write_study(
            tmp_path, table, 2 * (table["condition"] == "a"), change=lambda m: m.__iadd__(9)
        ),
        out,
    )
    model, values = image_of(out, "model"), load(tmp_path / "0.nii")
    mean = np.mean([load(tmp_path / f"{number}.nii") for number in range(16)], axis=0)
    gap = np.arange(7) < 2
    files = [
        save(tmp_path / f"new{i}.nii", np.where(gap, v, values)) for i, v in enumerate((0, mean))
    ]
    first, second = apply_model(model, files)["decision"]
    assert first == pytest.approx(second, abs=1e-3)
    sidecar = model.with_suffix("").with_suffix(".json")
    alone = [shutil.copy(path, tmp_path) for path in (model, sidecar)]
    with pytest.raises(UserError, match="Put that image beside the model"):
        apply_model(alone[0], files)
    older = {k: v for k, v in json.loads(sidecar.read_text()).items() if k != "MeanImages"}
    (tmp_path / sidecar.name).write_text(json.dumps(older))
    expected = older["Intercept"] + (load(model) * load(files[0])).sum()
    assert apply_model(alone[0], files)["decision"][0] == pytest.approx(expected, abs=1e-3)


def scaled_subject(folder, factor):
    table = crossed(12, run=[1, 2], condition=["a", "b"])

    def scale(maps):
        maps[table["person"] == 6] *= factor

    return write_study(folder, table, 1.5 * (table["condition"] == "a"), change=scale)


@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_subject_in_other_units_is_refused_by_name(tmp_path, refused, factor):
    assert "subject 's06' seem to be in other units" in refused(
        65, scaled_subject(tmp_path, factor)
    )


def test_a_far_subject_is_named_and_spoils_nobody_else(tmp_path, out, caplog):
    before = score(run(scaled_subject(tmp_path, 1), out))
    assert "further" not in caplog.text
    assert score(run(scaled_subject(tmp_path, 8), out)) > before - 0.05 > 0.8
    assert "than the others: s06 (" in caplog.text


def folds_per(results, groups):
    held = results.predictions.assign(
        group=results.predictions["subject"].str[1:].astype(int).map(groups)
    )
    return held.groupby(["repeat", "group"])["fold"].nunique().max()


def test_relatives_stay_in_one_fold(tmp_path, out, refused):
    """These share too little to be found by their maps."""
    table = patients(24)
    path = write_study(
        tmp_path, table.assign(Family_ID=table["person"] // 3, home=table["person"] % 6)
    )
    assert folds_per(run(path, out), lambda person: person // 3) == 1
    assert folds_per(run(path, out, family="none"), lambda person: person // 3) > 1
    assert folds_per(run(path, out, family="home"), lambda person: person % 6) == 1
    assert "has 8 families" in refused(64, path, "--folds", 10)
    table = crossed(8, condition=["a", "b"])
    path = write_study(tmp_path, table.assign(family=table["condition"]))
    assert "in several families" in refused(65, path)


def test_families_are_relabelled_and_searched_as_one():
    X, _, people, _ = simulate(0, 24, between=True)
    families = people // 2
    y = np.where(families < 8, families % 2, people % 2)  # eight concordant pairs, four discordant
    fold = fold_of(X, y, people, families=families)
    drawn = Relabelling(fold).draw(50, 0)[0]
    np.testing.assert_array_equal(drawn[::2] == drawn[1::2], np.tile(np.arange(12) < 8, (50, 1)).T)
    assert drawn.std(axis=1).all()
    inner, _ = fold.hold_out([0, 5])
    assert set(inner.people[inner.n_train :]) == {0, 1, 4, 5}
    for own in inner.deal(3, np.random.default_rng(0)):
        assert set(own) == set(own ^ 1)


def test_one_person_under_two_labels(tmp_path, out, caplog):
    table = patients(40)
    results = run(write_study(tmp_path, table, shared=table["person"] % 30), out)
    assert folds_per(results, lambda person: person % 30) == 1
    assert "s00 and s30; s01 and s31" in caplog.text


def test_a_few_patients_with_a_large_effect_are_not_one_person(tmp_path, out, caplog):
    table = crossed(24, run=[1])
    table["condition"] = np.where(table["person"] < 4, "patient", "control")

    def add(maps):
        maps[:4, :3] += 5

    assert score(run(write_study(tmp_path, table, offset=0, change=add), out)) == 1
    assert "alike" not in caplog.text


@pytest.mark.slow
def test_no_real_subjects_are_taken_for_one_person(shared, out, caplog):
    run(EXAMPLES / "public", out, task="word", source=["letter", "manual"])
    run(shared / "pain_rejection/maps.tsv", out, task="social", source="physical")
    tasks = list(pd.read_csv(shared / "task_battery/maps.tsv", sep="\t")["experiment"].unique())
    run(shared / "task_battery/maps.tsv", out, task=tasks[:4])
    assert "alike" not in caplog.text and "further" not in caplog.text


def test_one_person_three_times_with_the_same_age(tmp_path, out):
    table = crossed(24, run=[1])
    who = np.maximum(table["person"], 2)
    results = run(
        write_study(tmp_path, table.assign(age=20 + who), shared=who), out, label_column="age"
    )
    assert folds_per(results, lambda person: max(person, 2)) == 1
