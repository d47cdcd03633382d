"""Each kind of image file gives the values that were put into it."""

import nibabel as nib
import numpy as np
import pytest
from helpers import (
    AFFINE,
    SHAPE,
    decisions,
    image_of,
    load,
    run,
    save,
    score,
    write_maps,
    write_table,
)
from nibabel import cifti2
from scipy import ndimage

from sidernipype import UserError, apply_model
from sidernipype.datasets.maps import MapFile
from sidernipype.images.grids import Volume
from sidernipype.images.reading import read_data
from sidernipype.interfaces.preparing import ReadMaps

GRID = np.moveaxis(np.indices((30, 34, 28)), 0, -1)
RADIUS = np.linalg.norm((GRID - [14.5, 16.5, 13.5]) / [10, 12, 9], axis=-1)
BRAIN = RADIUS < 1


def brain_map(seed=0):
    return np.random.default_rng(seed).normal(size=BRAIN.shape) * BRAIN


def data_of(path, row=""):
    ((_, grid, values),) = read_data([MapFile(str(path), row=row)])
    return grid.unravel(values) if isinstance(grid, Volume) else values


@pytest.mark.parametrize("size", [1e-15, 1e-6, 1e-4, 1e-3])
@pytest.mark.parametrize("units", [1e-6, 1, 1e4])
def test_a_faint_background_is_no_data_and_a_faint_patch_in_the_brain_is(tmp_path, size, units):
    values = brain_map() * np.where(RADIUS < 0.3, 1e-4, 1)
    noise = np.random.default_rng(1).uniform(-1, 1, BRAIN.shape) * size * values.max()
    found = data_of(save(tmp_path / "map.nii.gz", units * np.where(BRAIN, values, noise))) != 0
    assert not found[~BRAIN].any() and found[RADIUS < 0.8].all() and found[BRAIN].mean() > 0.99


def test_what_a_spline_leaves_is_no_data(tmp_path):
    moved = ndimage.shift(ndimage.gaussian_filter(brain_map(), 1) * BRAIN, 0.4)
    found = data_of(save(tmp_path / "map.nii", moved)) != 0
    assert np.mean(moved != 0) > 0.9
    assert (
        found[RADIUS < 0.8].all() and not found[~ndimage.binary_dilation(BRAIN, iterations=5)].any()
    )


@pytest.mark.parametrize("dtype", ["i2", "u1", "i4"])
@pytest.mark.parametrize("name", ["map.nii", "map.nii.gz"])
def test_the_background_of_integers_with_an_intercept_is_no_data(tmp_path, dtype, name):
    nib.save(nib.Nifti1Image(brain_map(), AFFINE, dtype=dtype), tmp_path / name)
    found = data_of(tmp_path / name) != 0
    assert load(tmp_path / name)[0, 0, 0] != 0
    assert not found[~BRAIN].any() and found[RADIUS < 0.8].mean() > 0.998


def test_clean_maps_are_read_as_they_are(tmp_path):
    spike = brain_map()
    spike[15, 15, 15] = 1e6
    for values in (brain_map(), spike, (brain_map() + 300) * BRAIN, brain_map() ** 3):
        found = data_of(save(tmp_path / "map.nii", values))
        np.testing.assert_allclose(
            found[RADIUS < 0.8], values[RADIUS < 0.8], 1e-6, 1e-3 * (values is spike) + 1e-7
        )


@pytest.mark.parametrize(
    "cut",
    [
        lambda v: v * (abs(v) > 2.3),
        lambda v: v * (v > 1.6),
        lambda v: v * (v > 0),
        lambda v: np.where(v < -1, v, np.nan),
        lambda v: v > 2,
    ],
)
@pytest.mark.parametrize("n_cut", [1, 16])
def test_thresholded_maps_are_refused(tmp_path, refused, cut, n_cut):
    files = [tmp_path / name for name in write_maps(tmp_path)["path"]]
    for path in files[:n_cut]:
        save(path, cut(load(path)))
    message = refused(65, tmp_path / "maps.tsv")
    assert "thresholded" in message and files[0].name in message


def test_positive_maps_with_a_short_field_of_view_are_not_thresholded(tmp_path, out):
    for number, name in enumerate(write_maps(tmp_path, effect=4)["path"]):
        save(tmp_path / name, (load(tmp_path / name) + 50) * (np.arange(7) < (7 if number else 4)))
    assert score(run(tmp_path / "maps.tsv", out)) > 0.8


