"""BIDS derivatives and their covariates, through PyBIDS."""

import json
import re

import pandas as pd
import pytest
from bids import BIDSLayout, BIDSLayoutIndexer
from helpers import EXAMPLES, analysis_of, command, derivative, run, write_maps, write_table

from sidernipype import UserError

MAP = "{s}/func/{s}_task-x_{c}_stat-z"


def test_fitlins_takes_one_level_and_one_statistic(tmp_path):
    runs = [
        f"node-run/{{s}}/{{s}}_task-x_run-{r}_{{c}}_stat-{s}"
        for r in (1, 2)
        for s in ("z", "t", "effect", "p", "variance")
    ]
    root = derivative(
        tmp_path / "task-old/ds/derivatives/fitlins",
        *runs,
        "node-subject/{s}/{s}_{c}_stat-z",
        "node-group/{c}_stat-z",
    )
    for path in (root, root.parents[1]):
        analysis = analysis_of(path, conditions=["successful stop", "failed stop"])
        assert (analysis.selection.name, len(analysis.maps)) == ("x", 20)
        assert analysis.maps.path.str.contains("node-run/.*stat-z").all()
    (filters := tmp_path / "filter.json").write_text(json.dumps({"bold": {"run": 2}}))
    assert (
        analysis_of(root, stat="effect", bids_filter_file=filters)
        .maps.path.str.contains("run-2.*effect")
        .all()
    )


def test_nilearn_glm_sessions_and_spaces(tmp_path):
    spaces = ("T1w", "MNI152NLin6Asym", "MNI152NLin2009cAsym_res-2", "MNI152NLin2009cAsym_res-1")
    root = derivative(
        tmp_path / "glm",
        *(f"{{s}}/{{s}}_ses-{n}_task-x_space-{s}_{{c}}_stat-z" for s in spaces for n in "ab"),
    )
    (root / "dataset_description.json").write_text('{"BIDSVersion": "1.9.0"}')
    maps = analysis_of(root).maps
    assert len(maps) == 20
    assert maps.path.str.contains("2009cAsym_res-2").all()
    assert set(analysis_of(root, space="MNI152NLin6Asym").maps.space) == {"MNI152NLin6Asym"}


def test_ties_are_errors_that_list_the_candidates(tmp_path, refused):
    for name in ("first", "second"):
        derivative(tmp_path / "ds/derivatives" / name, "{s}/{s}_task-x_{c}_stat-z")
    assert re.search("first.*second.*-d", refused(64, tmp_path / "ds"))
    assert (
        len(analysis_of(tmp_path / "ds", derivatives=tmp_path / "ds/derivatives/first").maps) == 10
    )
    root = derivative(
        tmp_path / "own", "{s}/{s}_task-x_desc-a_{c}_stat-z", "{s}/{s}_task-x_desc-b_{c}_stat-z"
    )
    assert re.search("desc-a.*desc-b", refused(65, root))
    root = derivative(tmp_path / "four", "{s}/{s}_task-x_{c}_stat-z", "{s}/{s}_task-x_{c}2_stat-z")
    assert re.search("4 conditions.*failedStop2.*--conditions", refused(64, root))
    assert "Found:" in refused(64, root, "--dry-run")


def test_results_inside_the_dataset_are_never_taken_for_maps(tmp_path):
    derivative(tmp_path / "derivatives/glm", "{s}/{s}_task-x_{c}_stat-z")
    for name in ("ours", "ours", "again"):
        assert len(run(tmp_path, tmp_path / "derivatives" / name).maps) == 10


def test_raw_data_alone_names_fmriprep(shared, refused):
    assert re.search("fMRIPrep.*-d", refused(66, shared / "openneuro/ds007"))


