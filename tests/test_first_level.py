"""FEAT, SPM and fMRIPrep, with none of them installed."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    BLOB,
    COMMAND,
    EXAMPLES,
    SHAPE,
    image_of,
    load,
    read_table,
    run,
    save,
    score,
    validate_bids,
    write_table,
)
from scipy import io, stats
from scipy.signal import lfilter

from sidernipype import UserError
from sidernipype.analysis.plan import make_plan
from sidernipype.cli import main
from sidernipype.config.study import load_study
from sidernipype.images.first_level import read_confounds, z_maps
from sidernipype.images.glm import t_to_z
from sidernipype.images.registration import to_standard
from sidernipype.utils.files import read_json, write_bytes, write_json

SPACE = "space-MNI152NLin2009cAsym_res-2"


def participant(source, out, *options):
    assert main([str(source), str(out), "participant", "--nprocs", "1", *map(str, options)]) == 0
    return {path.name: path for path in out.glob("sub-*/**/*.nii.gz")}


def planned(root, **options):
    return make_plan(load_study(root, **options), Path(os.devnull, "out"), "participant").maps


def test_our_resampling_equals_fsls(shared):
    feat = shared / "first_level/flanker_run-01.feat"
    names = ("stats/cope1.nii.gz", "reg/standard.nii.gz", "reg/example_func2standard.mat")
    _, move = to_standard(*(str(feat / name) for name in names))
    ours = move(load(feat / names[0]).ravel("F"))
    theirs = load(feat / "reg_standard" / names[0]).ravel("F")
    assert np.corrcoef(ours, theirs)[0, 1] > 0.9999


def test_real_feat_folders(shared, tmp_path, refused):
    root = shared / "first_level"
    made = participant(root / "flanker_run-01.feat", tmp_path / "run")
    name = "sub-01_task-flanker_run-1_space-MNI152NLin6Asym_contrast-{}_stat-z_statmap.nii.gz"
    assert set(made) == {name.format(c) for c in ("cong", "incong", "ingcongCong")}
    assert load(made[name.format("cong")]).shape == (91, 109, 91)
    made = participant(root / "flanker.gfeat", tmp_path / "higher")
    (second,) = (path for name, path in made.items() if "sub-02" in name and "-incong" in name)
    assert len(made) == 4
    np.testing.assert_array_equal(
        load(second), load(root / "flanker.gfeat/cope2.feat/stats/zstat2.nii.gz")
    )
    assert "unregistered.feat has no registration" in refused(
        65, root / "unregistered.feat", level="participant"
    )


def test_a_contrast_that_spans_people_is_refused(shared, tmp_path, refused):
    folder = shutil.copytree(
        shared / "first_level/flanker.gfeat", tmp_path / "all.gfeat", copy_function=shutil.copyfile
    )
    for path in folder.glob("cope*/design.con"):
        path.write_text("/ContrastName1\tsub-01\n/Matrix\n1 1\n1 -1\n")
    assert "spans people" in refused(65, folder)


def write_feat(folder, maps, matrix=None):
    for number, values in maps.items():
        save(folder / f"stats/zstat{number}.nii.gz", values)
    save(folder / "reg/standard.nii.gz", np.ones(SHAPE))
    np.savetxt(folder / "reg/example_func2standard.mat", np.eye(4) if matrix is None else matrix)
    (folder / "design.con").write_text(
        "/ContrastName2\tsuccessful stop \n/ContrastName10\tfailed stop \n"
    )
    (folder / "design.fsf").write_text("set fmri(level) 1\n")


@pytest.mark.parametrize(
    "layout",
    [
        "sub{s:03}/model/model001/task001_run00{r}.feat",
        "derivatives/fsl/sub-{s:02}/func/run{r}.feat",
        "level1/P{s}/stop_r{r}.feat",
        "P{s}_run{r}.feat",
        "HC_{s}_day{r}/stop.feat",
        "run{r}/P{s}.feat",
    ],
)
@pytest.mark.slow
def test_feat_layouts_reruns_and_registration(tmp_path, out, layout, refused):
    rng = np.random.default_rng(0)
    for subject, run_number in np.ndindex(6, 2):
        a, b = rng.normal(size=(2, *SHAPE))
        a[BLOB] += 3
        shift = subject % 2  # every other subject lies one voxel further along y
        matrix = nib.affines.from_matvec(np.eye(3), [0, -4 * shift, 0])
        folder = tmp_path / "study" / layout.format(s=subject + 1, r=run_number + 1)
        write_feat(folder, {2: np.roll(a, shift, 1), 10: np.roll(b, shift, 1)}, matrix)
    shutil.copytree(folder, folder.with_name(f"{folder.stem}+.feat"))
    write_feat(folder, {2: b, 10: a})
    results = run(tmp_path / "study", out)
    assert results.maps["used"].sum() == 24
    assert results.maps["reason"].str.contains("rerun").sum() == 2
    assert results.scores["n_subjects"][0] == 6
    assert np.sort(load(image_of(out)), axis=None)[7] == load(image_of(out))[BLOB].max()
    validate_bids(out)
    listed = pd.DataFrame(
        {
            "path": [folder.with_name(f"{folder.stem}+.feat") / "stats/zstat2.nii.gz", "b"],
            "subject": 1,
            "condition": [*"ab"],
        }
    )
    assert "own space" in refused(65, write_table(listed, tmp_path / "listed.tsv"))


@pytest.mark.parametrize("field", ["displacementfield", "coefficientfield"])
def test_a_warp_is_used_with_the_matrix_before_it(tmp_path, out, field):
    import fsl
    from fsl.data.image import Image
    from fsl.transform import fnirt, nonlinear

    data = Path(fsl.__path__[0]) / "tests/test_transform/testdata/nonlinear"
    feat = tmp_path / "sub-01_task-x.feat"
    source, reference = Image(data / "src.nii.gz"), Image(data / "ref.nii.gz")
    warp = fnirt.readFnirt(str(data / "displacementfield.nii.gz"), source, reference)
    expected = nonlinear.applyDeformation(source, warp, mode="constant")
    write_feat(feat, {}, np.diag([2, 2, 2, 1]))
    save(
        feat / "stats/zstat2.nii.gz",
        np.pad(source.data, ((0, 0), (2, 0), (0, 0))),
        source.voxToWorldMat,
    )
    np.savetxt(
        feat / "reg/example_func2highres.mat",
        nib.affines.from_matvec(np.eye(3), [0, -2 * source.pixdim[1], 0]),
    )
    shutil.copy(data / "ref.nii.gz", feat / "reg/standard.nii.gz")
    shutil.copy(data / f"{field}.nii.gz", feat / "reg/highres2standard_warp.nii.gz")
    (ours,) = map(load, participant(feat, out).values())
    assert np.corrcoef(ours[expected != 0], expected[expected != 0])[0, 1] > 0.9999


def test_t_to_z_keeps_the_tails():
    t = np.array([-40, -2, 0, 0.5, 9, 40])
    np.testing.assert_allclose(
        t_to_z(t, 57.3), np.sign(t) * stats.norm.isf(stats.t.sf(abs(t), 57.3))
    )


def test_real_spm_folders(shared, tmp_path):
    for name in ("spm12", "spm25"):
        folder = shared / "first_level" / name
        model = io.loadmat(folder / "SPM.mat", simplify_cells=True)["SPM"]
        made = participant(folder, tmp_path / name)
        sidecars = {
            json.loads(Path(str(p).replace(".nii.gz", ".json")).read_text())["Contrast"]: p
            for p in made.values()
            if "stat-z" in p.name
        }
        t = load(folder / "spmT_0001.nii")
        expected = np.sign(t) * stats.norm.isf(stats.t.sf(abs(t), model["xX"]["erdf"]))
        title = " ".join(model["xCon"][0]["name"].split()).removesuffix(" - All Sessions")
        np.testing.assert_allclose(load(sidecars[title]), expected, atol=1e-4)
    assert sum("stat-effect" in name for name in made) == 1


def test_spm_betas_of_two_sessions(shared, tmp_path, out):
    model, rng = shared / "first_level/spm_two_sessions/SPM.mat", np.random.default_rng(0)
    columns = io.loadmat(model, simplify_cells=True)["SPM"]["xX"]["name"]
    first, second = (name[6:-6] for name in columns[:2])
    for folder in (tmp_path / f"study/sub-0{n}/1stLevel" for n in range(4)):
        for number, name in enumerate(columns, 1):
            save(folder / f"beta_{number:04}.nii", rng.normal(size=SHAPE) + (f") {first}*" in name))
        shutil.copyfile(model, folder / "SPM.mat")
    results = run(tmp_path / "study", out, conditions=[first, second])
    assert (
        results.predictions.query("method == 'sider'").groupby(["run", "condition"]).size().tolist()
        == [4] * 4
    )
    assert score(results) == 1


def preprocess(root, rng, tasks="*", subjects="*", stop="successful stop"):
    """Simulated BOLD over a dataset's events, laid out as fMRIPrep does. Stopping raises BLOB."""
    from nilearn.glm.first_level import compute_regressor

    for path in root.glob(f"sub-{subjects}/func/*task-{tasks}_*events.tsv"):
        events = pd.read_csv(path, sep="\t").dropna(subset=["trial_type", "duration"])
        times = np.arange(0, events["onset"].max() + 12, 2.0) + 0.9
        trials = events[events["trial_type"] == stop].assign(height=1)[
            ["onset", "duration", "height"]
        ]
        bold = 100 + rng.normal(size=(*SHAPE, len(times)))
        bold[BLOB] += 2 * compute_regressor(trials.to_numpy().T, "glover", times)[0][:, 0]
        stem = str(root / "derivatives/fmriprep" / path.relative_to(root)).removesuffix(
            "_events.tsv"
        )
        save(f"{stem}_{SPACE}_desc-preproc_bold.nii.gz", bold)
        save(f"{stem}_{SPACE}_desc-brain_mask.nii.gz", np.ones(SHAPE))
        Path(f"{stem}_space-T1w_desc-preproc_bold.nii.gz").touch()
        Path(f"{stem}_{SPACE}_desc-preproc_bold.json").write_text(
            '{"RepetitionTime": 2, "StartTime": 0.9}'
        )
        names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
        confounds = pd.DataFrame(rng.normal(size=(len(times), 6)), columns=names)
        write_table(
            confounds.assign(trans_x_derivative1=confounds["trans_x"].diff()),
            f"{stem}_desc-confounds_timeseries.tsv",
        )