@pytest.mark.parametrize(
    ("kind", "name"),
    [(nib.Nifti1Image, "a.nii.gz"), (nib.Nifti1Pair, "a.img"), (nib.AnalyzeImage, "a.hdr")],
)
def test_an_image_without_an_orientation_is_refused(tmp_path, kind, name):
    nib.save(kind(brain_map(), None), tmp_path / name)
    with pytest.raises(UserError, match=f"{name} states no orientation"):
        data_of(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "shape"), [("all.nii.gz", (16,)), ("all.nii", (1, 16)), ("all.mgz", (16,))]
)
def test_volumes_of_one_file(tmp_path, out, refused, name, shape):
    table, path = write_maps(tmp_path), tmp_path / "maps.tsv"
    expected = decisions(run(path, out))
    volumes = np.stack([load(tmp_path / own) for own in table["path"][::-1]], -1).astype("f4")
    nib.save(nib.Nifti1Image(volumes.reshape(*SHAPE, *shape), AFFINE), tmp_path / name)
    table = table.assign(path=name, map=np.arange(16, 0, -1.0))
    results = run(write_table(table, path), out)
    np.testing.assert_allclose(decisions(results), expected, atol=1e-4)
    assert list(results.predictions["map"][:16]) == list(table["map"])
    assert list(apply_model(image_of(out, "model"), path)["predicted"]) == list(table["condition"])
    for numbers, words in ((np.arange(16), "from 0"), (np.arange(2, 18), "1 to 16"), ("", "'map'")):
        assert words in refused(65, write_table(table.assign(map=numbers), path), "--dry-run")


@pytest.mark.parametrize("pattern", ["{n}/{side}.z_left.mgz", "{side}/{n}.mgh"])
def test_freesurfers_hemispheres_are_halves_of_one_map(tmp_path, out, pattern):
    table, path = write_maps(tmp_path), tmp_path / "maps.tsv"
    expected, pairs = decisions(run(path, out)), []
    for n, name in enumerate(table["path"]):
        pairs.append([tmp_path / pattern.format(n=n, side=side) for side in ("lh", "rh")])
        for own, half in zip(pairs[-1], np.split(load(tmp_path / name).ravel(), [200])):
            own.parent.mkdir(exist_ok=True)
            nib.save(nib.MGHImage(half.astype("f4")[:, None, None], np.eye(4)), own)
    results = run(write_table(table.assign(path=pairs).explode("path"), path), out)
    np.testing.assert_allclose(decisions(results), expected, atol=1e-4)


def cortex(vertices, side="Left"):
    return cifti2.BrainModelAxis.from_surface(np.asarray(vertices), 600, f"Cortex{side}")


VOXELS = cifti2.BrainModelAxis.from_mask(np.ones(SHAPE), "Cerebellum", AFFINE)
PARCELS = cifti2.ParcelsAxis.from_brain_models([(str(n), cortex([n])) for n in range(504)])


@pytest.mark.parametrize(
    ("kind", "places"),
    [("dtseries", cortex(range(504))), ("dtseries", VOXELS), ("ptseries", PARCELS)],
)
def test_other_kinds_of_cifti(tmp_path, out, kind, places):
    table, path = write_maps(tmp_path), tmp_path / "maps.tsv"
    expected = decisions(run(path, out))
    values = np.array([load(tmp_path / name).ravel() for name in table["path"]], "f4")
    for n in range(2):
        image = nib.Cifti2Image(values[8 * n :][:8], (cifti2.SeriesAxis(0, 1, 8), places))
        nib.save(image, tmp_path / f"{n}.{kind}.nii")
    table = table.assign(path=[f"{n // 8}.{kind}.nii" for n in range(16)], map=table.index % 8 + 1)
    np.testing.assert_allclose(decisions(run(write_table(table, path), out)), expected, atol=1e-4)
    (model,) = out.glob("group/*/*stat-model*.nii")
    assert list(apply_model(model, path)["predicted"]) == list(table["condition"])


@pytest.mark.parametrize(("listed", "changed"), [("hdr", "img"), ("img", "hdr")])
def test_a_change_to_either_file_of_a_pair_changes_the_cache_key(tmp_path, listed, changed):
    nib.save(nib.Nifti1Pair(brain_map(), AFFINE), tmp_path / "a.img")
    step = ReadMaps(files=[(str(tmp_path / f"a.{listed}"), "", "", "")])
    before = step.inputs.get_hashval()
    (tmp_path / f"a.{changed}").write_bytes(b"other")
    assert step.inputs.get_hashval() != before