def test_maps_and_covariates_are_those_of_pybids_own_queries_and_collections():
    layout = BIDSLayout(EXAMPLES / "public", validate=False)
    maps = analysis_of(EXAMPLES / "public", task="word", source="letter").maps
    assert sorted(maps.path) == layout.get("filename", task=["word", "letter"], suffix="statmap")
    people = layout.get_collections("dataset", merge=True).to_df().set_index("subject")
    for row in maps.public.itertuples():
        entities = layout.get_file(row.path).entities
        assert (row.subject, row.experiment) == (f"sub-{entities['subject']}", entities["task"])
        assert [int(row.age), row.sex] == list(people.loc[entities["subject"], ["age", "sex"]])


def test_a_users_own_layout_decides_which_maps_there_are(out):
    indexer = BIDSLayoutIndexer(validate=False, ignore=["sub-03"])
    results = run(BIDSLayout(EXAMPLES / "lab", validate=False, indexer=indexer), out)
    assert sorted(set(results.maps["subject"])) == [f"sub-0{n}" for n in (1, 2, 4, 5, 6, 7, 8)]


def test_a_default_layout_has_no_maps_and_works_all_the_same():
    layout = BIDSLayout(EXAMPLES / "lab")
    assert not layout.get(suffix="statmap")
    assert len(analysis_of(layout).maps) == 32


def test_a_layouts_derivatives_may_lie_anywhere(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    layout = BIDSLayout(raw, validate=False, derivatives=EXAMPLES / "lab")
    assert len(analysis_of(layout).maps) == 32


def test_an_index_is_saved_and_then_trusted(tmp_path):
    root, index = derivative(tmp_path / "glm", MAP), tmp_path / "index"
    done = command(root, tmp_path / "out", "group", "--dry-run", "--bids-database-dir", index)
    assert done.returncode == 0 and not index.exists()
    assert len(analysis_of(root, bids_database_dir=index).maps) == 10
    assert len(BIDSLayout(database_path=index, validate=False).get(suffix="statmap")) == 10
    derivative(root, "{s}/ses-2/func/{s}_ses-2_task-y_{c}_stat-z")
    assert set(analysis_of(root, bids_database_dir=index).maps.experiment) == {"x"}
    for _ in range(2):  # Another dataset never gets this one's maps.
        assert len(analysis_of(EXAMPLES / "lab", bids_database_dir=index).maps) == 32
    root.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="may have moved"):
        analysis_of(tmp_path / "moved", bids_database_dir=index)


@pytest.mark.parametrize("name", ["sub-9/task-old_run-7", "a [b]*?#", "x::y", "code/.hidden"])
def test_the_folders_above_a_dataset_mean_nothing(tmp_path, name):
    root = derivative(tmp_path / name / "glm", MAP)
    write_table(pd.DataFrame({"participant_id": range(1, 6), "age": 30}), root / "participants.tsv")
    maps = analysis_of(root).maps
    assert (set(maps.experiment), set(maps.run), maps.people.nunique()) == ({"x"}, {""}, 5)
    assert set(maps.extra["age"]) == {"30"}


def test_links_in_a_dataset(tmp_path, refused):
    root = derivative(tmp_path / "glm", MAP)
    (root / "sub-02").rename(tmp_path / "elsewhere")
    (root / "sub-02").symlink_to(tmp_path / "elsewhere")
    (root / "sub-01/loop").symlink_to(root)
    (root / "latest").symlink_to(root)
    (tmp_path / "link").symlink_to(root)
    assert len(analysis_of(tmp_path / "link").maps) == 10
    (absent := next(root.glob("sub-03/func/*"))).unlink()
    absent.symlink_to("../../.git/annex/objects/gone")
    assert f"{absent.name} is a link to missing content" in refused(66, root)