@pytest.fixture
def preprocessed(tmp_path):
    events = pd.DataFrame(
        {"onset": np.arange(8) * 14.0, "duration": 2.0, "trial_type": ["successful stop", "go"] * 4}
    )
    for subject in range(1, 5):
        (folder := tmp_path / f"ds/sub-0{subject}/func").mkdir(parents=True)
        write_table(events, folder / f"sub-0{subject}_task-x_run-01_events.tsv")
    preprocess(tmp_path / "ds", np.random.default_rng(0))
    for path in tmp_path.glob("ds/sub-*/func/*events.tsv"):  # inherited from the root instead
        path.replace(tmp_path / "ds/task-x_events.tsv")
    return tmp_path / "ds"


def test_z_maps_equal_nilearns(preprocessed, out):
    from nilearn.glm.first_level import FirstLevelModel

    made = participant(
        preprocessed,
        out,
        "--participant-label",
        "02",
        "--smoothing-fwhm",
        5,
        "--confounds",
        "trans_x*",
        "rot_z",
    )
    func = preprocessed / "derivatives/fmriprep/sub-02/func"
    bold, mask, confounds = (
        next(func.glob(f"*{end}")) for end in ("2_desc-preproc_bold.nii.gz", "mask.nii.gz", ".tsv")
    )
    confounds = pd.read_csv(confounds, sep="\t")[
        ["trans_x", "trans_x_derivative1", "rot_z"]
    ].fillna(0)
    model = FirstLevelModel(t_r=2, slice_time_ref=0.45, smoothing_fwhm=5, mask_img=mask)
    model.fit(bold, pd.read_csv(preprocessed / "task-x_events.tsv", sep="\t"), confounds)
    for name, condition in zip(sorted(made), ("go", "successful stop"), strict=True):
        np.testing.assert_allclose(
            load(made[name]), model.compute_contrast(condition).get_fdata(), atol=1e-4
        )


