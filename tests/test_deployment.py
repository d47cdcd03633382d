"""Installed elsewhere, in containers, and on a real one-node SLURM. `.ci/run` provides the tools."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES, ROOT, SHAPE, command, load, read_table, write_maps
from test_first_level import write_feat

pytestmark = pytest.mark.deployment
PODMAN = ["podman", "--runtime", "runc"]
LIMITS = ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"]


def call(*words, **settings):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=1200, **settings
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def assert_same_scores(folder, demo):
    ours, expected = (pd.read_csv(f / "scores.tsv", sep="\t") for f in (folder, demo.output_dir))
    pd.testing.assert_frame_equal(ours, expected, atol=1e-4)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, demo, route):
    call(sys.executable, "-m", "venv", tmp_path / "env")
    pip, sidernipype = tmp_path / "env/bin/pip", tmp_path / "env/bin/sidernipype"
    if route == "wheel":
        call(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    call(
        pip, "install", *(tmp_path.glob("*.whl") if route == "wheel" else [f"git+{ROOT.as_uri()}"])
    )
    call(sidernipype, "--write-examples", "examples", cwd=tmp_path)
    call(sidernipype, "examples/study.toml", "out", "group", cwd=tmp_path)
    assert_same_scores(tmp_path / "out", demo)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Built on a local base, of Debian and conda-forge's Python, so that no image registry is needed."""
    version = (ROOT / ".python-version").read_text().strip()
    base = f"localhost/sidernipype-base:{version}"
    if subprocess.run([*PODMAN, "image", "exists", base]).returncode:
        archive = tmp_path_factory.mktemp("base") / "base.tar"
        python = (
            f"micromamba create -qy -c conda-forge python={version} --relocate-prefix /usr/local"
        )
        call(
            "mmdebstrap",
            "--variant=apt",
            "--include=ca-certificates",
            f'--customize-hook=rm -r "$1/usr/local" && {python} --prefix "$1/usr/local"',
            "bookworm",
            archive,
        )
        call(*PODMAN, "import", archive, base)
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    trust = [
        "--volume",
        f"{bundle}:{bundle}:ro",
        "--env",
        f"PIP_CERT={bundle}",
        "--network",
        "host",
        *LIMITS,
    ]
    call(
        *PODMAN,
        "build",
        "--pull=never",
        *trust,
        "--build-arg",
        f"BASE_IMAGE={base}",
        "--tag",
        "sidernipype",
        ROOT,
    )
    return "localhost/sidernipype"


@pytest.fixture
def open_out(out):
    out.mkdir()
    out.chmod(0o777)
    return out


def test_podman(image, demo, open_out):
    assert (
        call(*PODMAN, "image", "inspect", "--format", "{{.Config.User}}", image).strip()
        == "sidernipype"
    )
    confined = [
        "--rm",
        "--network",
        "none",
        "--read-only",
        "--user",
        "54321:54321",
        "--env",
        "HOME=/usr",
        *LIMITS,
    ]
    mounts = ["--volume", f"{EXAMPLES}:/data:ro", "--volume", f"{open_out}:/out"]
    call(
        *PODMAN, "run", *confined, *mounts, image, "/data/study.toml", "/out", "group", "--figures"
    )
    assert_same_scores(open_out, demo)
    assert (open_out / "report.html").stat().st_uid == 54321


