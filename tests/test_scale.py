"""Many regions, conditions and permutations: the shares of the work, limits and progress."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    BLOB,
    SHAPE,
    analysis_of,
    crossed,
    fold_of,
    image_of,
    load,
    own_table,
    run,
    save,
    score,
    simulate,
    write_maps,
    write_table,
)

from sidernipype.evaluation.permutations import null_scores
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.utils import progress
from sidernipype.workflows.progress import Underway
from sidernipype.workflows.run import run_level


@pytest.mark.slow
def test_a_large_atlas_gives_the_same_regions_in_any_number_of_jobs(tmp_path, out, monkeypatch):
    write_maps(tmp_path, 16, n_runs=2)
    labels = 1 + np.arange(np.prod(SHAPE)).reshape(SHAPE) // 14
    options = {
        "atlas": save(tmp_path / "many.nii", labels),
        "searchlight": 4,
        "repeats": None,
        "permutations": 199,
    }
    results = run(tmp_path / "maps.tsv", out, **options)
    regions, spheres = own_table(out, "regions"), load(image_of(out, "accuracyp", "searchlight"))
    assert set(regions.query("p_fwe <= 0.05")["region"]) == set(labels[BLOB].ravel())
    assert "In place of sider" in results.report.read_text()

    monkeypatch.setattr("sidernipype.analysis.regions._PER_JOB", {True: 15})
    monkeypatch.setattr("sidernipype.analysis.searchlight._WORK_PER_JOB", 4e6)
    monkeypatch.setattr("sidernipype.analysis.decoding._TARGETS_PER_JOB", 3e5)
    again = run(tmp_path / "maps.tsv", out, **options, nprocs=2)
    pd.testing.assert_frame_equal(own_table(out, "regions"), regions)
    pd.testing.assert_frame_equal(again.scores, results.scores)
    assert np.array_equal(load(image_of(out, "accuracyp", "searchlight")), spheres)


def test_a_very_large_study_gets_fewer_repeats_only_if_its_test_needs_no_folds(
    tmp_path, out, monkeypatch
):
    for limit in ("_FULLY_REPEATED", "_FEW_MAPS"):
        monkeypatch.setattr(f"sidernipype.analysis.lineup.{limit}", 10)
    write_maps(tmp_path, 12)
    lineups = (
        analysis_of(tmp_path / "maps.tsv", method=own).lineup for own in ("sider", ["sider", "svm"])
    )
    assert [own.scheme.repeats for own in lineups] == [2, 10]
    results = run(tmp_path / "maps.tsv", out, repeats=None, permutations=99)
    assert score(results, column="p_value") <= 0.05
    assert "With so many maps" in results.report.read_text()


def test_the_repeats_shares_of_the_null_add_up():
    fold, scheme = fold_of(*simulate(0)), Scheme(3, 3)
    parts = [
        null_scores(fold, Recipe("sider"), scheme, 0, 9, own)
        for own in (slice(2), slice(2, 2), slice(2, 3))
    ]
    assert sum(parts) == pytest.approx(null_scores(fold, Recipe("sider"), scheme, 0, 9))


@pytest.mark.parametrize("effect", [0, 1])
def test_many_conditions_are_tested_in_closed_form(tmp_path, out, effect):
    X, y, people, _ = simulate(0, 6, k=10, effect=effect, n_voxels=100)
    table = pd.DataFrame(X).add_prefix("f").assign(subject=people, condition=y)
    results = run(
        write_table(table, tmp_path / "maps.tsv"), out, features="f*", repeats=None, permutations=99
    )
    assert (score(results, column="p_value") <= 0.05) == effect
    assert "With so many maps or conditions" in results.report.read_text()


def test_what_cannot_fit_is_refused_at_once(tmp_path, refused, monkeypatch):
    def table(k):
        rows = crossed(4, condition=range(k)).rename(columns={"person": "subject"})
        return write_table(rows.assign(f1=1.0, f2=2.0, f3=3.0), tmp_path / "maps.tsv")

    assert "Raise --mem" in refused(64, table(150), "--features", "f*", "--mem", "1G")
    assert "Raise --mem" in refused(
        64, table(2), "--features", "f*", "--mem", "1G", "--permutations", 10**7
    )
    assert "the limit is 200" in refused(65, table(201), "--features", "f*")
    monkeypatch.setattr("sidernipype.datasets.features.MOST_FEATURES", 2)
    assert "more features than the limit" in refused(65, table(3), "--features", "f*")


def test_nested_loops_make_one_rising_share(monkeypatch):
    monkeypatch.setattr(progress, "INTERVAL", -1)
    heard = []
    with progress.listening(heard.append), progress.stage(0.2, 1):
        for _ in progress.tracked("ab"):
            list(progress.tracked(iter("cd"), 2))
    assert heard == pytest.approx([0.2, 0.2, 0.2, 0.4, 0.6, 0.6, 0.8])


@pytest.mark.parametrize("nprocs", [1, 2])
def test_a_step_says_how_far_it_is_from_any_process(tmp_path, out, monkeypatch, nprocs):
    monkeypatch.setattr(progress, "INTERVAL", -1)
    monkeypatch.setattr("sidernipype.workflows.schedulers.INTERVAL", 0.001)
    write_maps(tmp_path)
    heard = []
    options = {"nprocs": nprocs, "permutations": 0}
    run_level(
        tmp_path / "maps.tsv",
        out,
        "group",
        options,
        lambda step: heard.append((step.doing, step.done)),
    )
    shares = [done for doing, done in heard if doing.endswith("cross-validating sider")]
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1) and len(set(shares)) > 3


def test_without_a_terminal_a_long_step_gets_lines_with_the_time_left():
    step = Underway(2, 5, "masking")
    assert (step.line(), step.line()) == ("[2/5] masking", "")
    step.started, step.done = step.started - 10, 0.25
    assert (step.line(), step.line()) == ("[2/5] masking: 25%, about 30 s left", "")
