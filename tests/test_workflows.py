"""The workflows in somebody else's pipeline, and reuse of work."""

import os
import re
import shutil
import subprocess
import sys

import nibabel as nib
import nipype
import numpy as np
import pandas as pd
import pytest
from helpers import (
    EXAMPLES,
    as_gifti,
    decisions,
    image_of,
    load,
    read_table,
    run,
    save,
    score,
    write_maps,
    write_table,
)

from sidernipype import apply_model
from sidernipype.config.options import Resources
from sidernipype.config.resources import GB, Budget, Size, _cgroup_limits, memory_needed
from sidernipype.interfaces.preparing import ReadMaps
from sidernipype.utils.files import write_bytes
from sidernipype.workflows import init_first_level_wf, init_msl_wf, init_sider_wf, init_study_wf
from sidernipype.workflows.nodes import JobNode
from sidernipype.workflows.slurm import SlurmScheduler


def outputs_of(inner, folder, fields):
    """Nest a workflow under nipype's default settings, and return what its outputnode gives."""
    outer = nipype.Workflow("lab", base_dir=folder / "work")
    sink = nipype.Node(
        nipype.Function(fields, "out", f"def keep({', '.join(fields)}): return locals()"), "sink"
    )
    outer.connect([(inner, sink, [(f"outputnode.{field}", field) for field in fields])])
    outer.config["execution"]["crashdump_dir"] = str(folder)
    return next(node for node in outer.run() if node.name == "sink").result.outputs.out


@pytest.mark.parametrize(
    ("init", "method"), [(init_sider_wf, "sider"), (init_msl_wf, "msl-ensemble")]
)
def test_a_nested_workflow_equals_the_command(tmp_path, out, init, method):
    table = pd.concat(
        [write_maps(tmp_path, n_runs=2, seed=s, experiment=e) for s, e in enumerate("ts")]
    )
    options = {"repeats": 1, "permutations": 0, "covariates": "age"}
    people = write_table(
        pd.DataFrame({"participant_id": range(1, 9), "age": range(21, 29)}),
        tmp_path / "participants.tsv",
    )
    expected = run(
        write_table(table, tmp_path / "maps.tsv"),
        out,
        task="t",
        source="s",
        method=method,
        **options,
    )
    files = []
    for number, name in enumerate(table["path"]):  # all with one base name, as FEAT has them
        (folder := tmp_path / str(number)).mkdir()
        files.append(str(shutil.copy(tmp_path / name, folder / "zstat1.nii.gz")))
    workflow = init(**options)
    workflow.inputs.inputnode.trait_set(
        in_files=np.reshape(files, (-1, 4)).tolist(),
        labels=table["condition"].to_numpy(),
        subjects=list(table["subject"]),
        runs=list(table["run"]),
        experiments=list(table["experiment"]),
        covariates_file=str(people),
        target="t",
    )
    found = outputs_of(
        workflow, tmp_path, ["weight_maps", "models", "patterns", "scores", "predictions", "report"]
    )
    assert pd.read_csv(found["scores"], sep="\t")["balanced_accuracy"][0] == score(expected, method)
    (weights,) = (
        path for path in found["weight_maps"] if f"desc-{method.replace('-', '')}_" in path
    )
    np.testing.assert_allclose(
        load(weights), load(image_of(out, desc=method.replace("-", ""))), atol=1e-6
    )
    assert (
        apply_model(found["models"][0], files)["predicted"].eq(list(table["condition"])).mean()
        > 0.8
    )
    np.testing.assert_allclose(
        load(found["patterns"][0]),
        load(image_of(out, "pattern", method.replace("-", ""))),
        atol=1e-5,
    )
    assert all(map(os.path.exists, (found["report"], found["predictions"])))


def test_the_study_and_first_level_workflows_nest(tmp_path, out):
    study = init_study_wf(EXAMPLES / "lab", out, repeats=1, permutations=0)
    found = outputs_of(study, tmp_path, ["weight_maps", "models", "patterns"])
    assert len(found["weight_maps"]) == 3
    assert found["models"] + found["patterns"] == [
        str(image_of(out, s)) for s in ("model", "pattern")
    ]
    first = init_first_level_wf(EXAMPLES / "lab", out)
    decode = init_sider_wf(repeats=1, permutations=0)
    both = nipype.Workflow("both", tmp_path)
    both.connect(
        [
            (
                first,
                decode,
                [
                    (f"outputnode.{f}", f"inputnode.{f}")
                    for f in ("in_files", "labels", "subjects", "runs")
                ],
            )
        ]
    )
    scores = next(node for node in both.run() if node.name == "report").result.outputs.scores
    assert list(read_table(scores)["balanced_accuracy"]) == list(
        read_table(out / "scores.tsv")["balanced_accuracy"]
    )