def test_apptainer(image, demo, open_out, tmp_path):
    call(*PODMAN, "save", "--format", "oci-archive", "--output", tmp_path / "image.tar", image)
    (home := tmp_path / "home").mkdir(0o555)
    squash = ["--mksquashfs-args", "-comp zstd -Xcompression-level 1"]
    call(
        "apptainer",
        "build",
        "--disable-cache",
        *squash,
        tmp_path / "image.sif",
        f"oci-archive:{tmp_path}/image.tar",
    )
    confined = ["--no-privs", "--cleanenv", "--containall", "--net", "--network", "none"]
    confined += [
        "--security",
        "uid:54321",
        "--security",
        "gid:54321",
        "--home",
        f"{home}:/home/user",
    ]
    mounts = ["--bind", f"{EXAMPLES}:/data:ro", "--bind", f"{open_out}:/out"]
    call(
        "apptainer",
        "run",
        *confined,
        *mounts,
        tmp_path / "image.sif",
        "/data/study.toml",
        "/out",
        "group",
    )
    assert_same_scores(open_out, demo)
    assert (open_out / "report.html").stat().st_uid == 54321


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """A cluster of this one machine, on loopback. Yields the environment that reaches it."""
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().split(".")[0]
    (key := folder / "munge.key").write_bytes(secrets.token_bytes(128))
    key.chmod(0o400)
    (folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/jobs.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
""")
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    daemons = []
    for words in (
        ["munged", "-Ff", f"--socket={folder}/munge.socket", *files],
        ["slurmctld", "-D"],
        ["slurmd", "-D"],
    ):
        daemons.append(subprocess.Popen(words, env=environment, stderr=subprocess.DEVNULL))
        time.sleep(1)
    try:
        call("srun", "--mem=10M", "true", env=environment)
        yield environment
    finally:
        for daemon in daemons[::-1]:
            daemon.terminate()
            daemon.wait(30)


def test_slurm_gives_the_local_results(slurm, demo, tmp_path):
    out = tmp_path / "o ut $x=<1>"
    done = command(EXAMPLES / "study.toml", out, "group", "--slurm", env=slurm)
    assert done.returncode == 0, done.stderr
    assert read_table(out / "predictions.tsv").equals(
        read_table(demo.output_dir / "predictions.tsv")
    )
    assert_same_scores(out, demo)
    jobs = call("scontrol", "show", "jobs", "--oneliner", env=slurm).splitlines()
    (mask,) = (job for job in jobs if "JobName=mask " in job)
    # The demo peaks near 350 MB, so its job asks for more than that and less than a gigabyte.
    assert 400 < int(re.search(r"MinMemoryNode=(\d+)M", mask)[1]) < 1000
    assert "CPUs/Task=2" in mask
    assert any("JobName=permute_sider" in job for job in jobs)


def test_subjects_become_jobs(slurm, tmp_path, out):
    for subject in "12":
        write_feat(tmp_path / f"study/sub-{subject}/run1.feat", {2: np.full(SHAPE, int(subject))})
    done = command(tmp_path / "study", out, "participant", "--slurm", env=slurm)
    assert done.returncode == 0, done.stderr
    assert [load(path).mean() for path in sorted(out.glob("sub-*/func/*.nii.gz"))] == [1, 2]
    assert "JobName=subject_1 " in call("scontrol", "show", "jobs", "--oneliner", env=slurm)


def test_a_failed_job_fails_the_command(slurm, tmp_path, out):
    broken = tmp_path / write_maps(tmp_path)["path"][0]
    shutil.copy(broken, whole := tmp_path / "whole")
    broken.write_bytes(whole.read_bytes()[:900])
    done = command(tmp_path / "maps.tsv", out, "group", "--slurm", env=slurm)
    assert (done.returncode, broken.name in done.stderr, "Traceback" in done.stderr) == (
        65,
        True,
        False,
    )
    whole.replace(broken)
    (plugin := tmp_path / "plugin.yml").write_text(
        'plugin: SLURM\nplugin_args: {template: "#!/bin/bash\\nexit 1"}\n'
    )
    done = command(tmp_path / "maps.tsv", out, "group", "--use-plugin", plugin, env=slurm)
    assert (done.returncode, "ended without a result" in done.stderr) == (1, True)
    assert not (out / "scores.tsv").exists()


def test_the_lowest_versions_that_we_declare(tmp_path):
    call(sys.executable, "-m", "venv", tmp_path / "env")
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [re.sub(r">=([^,]*).*", r"==\1", line) for line in needed]
    call(
        tmp_path / "env/bin/pip",
        "install",
        *lowest,
        "pytest",
        "pytest-xdist",
        "hypothesis",
        "bids-validator-deno",
    )
    files = [
        f"tests/test_{name}.py"
        for name in (
            "atlases",
            "bids",
            "features",
            "folders",
            "formats",
            "interfaces",
            "first_level",
            "tables",
        )
    ]
    call(tmp_path / "env/bin/pytest", "-n2", "-x", *files, cwd=ROOT)