def test_a_run_without_a_mask_and_with_slow_noise_equals_nilearns(tmp_path):
    from nilearn.glm.first_level import FirstLevelModel

    noise = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=(14, 14, 14, 60)))
    bold = noise + 100 * np.pad(np.ones((10, 10, 10)), 2)[..., None]
    bold[7, 7, 7] = 100
    events = pd.DataFrame(
        {"onset": np.arange(6) * 15.0, "duration": 1.0, "trial_type": list("abcdef")}
    )
    files = {
        "bold": save(tmp_path / "bold.nii.gz", bold),
        "events": write_table(events, tmp_path / "events.tsv"),
    }
    settings = {"t_r": 2, "slice_time_ref": 0, "per_trial": True, "smoothing_fwhm": None}
    ((grid, ours),) = z_maps({role: str(path) for role, path in files.items()}, settings, [[3]])
    theirs = FirstLevelModel(t_r=2).fit(files["bold"], events).compute_contrast("d").get_fdata()
    theirs[7, 7, 7] = 0  # A constant voxel has no data.
    assert np.count_nonzero(theirs) > 100
    np.testing.assert_allclose(grid.unravel(ours), theirs, atol=1e-3)


@pytest.mark.slow
def test_subjects_run_side_by_side_and_group_reuses_their_maps(preprocessed, out):
    arguments = [
        *COMMAND,
        preprocessed,
        out,
        "participant",
        "--per-trial",
        "-w",
        out.parent / "work",
    ]
    jobs = [
        subprocess.Popen([*arguments, "--participant-label", *pair])
        for pair in (["01", "02"], ["03"])
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    before = {path: path.stat().st_mtime_ns for path in out.glob("sub-*/func/*")}
    assert run(preprocessed, out).maps["used"].sum() == 32
    assert len(before) == 48
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert len(participant(preprocessed, out)) == 8  # the maps of single trials are gone
    assert set(run(out, out.parent / "again").predictions["condition"]) == {"go", "successful stop"}


@pytest.mark.slow
def test_group_finds_the_maps_of_a_participant_run_without_their_origin(preprocessed, out):
    elsewhere = shutil.move(preprocessed / "derivatives/fmriprep", out.parent / "fmriprep")
    made = participant(preprocessed, out, "-d", elsewhere, "--smoothing-fwhm", 5)
    for options in ({}, {"derivatives": out, "smoothing_fwhm": 5}):
        assert set(run(preprocessed, out, **options).maps["path"]) == set(map(str, made.values()))
    for source, folder, expected in ((out, out.parent / "other", 5), (EXAMPLES / "lab", out, None)):
        run(source, folder)
        assert (
            read_json(folder / "dataset_description.json")["Settings"]["smoothing_fwhm"] == expected
        )
    with pytest.raises(UserError, match="--smoothing-fwhm cannot apply"):
        run(preprocessed, out, smoothing_fwhm=8)


def test_broken_runs_are_named_before_any_model_is_fitted(preprocessed, out, refused):
    first, second = sorted(
        preprocessed.glob("derivatives/*/sub-0[24]/func/*2_desc-preproc_bold.nii.gz")
    )
    first.write_bytes(first.read_bytes()[:5000])
    next(second.parent.glob("*.tsv")).write_text("csf\n1\n")
    message = refused(65, preprocessed, level="participant")
    assert first.name in message and "trans_x" in message
    assert not out.exists()


def copy_metadata(shared, name, folder):
    ignore = shutil.ignore_patterns("derivatives", "anat")
    shutil.copytree(
        shared / "openneuro" / name, folder, ignore=ignore, copy_function=shutil.copyfile
    )
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)
    return folder


