"""Who and what a FEAT or SPM folder holds, however a lab has named and run it."""

import shutil

import numpy as np
import pytest
from helpers import SHAPE, save
from scipy import io
from test_first_level import participant, planned, write_feat

from sidernipype import UserError
from sidernipype.datasets.feat_files import problem_as_listed


def feat_study(root, folders, **settings):
    for folder in folders:
        write_feat(root / folder, dict.fromkeys((2, 10), np.ones(SHAPE)), **settings)
    return root


PEOPLE = ["anna", "bob", "carl", "dora"]


@pytest.mark.parametrize(
    "layout",
    [
        "{s}_day{v}/stop.feat",
        "visit{v}/{s}/stop.feat",
        "{s}_day{v}.feat",
        "{s}/{w}/stop.feat",
        "{w}_{s}/stop.feat",
    ],
)
def test_visits_are_never_two_people(tmp_path, layout):
    folders = [layout.format(s=s, v=v, w=w) for s in PEOPLE for v, w in ((1, "pre"), (2, "post"))]
    maps = planned(feat_study(tmp_path, folders))
    assert (sorted(set(maps.subject)), maps.session.nunique(), maps.experiment.nunique()) == (
        PEOPLE,
        2,
        1,
    )


@pytest.mark.parametrize(
    "layout", ["{s}{v}", "{s}_{a}", "P0{n}{a}", "P0{n}-{v}", "{a}_{s}", "{s}{again}"]
)
def test_a_guess_that_could_split_a_person_is_refused(tmp_path, refused, layout):
    visits = [{"v": 1, "a": "drug", "again": ""}, {"v": 2, "a": "placebo", "again": "_2"}]
    folders = [
        layout.format(s=s, n=n, **own) + "/stop.feat"
        for n, s in enumerate(PEOPLE)
        for own in visits
    ]
    assert "list the maps in a table" in refused(65, feat_study(tmp_path, folders))


def test_numbered_people_in_groups_are_not_doubted(tmp_path):
    folders = [f"{group}{n}/stop.feat" for group in ("HC", "PT") for n in range(1, 13)]
    assert planned(feat_study(tmp_path, folders)).people.nunique() == 24


@pytest.mark.parametrize("entity", ["dir", "acq"])
def test_runs_that_differ_only_in_their_acquisition(tmp_path, out, entity):
    made = participant(
        feat_study(
            tmp_path / "in", [f"sub-1_task-x_{entity}-{v}_run-1.feat" for v in ("AP", "PA")]
        ),
        out,
    )
    assert len(made) == 4 and planned(out).run.nunique() == 2


@pytest.mark.parametrize(
    ("second", "expected"), [("1 0", ["go"]), ("0 1", ["go (contrast 1)", "go (contrast 2)"])]
)
def test_two_contrasts_with_one_name(tmp_path, second, expected):
    write_feat(folder := tmp_path / "sub-1.feat", dict.fromkeys((1, 2), np.ones(SHAPE)))
    (folder / "design.con").write_text(
        f"/ContrastName1\tgo \n/ContrastName2\tgo \n\n/Matrix\n1 0\n{second}\n"
    )
    assert list(planned(tmp_path).condition) == expected


def test_a_run_that_was_in_a_template_needs_no_registration(tmp_path, refused):
    shutil.rmtree((folder := feat_study(tmp_path / "in", ["sub-1.feat"]) / "sub-1.feat") / "reg")
    assert "no registration" in refused(65, folder, level="participant")
    assert len(planned(folder, space="MNI152NLin6Asym")) == 2
    text = 'set fmri(level) 1\nset feat_files(1) "/a/sub-1_space-{}_desc-preproc_bold"\n'
    (folder / "design.fsf").write_text(text.format("MNIPediatricAsym_cohort-2"))
    assert set(planned(folder).space) == {"MNIPediatricAsym2"}
    assert problem_as_listed(str(folder / "stats/zstat2.nii.gz"), "") == ""
    (folder / "design.fsf").write_text(text.format("T1w"))
    assert "own space" in refused(65, folder, level="participant")