@pytest.mark.slow
def test_work_is_reused_but_never_stale(tmp_path, out, monkeypatch, maps_read):
    table, read = write_maps(tmp_path), maps_read

    def again(**options):
        read.clear()
        return decisions(run(tmp_path / "maps.tsv", out, work_dir=tmp_path / "work", **options))

    first = again()
    assert len(read) == 16
    assert (again(method=["sider", "msl"], folds=4) != first).any() and not read
    tiny = [again(param={"sider.C": C}) for C in (1e-11, 1e-12)]
    assert np.abs(tiny[0]).max() > 2 * np.abs(tiny[1]).max()
    np.testing.assert_array_equal(again(), first)
    write_table(table.assign(condition=table["condition"][::-1].to_numpy()), tmp_path / "maps.tsv")
    np.testing.assert_allclose(again().reshape(-1, 2), -first.reshape(-1, 2)[:, ::-1], atol=1e-4)
    assert not read
    path = save(tmp_path / "plain.nii", load(tmp_path / table["path"][0]))
    write_table(table.replace(table["path"][0], "plain.nii"), tmp_path / "maps.tsv")
    before, status = again(), path.stat()
    save(path, -load(path))  # the same size and, in a moment, the same time
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert np.abs(again() - before).max() > 0.01
    monkeypatch.setattr("sidernipype.interfaces.base._code", lambda: "a new version")
    again()
    assert len(read) == 16


GUARD = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
"""
THE_COMMAND = """
from sidernipype.cli import main
sys.exit(main([sys.argv[1], "out", "group", "--nprocs", "1", "--figures", "--repeats", "1"]))
"""
THE_WORKFLOWS = """
from sidernipype.workflows import init_sider_wf, init_study_wf
init_sider_wf(), init_study_wf(sys.argv[1], "out")
assert "NIPYPE_NO_ET" not in os.environ
"""


@pytest.mark.parametrize("code", [THE_COMMAND, THE_WORKFLOWS], ids=["command", "workflows"])
@pytest.mark.slow
def test_nothing_contacts_the_network(tmp_path, code):
    """The guard ends the process before any connection or look-up is made."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("NO_ET")}
    done = subprocess.run(
        [sys.executable, "-c", GUARD + code, EXAMPLES / "lab"], cwd=tmp_path, env=environment
    )
    assert done.returncode == 0


@pytest.mark.slow
def test_a_plain_script_runs_once_with_several_workers(tmp_path):
    write_maps(tmp_path)
    (tmp_path / "script.py").write_text(
        "from sidernipype import run_study\n"
        "print('started', flush=True)\n"
        "run_study('maps.tsv', 'out', nprocs=2, repeats=1, permutations=0)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr


def test_plugins_and_cpu_limits(tmp_path, out, refused, monkeypatch):
    (plugin := tmp_path / "plugin.yml").write_text("plugin: Linear\n")
    assert score(run(EXAMPLES / "lab", out, use_plugin=plugin, nprocs=2)) > 0
    plugin.write_text("plugin: SLURMGraph\n")
    assert "waits for its jobs" in refused(64, EXAMPLES / "lab", "--use-plugin", plugin)
    monkeypatch.setenv("PATH", "")
    assert "job array" in refused(64, EXAMPLES / "lab", "--slurm")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    for options, most in (
        ({}, 1),
        ({"nprocs": 6, "omp_nthreads": 3}, 3),
        ({"nprocs": 2, "omp_nthreads": 3}, 2),
    ):
        workflow = init_study_wf(EXAMPLES / "lab", out, **options)
        assert max(workflow.get_node(name).n_procs for name in workflow.list_node_names()) == most


def test_limits_are_refused_with_the_numbers(refused, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 1000))
    assert "GB of disk" in refused(73, EXAMPLES / "lab")
    monkeypatch.setattr("sidernipype.config.resources.MOST_MAPS", 30)
    assert "has 32 maps, and the limit is 30" in refused(65, EXAMPLES / "lab")


def through_lists(source, folder, fields=("in_files", "labels", "subjects", "runs"), **options):
    """The predictions of init_first_level_wf, connected to init_sider_wf."""
    both = nipype.Workflow("both", folder)
    decode = init_sider_wf(repeats=1, permutations=0, **options)
    pairs = [(f"outputnode.{name}", f"inputnode.{name}") for name in fields]
    both.connect([(init_first_level_wf(source, folder / "made"), decode, pairs)])
    both.config["execution"]["crashdump_dir"] = str(folder)
    report = next(node for node in both.run() if node.name == "report").result.outputs
    return pd.read_csv(report.predictions, sep="\t").query("method == 'sider'")["decision"]