@pytest.mark.slow
def test_a_transfer_between_two_real_designs(shared, tmp_path, out):
    rng = np.random.default_rng(0)
    preprocess(copy_metadata(shared, "ds007", tmp_path / "ds007"), rng, "*manual*", "0[1-6]")
    preprocess(
        copy_metadata(shared, "ds008", tmp_path / "ds008"),
        rng,
        "conditional*",
        "0[1-5]",
        "successful stop-critical",
    )
    participant(tmp_path / "ds007", tmp_path / "maps007")
    (tmp_path / "study.toml").write_text("""
        [experiments.manual]
        path = "ds007"
        derivatives = "maps007"
        task = "stopsignalwithmanualresponse"
        conditions = { stopped = ["successful stop"], failed = ["failed stop"] }
        [experiments.conditional]
        path = "ds008"
        task = "conditionalstopsignal"
        conditions = { stopped = ["successful stop-critical"], failed = ["failed stop-critical"] }
        [[analyses]]
        target = "conditional"
        sources = ["manual"]
        covariates = ["age"]
        """)
    assert score(run(tmp_path / "study.toml", out)) > 0.9
    weights = load(image_of(out))
    assert np.sort(weights, axis=None)[-8] == weights[BLOB].min()


OPENNEURO = {
    "stopsignalwithpseudowordnaming": "stopword",
    "stopsignalwithletternaming": "stopvocal",
    "stopsignalwithmanualresponse": "stopmanual",
    "Simontask": "simon",
    "flankertask": "flanker",
}


