"""The figures that every run writes."""

import xml.etree.ElementTree as ET
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import SHAPE, crossed, run, save, simulate, write_maps, write_study, write_table
from nilearn.datasets import load_fsaverage
from PIL import Image
from scipy.spatial import ConvexHull
from test_transfer import experiments

pytestmark = pytest.mark.figures


def texts(path):
    """All text of an SVG, with wrapped lines joined again."""
    return "".join(
        "".join(own.itertext()) for own in ET.parse(path).iterfind(".//{*}text")
    ).replace(" ", "")


def drawn(out):
    names = [{path.stem for path in out.glob(f"group/*/figures/*.{end}")} for end in ("svg", "png")]
    assert names[0] == names[1]
    return names[0]


def side_of_red(path):
    """Of the coronal and axial slices, or of surfaces: where the red is, from 0 on the left to 1."""
    pixels = np.asarray(Image.open(path).convert("RGB"), int)
    pixels = pixels[: int(0.7 * len(pixels))]  # without the colour bar
    return np.nonzero(pixels[..., 0] > pixels[..., 2] + 60)[1] / pixels.shape[1]


def test_the_main_figures_have_the_users_names_a_scale_and_the_right_side(tmp_path, out):
    names = ["a rather long name of a condition $x$", "_other <b>"]
    write_maps(tmp_path, 12, names, effect=4)
    run(tmp_path / "maps.tsv", out, conditions=names, permutations=99)
    assert drawn(out) == {"pattern", "scores", "confusion"}
    folder = out / "group/maps/figures"
    for name in ("pattern", "confusion"):
        assert all(own.replace(" ", "") in texts(folder / f"{name}.svg") for own in names)
        assert Image.open(folder / f"{name}.png").width == 3.5 * 300
    assert "LR" in texts(folder / "pattern.svg") and "correlationwiththedecision" in texts(
        folder / "pattern.svg"
    )
    # The blob is right of the midline, which in the last slice lies at about 0.85 of the width.
    assert (red := side_of_red(folder / "pattern.png"))[red > 0.72].min() > 0.85
    # Each of the 8 rows has a point for each of the 12 people.
    assert (folder / "scores.svg").read_text().count("fill: #56b4e9") >= 8 * 12


@pytest.mark.slow
def test_each_question_has_its_figure(tmp_path, out):
    table = crossed(6, run=range(3), condition=["a", "b"])
    path = write_study(
        tmp_path, table.assign(heat=table.index % 6), 2.0 * (table["condition"] == "a")
    )
    atlas = save(tmp_path / "atlas.nii", 1 + (np.indices(SHAPE)[0] > 3))
    run(path, out, within_subject=True, folds="run", label_column="heat", atlas=atlas)
    assert drawn(out) == {
        "pattern",
        "scores",
        "predictions",
        "subjects",
        "folds",
        "regions",
        "regions_map",
    }
    assert "s05" in texts(out / "group/maps/figures/subjects.svg")
    run(path, out, weights=atlas)
    assert drawn(out) == {"pattern", "scores", "responses"}
    run(experiments(tmp_path / "two", {"x": 1, "y": -1}, 6), out, cross=True)
    assert "0%0%" in texts(out / "group/cross.svg")


def test_features_are_drawn_by_name(tmp_path, out):
    X, y, people, _ = simulate(0, effect=2, n_voxels=30)
    table = pd.DataFrame(X).add_prefix("roi_").assign(subject=people, condition=y)
    run(write_table(table, tmp_path / "maps.tsv"), out, features="roi_*")
    assert all(f"roi_{n}" in texts(out / "group/maps/figures/pattern.svg") for n in range(20))


def surface_study(folder, n_vertices):
    """The first condition raises the whole right hemisphere."""
    rng, rows = np.random.default_rng(0), []
    for person, condition, side in product(range(6), "ab", "LR"):
        values = rng.normal(size=n_vertices).astype("f4") + 3 * (condition == "a") * (side == "R")
        name = f"{person}{condition}_hemi-{side}.func.gii"
        nib.save(nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values)]), folder / name)
        rows.append((name, person, condition))
    return write_table(
        pd.DataFrame(rows, columns=["path", "subject", "condition"]), folder / "maps.tsv"
    )


@pytest.mark.slow
def test_fsaverage_is_drawn_on_nilearns_mesh(tmp_path, out):
    run(surface_study(tmp_path, load_fsaverage()["pial"].parts["left"].n_vertices), out)
    assert np.mean(side_of_red(out / "group/maps/figures/pattern.png") > 0.5) > 0.95


def test_other_surfaces_are_drawn_on_the_users_mesh(tmp_path, out, refused):
    path = surface_study(tmp_path, 200)
    assert "--mesh" in run(path, out).report.read_text()
    points = np.random.default_rng(0).normal(size=(200, 3))
    points *= 50 / np.linalg.norm(points, axis=1, keepdims=True)
    for name, own in (("hemi-L", points), ("hemi-R", points), ("small", points[:50])):
        arrays = {"POINTSET": own.astype("f4"), "TRIANGLE": ConvexHull(own).simplices.astype("i4")}
        darrays = [
            nib.gifti.GiftiDataArray(values, f"NIFTI_INTENT_{kind}")
            for kind, values in arrays.items()
        ]
        nib.save(nib.GiftiImage(darrays=darrays), tmp_path / f"mesh_{name}.surf.gii")
    run(path, out, mesh=tmp_path / "mesh_hemi-L.surf.gii")
    assert np.mean(side_of_red(out / "group/maps/figures/pattern.png") > 0.5) > 0.95
    assert "has 50 vertices" in refused(65, path, "--mesh", tmp_path / "mesh_small.surf.gii")