@pytest.mark.parametrize("kind", ["GIFTI", "GIFTI with a hemi column", "CIFTI rows"])
def test_surfaces_reach_the_decoding_workflow_whole(tmp_path, out, kind):
    table = write_maps(tmp_path, n_runs=2)
    values = np.array([load(tmp_path / name).ravel() for name in table["path"]], np.float32)
    if kind == "CIFTI rows":
        cortex = nib.cifti2.BrainModelAxis.from_surface(np.arange(504), 999, "CortexLeft")
        table = table.assign(path="all.dscalar.nii", map=table.index.map("row {}".format))
        nib.save(
            nib.Cifti2Image(values, (nib.cifti2.ScalarAxis(table["map"]), cortex)),
            tmp_path / "all.dscalar.nii",
        )
    else:
        pairs = [as_gifti(own, tmp_path / f"m{number:02}") for number, own in enumerate(values)]
        table = table.assign(path=pairs).explode("path")
        if kind != "GIFTI":
            renamed = [
                path.rename(tmp_path / f"{number}.gii") for number, path in enumerate(table["path"])
            ]
            table = table.assign(path=renamed, hemi=["L", "R"] * len(pairs))
    path = write_table(table, tmp_path / "maps.tsv")
    np.testing.assert_allclose(through_lists(path, tmp_path), decisions(run(path, out)), atol=1e-4)


def test_covariates_reach_the_decoding_workflow(tmp_path, out):
    fields = ("in_files", "labels", "subjects", "runs", "covariates_file")
    found = through_lists(EXAMPLES / "lab", tmp_path, fields, covariates="age")
    np.testing.assert_allclose(
        found, decisions(run(EXAMPLES / "lab", out, covariates="age")), atol=1e-4
    )


def test_a_nested_workflow_asks_for_the_memory_that_its_maps_need(tmp_path):
    asked = {}

    def note(node, status):
        if status == "start" and node.name == "mask":
            asked[node.mem_gb] = node.plugin_args["sbatch_args"]
            raise KeyboardInterrupt

    for n in (100, 8000):
        workflow, files = init_sider_wf(), [tmp_path / f"{i}.nii" for i in range(n)]
        assert "--mem" not in workflow.get_node("mask").plugin_args["sbatch_args"]
        workflow.base_dir = tmp_path / str(n)
        workflow.inputs.inputnode.trait_set(
            in_files=files, labels=["a", "b"] * (n // 2), subjects=np.arange(n) // 2
        )
        with pytest.raises(KeyboardInterrupt):
            workflow.run("Linear", {"status_callback": note})
    assert list(asked) == pytest.approx(
        [memory_needed(Size(n), 1000) / GB for n in (100, 8000)], rel=0.05
    )
    assert [int(text.split("--mem=")[1][:-1]) > 5000 for text in asked.values()] == [False, True]


def test_the_memory_of_a_cluster_job(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert Budget.of(Resources()).memory == 300 << 20
    files = {
        "proc/self/cgroup": "5:cpu:/a\n4:memory:/slurm/job\n0::/slurm/job/step\n",
        "sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes": "7",
        "sys/fs/cgroup/slurm/job/step/memory.max": "max",
        "sys/fs/cgroup/slurm/job/memory.max": "5\n",
        "sys/fs/cgroup/other/memory.max": "1",
    }
    for name, text in files.items():
        write_bytes(tmp_path / name, text.encode())
    assert list(_cgroup_limits(tmp_path)) == [7, 5]


@pytest.mark.parametrize(
    ("arguments", "environment", "expected"),
    [
        ({}, {}, ["--mem=581M"]),
        ({"sbatch_args": "--mem=9G"}, {}, ["--mem=9G"]),
        ({"sbatch_args": "--mem-per-cpu=1G"}, {}, ["--mem-per-cpu=1G"]),
        ({"template": "#!/bin/bash\n#SBATCH --mem=9G"}, {}, []),
        ({}, {"SBATCH_MEM_PER_NODE": "9G"}, []),
    ],
)
def test_a_users_own_request_for_memory_wins(
    tmp_path, monkeypatch, arguments, environment, expected
):
    write_bytes(tmp_path / "sbatch", b'#!/bin/sh\necho "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    node, scheduler = JobNode(ReadMaps(files=[]), "read", ""), SlurmScheduler(arguments)
    node.base_dir = str(tmp_path)
    scheduler.start(node)
    assert re.findall(r"--mem\S+", *scheduler._running) == expected
