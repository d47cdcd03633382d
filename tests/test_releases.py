"""What release 0.1.0 wrote still opens. The archive holds simulated maps, a study file, the output
folder that this release made from them, and what its `sidernipype-apply --center` printed."""

import io
import tarfile

import pandas as pd
import pytest
from helpers import ROOT, image_of, load

from sidernipype import run_study
from sidernipype.cli import apply


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(ROOT / "tests/data/release-0.1.0.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return tmp_path


def test_a_stored_model_predicts_as_it_did(stored, capsys):
    assert (
        apply([str(image_of(stored / "out", "model")), str(stored / "maps.tsv"), "--center"]) == 0
    )
    now, then = (
        pd.read_csv(source, sep="\t").drop(columns="path")
        for source in (io.StringIO(capsys.readouterr().out), stored / "applied.tsv")
    )
    pd.testing.assert_frame_equal(now, then, atol=1e-5)


def test_a_stored_study_file_gives_the_results_that_it_gave(stored):
    results = run_study(stored / "study.toml", stored / "again", nprocs=1)
    then = pd.read_csv(stored / "out/predictions.tsv", sep="\t")
    columns = ["analysis", "method", "fold", "predicted", "decision"]
    pd.testing.assert_frame_equal(results.predictions[columns], then[columns], atol=1e-4)
    weights = (load(image_of(stored / name)) for name in ("again", "out"))
    assert next(weights) == pytest.approx(next(weights), abs=1e-5)


def test_a_stored_output_folder_is_known_as_ours_and_replaced_whole(stored):
    (notes := stored / "out/group/notes.txt").write_text("mine")
    run_study(stored / "maps.tsv", stored / "out", task="large", permutations=0, nprocs=1)
    assert sorted(path.name for path in notes.parent.iterdir()) == ["large", "notes.txt"]
