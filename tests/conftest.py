import os

# Before numpy is imported: the tests themselves run side by side.
os.environ.update(OPENBLAS_NUM_THREADS="1", NIPYPE_NO_ET="1", NO_ET="1")

import pytest
from helpers import ROOT, SHARED
from hypothesis import settings
from matplotlib.figure import Figure

from sidernipype import run_study
from sidernipype.cli import main
from sidernipype.images.reading import read_data
from sidernipype.outputs.figures.drawing import SETS

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    return run_study(ROOT / "bids_examples/study.toml", tmp_path_factory.mktemp("demo"), nprocs=1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def refused(out, capsys):
    """Run the command, expect this exit code and a plain message, and return the message."""

    def run(code, source, *options, level="group", folder=out):
        capsys.readouterr()
        assert main([str(source), str(folder), level, "--nprocs", "1", *map(str, options)]) == code
        message = capsys.readouterr().err
        assert "Traceback" not in message
        assert not list(folder.parent.rglob("crash-*"))
        return message.split("sidernipype: error: ")[1]

    return run


@pytest.fixture
def maps_read(monkeypatch):
    """The input maps that a run in this process reads, as it reads them."""
    read = []

    def noting(files):
        read.extend(files)
        return read_data(files)

    monkeypatch.setattr("sidernipype.images.store.read_data", noting)
    return read


@pytest.fixture(autouse=True)
def unrendered(request, monkeypatch):
    """Rendering takes longer than most tests do. Unless a test is marked `figures`, charts are only built."""
    if "figures" not in request.keywords:
        monkeypatch.setitem(SETS, "brain", lambda outcome: [])
        monkeypatch.setattr(Figure, "savefig", lambda figure, path, **settings: path.touch())