@pytest.mark.slow
def test_the_sider_papers_study_file(shared, tmp_path, out):
    """Simulated maps over the real metadata: this checks the file, not the paper's numbers."""
    rng = np.random.default_rng(0)
    for number in ("007", "008", "101", "102"):
        root = copy_metadata(shared, f"ds{number}", tmp_path / f"ds000{number}")
        for path in root.glob("sub-0[1-5]/func/*run-01_events.tsv"):
            for condition in set(read_table(path)["trial_type"]) - {"n/a"}:
                name = path.name.replace(
                    "events.tsv",
                    f"contrast-{''.join(filter(str.isalnum, condition))}_stat-z_statmap.nii",
                )
                save(
                    root / "derivatives/glm" / name,
                    rng.normal(size=(4, 4, 4)) + condition.startswith(("succ", "cong")),
                )
    study = shutil.copy(EXAMPLES / "zhou2020.toml", tmp_path)
    expected = [len(a.maps) for a in make_plan(load_study(study), out).analyses]
    for old, new in OPENNEURO.items():
        for path in tmp_path.glob(f"ds*/derivatives/glm/*task-{old}_*"):
            path.rename(path.with_name(path.name.replace(old, new)))
    analyses = make_plan(load_study(study), out).analyses
    assert [len(a.maps) for a in analyses] == expected
    assert {task for a in analyses for task in a.maps.experiment} > set(OPENNEURO.values())
    assert [len(a.selection.sources) for a in analyses] == [1] * 14 + [2] * 3
    assert all(len(a.lineup.requested) == 11 and a.design.preset.follows_papers for a in analyses)
    scores = run(study, out, task=[*"DF"], method=["sider", "tca"], search="none", folds=2).scores
    assert scores["analysis"].nunique() == 4
    assert scores.query("method == 'sider'")["balanced_accuracy"].min() > 0.8
    assert "Sources and targets" in (out / "report.html").read_text()