def test_covariates_are_inherited_from_the_raw_dataset_and_its_sessions(tmp_path):
    patterns = (f"{{s}}/ses-{n}/func/{{s}}_ses-{n}_task-x_{{c}}_stat-z" for n in "ab")
    root = derivative(tmp_path / "derivatives/glm", *patterns)
    people = [f"sub-0{n}" for n in range(1, 6)]
    write_table(pd.DataFrame({"participant_id": people, "hand": "L"}), root / "participants.tsv")
    raw = pd.DataFrame({"participant_id": people, "hand": "R", "sex": "F", "age": 20})
    write_table(raw, tmp_path / "participants.tsv")
    for person in people:
        (tmp_path / person).mkdir()
        visits = pd.DataFrame({"session_id": ["ses-b", "ses-a"], "age": [32, 31]})
        write_table(visits, tmp_path / person / f"{person}_sessions.tsv")
    found = analysis_of(root).maps.public[["session", "age", "hand", "sex"]].drop_duplicates()
    assert found.to_numpy().tolist() == [["a", "31", "L", "F"], ["b", "32", "L", "F"]]


def test_a_condition_column_of_participants_is_kept(tmp_path, caplog):
    table = write_maps(tmp_path, 12)
    people = pd.DataFrame({"subject": range(1, 13), "condition": ["drug", "placebo"] * 6})
    write_table(people, tmp_path / "participants.tsv")
    path, arms = tmp_path / "maps.tsv", ["drug", "placebo"]
    assert analysis_of(path).selection.conditions == ["a", "b"]
    assert "participant_condition" in caplog.text
    assert analysis_of(path, label_column="participant_condition").selection.conditions == arms
    with pytest.raises(UserError, match="could mean"):
        analysis_of(path, label_column="condition")
    write_table(table[table["condition"] == "a"], path)
    assert analysis_of(path, label_column="condition").selection.conditions == arms
    write_table(table.drop(columns="condition"), path)
    assert list(analysis_of(path).maps.label[:3]) == ["drug", "drug", "placebo"]


def test_a_users_columns_never_clash_with_ours(tmp_path):
    write_maps(tmp_path, source="web", label="x", reason="paid", right="yes", found=range(16))
    analysis = analysis_of(tmp_path / "maps.tsv", covariates="source")
    assert (len(analysis.maps), set(analysis.maps.label)) == (16, {"a", "b"})
    assert set(analysis.maps.extra["reason"]) == {"paid"}


def test_halfpipe(tmp_path, refused):
    start = "{s}/func/task-x/{s}_task-x_"
    runs = [f"{start}run-{r}_feature-one_task{{c}}_stat-{s}" for r in (1, 2) for s in ("z", "dof")]
    derivative(
        tmp_path, *runs, start + "feature-one_task{c}_model-aggregate_contrast-intercept_stat-z"
    )
    analysis = analysis_of(tmp_path)
    assert (analysis.selection.conditions, set(analysis.maps.run)) == (
        ["failedStop", "successfulStop"],
        {"1", "2"},
    )
    derivative(tmp_path, runs[0].replace("one", "two"))
    assert re.search("feature-one.*feature-two", refused(65, tmp_path))
    (filters := tmp_path / "filter.json").write_text('{"feature": "two"}')
    assert len(analysis_of(tmp_path, bids_filter_file=filters).maps) == 10


def test_two_cohorts_are_two_templates(tmp_path, refused):
    root = derivative(tmp_path / "glm", "{s}_task-x_space-MNIPediatricAsym_cohort-2_{c}_stat-z")
    for name in ("MNIPediatricAsym", "MNIPediatricAsym:cohort-2", "MNIPediatricAsym+2"):
        assert len(analysis_of(root, space=name).maps) == 10
    for path in root.glob("sub-01*"):
        path.rename(path.with_name(path.name.replace("cohort-2", "cohort-3")))
    rows = [(path, path.name[:6], path.name.split("_")[4]) for path in root.iterdir()]
    table = write_table(
        pd.DataFrame(rows, columns=["path", "subject", "condition"]), tmp_path / "a.tsv"
    )
    for source in (root, table):
        assert "different spaces" in refused(65, source)
