"""Whatever happens to a run, its outputs are whole and nothing else is touched."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from helpers import COMMAND, EXAMPLES, command, image_of, load, run, score, write_maps

from sidernipype.outputs import folder as output
from sidernipype.outputs.folder import exclusive

QUICK = ["group", "--repeats", "1", "--permutations", "0"]


def contents(folder):
    files = (
        path for path in folder.rglob("*") if path.is_file() and ".sidernipype" not in path.parts
    )
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_inputs_are_never_written_to(tmp_path, out, refused):
    write_maps(data := tmp_path / "data")
    before = contents(data)
    run(data / "maps.tsv", out)
    assert "overwrite the input" in refused(73, data / "maps.tsv", folder=data)
    assert "overwrite the input" in refused(73, out / "maps.tsv")
    assert "overwrite the input" in refused(73, EXAMPLES / "lab", folder=EXAMPLES / "lab")
    assert "overwrite the input" in refused(73, data / "maps.tsv", "--mask", image_of(out))
    assert "did not write" in refused(73, EXAMPLES / "lab", folder=data)
    assert "cannot be written" in refused(73, EXAMPLES / "lab", folder=data / "maps.tsv" / "out")
    assert contents(data) == before


def test_a_rerun_leaves_nothing_stale_and_deletes_nothing_foreign(out):
    run(EXAMPLES / "public", out, method="msl")
    foreign = [out / "notes.txt", out / "group/word/my_figure.png"]
    for path in foreign:
        path.write_text("mine")
    run(EXAMPLES / "lab", out)
    assert [path.read_text() for path in foreign] == ["mine", "mine"]
    assert sorted(path.name for path in (out / "group").iterdir()) == ["stopsignal", "word"]
    assert list((out / "group/word").iterdir()) == foreign[1:]


def test_stopping_at_any_step_of_publishing_never_mixes_two_runs(tmp_path, monkeypatch):
    for name in ("old", "new"):
        for file in (
            "report.html",
            "scores.tsv",
            "dataset_description.json",
            f"group/{name}/x.tsv",
            "group/both/x.tsv",
        ):
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(name)
    for step in range(14):
        output.publish(tmp_path / "old", out := tmp_path / f"out{step}")
        budget = iter(range(step))
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                call = getattr(os, name)
                patch.setattr(
                    os,
                    name,
                    lambda *a, call=call, budget=budget, **k: (next(budget), call(*a, **k)),
                )
            with pytest.raises(StopIteration) if step < 12 else contextlib.suppress(StopIteration):
                output.publish(tmp_path / "new", out)
        left = {name: text for name, text in contents(out).items() if not name.startswith(".")}
        assert len(set(left.values())) <= 1
        assert "report.html" not in left or len(left) == 5
        output.publish(tmp_path / "new", out)
        assert contents(out).items() - contents(tmp_path / "new").items() == {
            (".bidsignore", (out / ".bidsignore").read_bytes())
        }


def start_long_run(out, *options):
    arguments = [*COMMAND, EXAMPLES / "public", out, "group", "--nprocs", "2", *options]
    process = psutil.Popen(arguments, stderr=subprocess.PIPE, text=True)
    next(line for line in process.stderr if "cross-validating" in line)
    return process, process.children()


def gone(workers):
    deadline = time.monotonic() + 20
    while any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return bool(workers)


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_takes_its_workers_with_it(out, how):
    process, workers = start_long_run(out, "--method", "smida", "--search", "grid")
    process.send_signal(how)
    assert process.wait(30) == (-9 if how == signal.SIGKILL else 130)
    assert gone(workers)
    assert "Traceback" not in process.stderr.read()
    assert not (out / "scores.tsv").exists()
    assert score(run(EXAMPLES / "lab", out)) > 0
    assert not (out / ".sidernipype/work").exists()


@pytest.mark.slow
def test_ctrl_c_in_a_single_process(out):
    process, _ = start_long_run(out, "--method", "smida", "--search", "grid", "--nprocs", "1")
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert "Traceback" not in process.stderr.read()


@pytest.mark.slow
def test_a_killed_worker_fails_the_run(out):
    process, workers = start_long_run(
        out, "--method", "smida", "--search", "grid", "-w", out.parent / "work"
    )
    workers[0].kill()
    assert process.wait(30) != 0
    assert "lack of memory" in process.stderr.read()


@pytest.mark.slow
def test_a_killed_run_finishes_with_the_same_answer(tmp_path, out):
    options = ["-w", tmp_path / "work", "--repeats", "2", "--task", "word"]
    process, workers = start_long_run(out, *options)
    process.kill()
    assert gone(workers)
    assert command(EXAMPLES / "public", out, "group", *options).returncode == 0
    run(EXAMPLES / "public", tmp_path / "clean", task="word", repeats=2, permutations=None)
    assert (out / "scores.tsv").read_text() == (tmp_path / "clean/scores.tsv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("limit", [2_000, 100_000, 500_000])
def test_a_full_disk_leaves_the_earlier_results(out, limit):
    run(EXAMPLES / "public", out, task="word")
    before = contents(out)
    done = command(
        EXAMPLES / "public",
        out,
        *QUICK,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert (done.returncode, "Traceback" in done.stderr) == (73, False), done.stderr
    assert contents(out) == before


def test_folders_in_use_are_refused(tmp_path, out, refused):
    with exclusive(out / ".sidernipype"):
        assert f"{out} is in use" in refused(73, EXAMPLES / "lab")
    with exclusive(tmp_path / "work/sidernipype"):
        assert "work is in use" in refused(73, EXAMPLES / "lab", "-w", tmp_path / "work")


def test_results_stay_those_of_their_own_run(tmp_path, out):
    write_maps(tmp_path, effect=4)
    first, weights = run(tmp_path / "maps.tsv", out), load(image_of(out))
    write_maps(tmp_path, 9, effect=0)
    assert score(run(tmp_path / "maps.tsv", out)) < 0.9
    assert (score(first), len(first.maps), first.predictions["subject"].nunique()) == (1, 16, 8)
    np.testing.assert_array_equal(first.weights[f"maps/{image_of(out).name}"].get_fdata(), weights)


@pytest.mark.parametrize("left", ["", "{}", '{"format": 1, "files": []}', None])
def test_an_emptied_manifest_loses_and_orphans_nothing(demo, out, left):
    shutil.copytree(demo.output_dir, out)
    written, (folder,) = set(output._written(out)), out.glob("group/*")
    for name in ("notes.tsv", "mine_statmap.json"):
        shutil.copy(next(folder.glob("*.json")), folder / name)
    manifest = out / ".sidernipype/manifest.json"
    manifest.unlink() if left is None else manifest.write_text(left)
    assert set(output._written(out)) == written
    if left == "":
        run(EXAMPLES / "lab", out)
        assert sorted(path.name for path in folder.iterdir()) == ["mine_statmap.json", "notes.tsv"]