def test_a_run_gets_the_events_and_timing_that_bids_says_it_inherits(preprocessed, out):
    root = shutil.move(preprocessed, preprocessed.parent / "task-old_sub-7")
    events = read_table(root / "task-x_events.tsv")
    for name in (
        "task-y",
        "task-x_acq-fast",
        "sub-02/sub-02_task-x",
        "sub-03/beh/sub-03_task-x_run-1",
        "sub-04/func/sub-04_task-x_run-02",
    ):
        (path := root / f"{name}_events.tsv").parent.mkdir(exist_ok=True)
        write_table(events.assign(trial_type=name[:6].replace("-", "")), path)
    (root / "task-x_bold.json").write_text('{"RepetitionTime": 3}')
    (root / "sub-01/sub-01_task-x_bold.json").write_text('{"RepetitionTime": 2.5}')
    for sidecar in root.glob("derivatives/*/sub-0[12]/func/*.json"):
        sidecar.unlink()
    found = make_plan(load_study(root), out, "participant").maps
    assert found.condition.groupby(found.subject).min().tolist() == ["go", "sub02", "sub03", "go"]
    assert [job.settings["t_r"] for job in found.job.groupby(found.subject).first()] == [
        2.5,
        3,
        2,
        2,
    ]


def test_patterns_of_confounds(preprocessed, tmp_path, refused):
    assert len(planned(preprocessed, confounds="motion_outlier*")) == 8
    assert "matches no column" in refused(65, preprocessed, "--confounds", "motoin*")
    table = pd.DataFrame(np.eye(8)).add_prefix("a_comp_cor_0")
    path = write_table(table, tmp_path / "confounds.tsv")
    assert (
        list(read_confounds(path, ["a_comp_cor_0[0-4]*", "motion_outlier*"], 8)) == list(table)[:5]
    )
    assert read_confounds(path, ["motion_outlier*"], 8) is None


@pytest.mark.parametrize(
    ("version", "sidecar", "slices", "citation", "expected"),
    [
        ("20.2.1", {}, [0, 1, 0.5, 1.5], "", 0.5),
        ("1.5.8", {}, [0, 0.25, 0.5, 0.75], "using `3dTshift`", 0.25),
        ("20.2.1", {}, [0, 1, 0.5, 1.5], "nothing of slices", 0),
        ("20.2.1", {}, None, "", 0),
        ("23.1.0", {"SliceTimingCorrected": False}, [0, 1, 0.5, 1.5], "", 0),
        ("23.1.0", {"SliceTimingCorrected": True, "StartTime": 0}, [0, 1, 0.5, 1.5], "", 0),
    ],
)
def test_slice_timing_that_fmriprep_did_not_record(
    preprocessed, version, sidecar, slices, citation, expected
):
    root = preprocessed / "derivatives/fmriprep"
    write_json(
        root / "dataset_description.json",
        {"PipelineDescription": {"Name": "fMRIPrep", "Version": version}},
    )
    write_json(preprocessed / "task-x_bold.json", {"RepetitionTime": 2, "SliceTiming": slices})
    for path in root.glob("sub-*/func/*.json"):
        write_json(path, {"RepetitionTime": 2} | sidecar)
    if citation:
        write_bytes(root / "logs/CITATION.md", citation.encode())
    assert {job.settings["slice_time_ref"] for job in planned(preprocessed).job} == {expected}


def test_a_trial_type_called_na_and_events_in_beh(preprocessed, out):
    events = read_table(path := preprocessed / "task-x_events.tsv").replace("go", "NA")
    path.unlink()
    for folder in preprocessed.glob("sub-*"):
        write_bytes(
            folder / f"beh/{folder.name}_task-x_events.tsv", events.to_csv(sep="\t").encode()
        )
    assert set(planned(preprocessed).condition) == {"successful stop"}
    assert len(participant(preprocessed, out, "--conditions", "successful stop", "NA")) == 8


@pytest.mark.parametrize(
    "option", [["--per-trial"], ["--smoothing-fwhm", 5], ["--confounds", "csf"]]
)
@pytest.mark.parametrize("level", ["participant", "group"])
def test_first_level_options_that_cannot_apply_are_an_error(refused, option, level):
    assert f"{option[0]} cannot apply" in refused(64, EXAMPLES / "lab", *option, level=level)


def test_group_never_picks_among_the_options_of_participant_runs(preprocessed, out, refused):
    for subject, width in ((1, 4), (2, 6)):
        participant(preprocessed, out, "--participant-label", subject, "--smoothing-fwhm", width)
    assert "differing --smoothing-fwhm" in refused(64, preprocessed)