@pytest.mark.parametrize(
    "name",
    [
        "design.con",
        "design.fsf",
        "reg/example_func2standard.mat",
        "reg/standard.nii.gz",
        "stats/zstat2.nii.gz",
    ],
)
def test_a_dangling_link_in_a_feat_folder_matters_only_if_selected(tmp_path, name):
    feat_study(tmp_path, ["sub-1/a.feat", "sub-2/a.feat"], matrix=np.diag([1, 1, 1.1, 1]))
    (path := tmp_path / "sub-2/a.feat" / name).unlink()
    path.symlink_to("gone")
    assert len(planned(tmp_path, participant_label="1")) == 2
    with pytest.raises(UserError, match=f"{name} is a link to missing content"):
        planned(tmp_path)


@pytest.mark.parametrize(
    "layout",
    ["/d/{s}/func/run{r}.feat", "/d/{s}_run{r}.feat", "/d/{s}_day{r}/a.feat/stats/cope1.nii.gz"],
)
def test_the_subjects_of_a_gfeat_follow_from_its_inputs(tmp_path, layout):
    cope = tmp_path / "all.gfeat/cope1.feat"
    for number in (1, 2, 3):
        save(cope / f"stats/zstat{number}.nii.gz", np.ones(SHAPE))
    inputs = [layout.format(s=s, r=r) for s in PEOPLE[:2] for r in (1, 2)]
    (cope / "design.fsf").write_text(
        "".join(f'set feat_files({n}) "{p}"\n' for n, p in enumerate(inputs, 1))
    )
    (cope / "design.mat").write_text("/Matrix\n1 0\n1 0\n0 1\n0 1\n")
    (cope / "design.con").write_text("/Matrix\n0 1\n1 0\n1 1\n")
    maps = planned(tmp_path)
    assert {job.source[-13:-7]: subject for job, subject in zip(maps.job, maps.subject)} == {
        "zstat1": "bob",
        "zstat2": "anna",
    }


def write_spm(folder, n_sessions, basis="hrf", contrasts=()):
    names = [f"Sn({s + 1}) {c}*bf(1)" for s in range(n_sessions) for c in "ab"]
    listed = np.array(
        [(name, "T", np.array(c, float)) for name, c in contrasts],
        [(k, object) for k in ("name", "STAT", "c")],
    )
    model = {
        "Sess": {"row": 1},
        "xX": {"name": np.array(names, object), "erdf": 50},
        "xBF": {"name": basis},
    }
    for stem in [f"beta_{n + 1:04}" for n in range(len(names))] + [
        f"spmT_{n + 1:04}" for n in range(len(listed))
    ]:
        save(folder / f"{stem}.nii", np.ones(SHAPE))
    io.savemat(folder / "SPM.mat", {"SPM": model | ({"xCon": listed} if contrasts else {})})
    return folder.parent


def test_spm_runs_bases_and_repeated_contrasts(tmp_path, refused):
    assert list(planned(write_spm(tmp_path / "two/sub-1_GLM_s8", 2)).run) == [*"1122"]
    assert list(planned(write_spm(tmp_path / "one/sub-1_stats2", 1)).run) == [*"22"]
    contrasts = [("a", [1, 0]), ("a", [1, 0]), ("b", [0, 1]), ("b", [0, -1])]
    root = write_spm(tmp_path / "fir/sub-1", 1, "Finite Impulse Response", contrasts)
    assert list(planned(root).condition) == ["a", "b (contrast 3)", "b (contrast 4)"]
    assert "t-contrasts" in refused(64, root, "--stat", "effect", level="participant")
    assert "FIR" in refused(65, write_spm(tmp_path / "betas/sub-1", 1, "Finite Impulse Response"))
