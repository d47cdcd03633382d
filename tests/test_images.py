"""Images as labs really have them: each untidy form must give the clean files' result."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    AFFINE,
    BLOB,
    EXAMPLES,
    SHAPE,
    as_cifti,
    as_gifti,
    decisions,
    image_of,
    load,
    run,
    save,
    score,
    write_maps,
    write_table,
)
from nilearn.image import resample_img
from nilearn.reporting import get_clusters_table
from scipy.ndimage import gaussian_filter, map_coordinates

from sidernipype import UserError, apply_model
from sidernipype.datasets.maps import MapFile
from sidernipype.images.grids import Volume
from sidernipype.images.mask import Mask
from sidernipype.images.peaks import peaks
from sidernipype.images.reading import read_map
from sidernipype.images.resampling import sampler, trilinear


@pytest.fixture
def study(tmp_path):
    """The table, its path and its files. The maps' first slice has no data."""
    table = write_maps(tmp_path)
    files = [tmp_path / name for name in table["path"]]
    for path in files:
        save(path, load(path) * (np.arange(SHAPE[0]) > 0)[:, None, None])
    return table, tmp_path / "maps.tsv", files


def with_nan(values, path):
    return save(path, np.where(values == 0, np.nan, values))


def with_a_fourth_axis(values, path):
    return save(path, values[..., None])


def with_a_rounded_affine(values, path):
    return save(path, values, AFFINE + np.pad(np.full((3, 4), 1e-4), ((0, 1), (0, 0))))


def with_x_reversed(values, path):
    nib.save(nib.load(path).as_reoriented([[0, -1], [1, 1], [2, 1]]), path)
    return path


def with_axes_swapped_and_cropped(values, path):
    nib.save(nib.load(path).slicer[1:].as_reoriented([[1, 1], [0, 1], [2, -1]]), path)
    return path


def as_scaled_integers(values, path):
    steps = np.round(values * 2000)
    image = nib.Nifti1Image(np.where(steps, steps, 1).astype(np.int16), AFFINE)  # 0 is no data
    image.header.set_slope_inter(1 / 2000, 0)
    nib.save(image, path)
    return path


def uncompressed(values, path):
    return save(path.with_suffix(""), values)


def as_a_pair(values, path):
    nib.save(nib.Nifti1Pair(values, AFFINE), path := path.with_suffix("").with_suffix(".img"))
    return path


@pytest.mark.parametrize(
    "change",
    [
        with_nan,
        with_a_fourth_axis,
        with_a_rounded_affine,
        with_x_reversed,
        with_axes_swapped_and_cropped,
        as_scaled_integers,
        uncompressed,
        as_a_pair,
    ],
)
@pytest.mark.slow
def test_the_same_result(study, out, change):
    table, path, files = study
    expected, weights = decisions(run(path, out)), load(image_of(out))
    for row in range(0, len(files), 3):
        table.loc[row, "path"] = str(change(load(files[row]), files[row]))
    np.testing.assert_allclose(decisions(run(write_table(table, path), out)), expected, atol=0.02)
    np.testing.assert_allclose(load(image_of(out)), weights, atol=1e-3 * weights.max())


def test_cropped_empty_and_constant(study, out):
    _, path, files = study
    for number, file in enumerate(files):
        values = load(file)
        values[3, 3, 3] = 7
        values[:, :, : 3 * (number < 2)] = 0
        values[1, 1, 6] *= number < 3
        save(file, values * (number != 5))
    maps = run(path, out).maps
    assert list(maps[~maps["used"]]["path"]) == [str(files[5])]
    assert "empty" in maps[~maps["used"]]["reason"].item()
    weights = load(image_of(out))
    assert np.count_nonzero(weights) == 7 * 9 * 7 - 2
    assert weights[3, 3, 3] == weights[1, 1, 6] == 0
    assert "1 more were lost" in (out / "report.html").read_text()


def test_a_source_on_another_grid_leaves_the_targets_mask(tmp_path, out):
    target = write_maps(tmp_path, 8, effect=0.9, experiment="t")
    source = write_maps(tmp_path, 20, seed=1, experiment="s", dataset="other")
    finer = AFFINE @ nib.affines.from_matvec(np.eye(3) / 2, [3.75, -0.25, -0.25])
    for name in source["path"]:  # only the right half, in other units, with NaN in it
        values = 200 * load(tmp_path / name)[4:].repeat(2, 0).repeat(2, 1).repeat(2, 2)
        values[:, 0] = np.nan
        save(tmp_path / name, values, finer)
    results = run(
        write_table(pd.concat([target.assign(dataset="own"), source]), tmp_path / "maps.tsv"),
        out,
        task="t",
        source="s",
    )
    weights = load(image_of(out))
    assert weights.shape == SHAPE
    assert weights.all()
    assert np.sort(weights, axis=None)[-12] < np.median(weights[BLOB])
    assert score(results) > score(results, "sider-alone")


def test_a_given_mask_never_lends_its_header(study, out, tmp_path):
    mask = np.zeros(SHAPE, np.uint8)
    mask[4:] = 1
    nib.save(nib.Nifti1Image(mask, AFFINE), tmp_path / "mask.nii")
    run(study[1], out, mask=tmp_path / "mask.nii")
    assert nib.load(image_of(out)).get_data_dtype() == np.float32
    np.testing.assert_array_equal(load(image_of(out)) != 0, mask)


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_broken_files_are_all_named_at_once(study, refused, options):
    _, path, files = study
    files[0].write_bytes(files[0].read_bytes()[:900])
    files[1].write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    save(files[2], np.ones((*SHAPE, 3)))
    expected = {0: "truncated", 1: "git lfs pull", 2: "4D"}
    for _ in range(2):
        lines = refused(65, path, *options).splitlines()[1:]
        assert len(lines) == len(expected)
        assert all(
            any(files[i].name in line and cause in line for line in lines)
            for i, cause in expected.items()
        )
        files[3].write_bytes(b"")
        files[4].unlink()
        files[4].symlink_to("../.git/annex/objects/gone")
        expected |= {3: "empty", 4: "datalad get"}


def test_a_dangling_link_matters_only_if_selected(tmp_path, out, refused):
    broken = tmp_path / write_maps(tmp_path, conditions="abc")["path"][2]
    broken.unlink()
    broken.symlink_to("gone")
    assert "datalad get" in refused(66, tmp_path / "maps.tsv")
    assert score(run(tmp_path / "maps.tsv", out, conditions=["a", "b"])) > 0.8


def test_copies_are_refused(study, refused):
    table, path, files = study
    shutil.copy(files[0], files[7])
    message = refused(65, path)
    assert files[0].name in message and files[7].name in message
    assert "listed twice" in refused(
        65, write_table(pd.concat([table, table[3:4].assign(subject="99")]), path)
    )


@pytest.mark.slow
def test_templates_are_never_mixed_in_silence(study, refused, out):
    table, path, files = study
    spaces = np.where(table.index < 6, "MNI152NLin6Asym", "MNI152NLin2009cAsym")
    assert "different spaces" in refused(65, write_table(table.assign(space=spaces), path))
    assert run(path, out, space="MNI152NLin2009cAsym").maps["used"].sum() == 10
    assert run(path, out, space=list(set(spaces))).maps["used"].sum() == 16
    assert "own space" in refused(65, write_table(table.assign(space="T1w"), path))
    for number, file in enumerate(files):
        save(file, load(file), AFFINE + np.eye(4, k=3) * (number // 2) * 0.37)
    assert "native space" in refused(65, write_table(table, path))
    stated = decisions(run(path, out, space="MNI152NLin6Asym"))
    results = run(write_table(table.assign(space="MNI152NLin6Asym"), path), out)
    assert score(results) > 0.7 and list(decisions(results)) == list(stated)


def test_each_map_is_read_once_for_a_whole_study(out, maps_read):
    assert run(EXAMPLES / "public", out, source="word").scores["analysis"].nunique() == 2
    assert len(maps_read) == len(set(maps_read)) == 144


@pytest.mark.parametrize("convert", [as_gifti, as_cifti])
def test_surfaces_give_the_volumes_result_in_their_own_format(study, out, convert):
    table, path, files = study
    expected, weights = decisions(run(path, out)), load(image_of(out)).ravel()
    surfaces = [
        convert(load(file).astype(np.float32).ravel(), file.parent / file.name[:7])
        for file in files
    ]
    results = run(write_table(table.assign(path=surfaces).explode("path"), path), out)
    np.testing.assert_allclose(decisions(results), expected, atol=1e-4)
    images = [image for name, image in results.weights.items() if "desc-sider_" in name]
    values = [image.agg_data() if convert is as_gifti else image.get_fdata()[0] for image in images]
    np.testing.assert_allclose(np.concatenate(values), weights, atol=1e-5)
    model = sorted(out.glob("group/*/*stat-model*ii"))[0]
    assert list(apply_model(model, surfaces)["predicted"]) == list(table["condition"])


def test_a_real_cifti_file_with_named_rows(shared):
    image = nib.load(path := shared / "first_level/cerebellum.dscalar.nii")
    grid, values = read_map(MapFile(str(path), row=image.header.get_axis(0).name[3]))
    np.testing.assert_allclose(values, np.nan_to_num(image.get_fdata()[3]), rtol=1e-6)
    assert grid.axis == image.header.get_axis(1)


def test_interpolation_equals_nilearns():
    source = nib.Nifti1Image(np.random.default_rng(0).normal(size=SHAPE).astype(np.float32), AFFINE)
    turned = nib.affines.from_matvec(
        nib.eulerangles.euler2mat(0.3, 0.2) * [-1.5, 1, 2], [2, -5, -4]
    )
    theirs = resample_img(source, turned, (5, 6, 4), "linear")
    ours = sampler(Volume.of(source), Volume.of(theirs), np.arange(120), "")(
        source.get_fdata().ravel("F")
    )
    assert ours == pytest.approx(theirs.get_fdata().ravel("F"), abs=1e-4)


@pytest.mark.parametrize("shift", [0.3, 0.7, 500])
def test_interpolation_ignores_voxels_with_no_data(shift):
    values = np.full(SHAPE, 7, np.float32)
    values[4:] = 0
    source, target = (
        Volume.of(nib.Nifti1Image(values, AFFINE + 4 * s * np.eye(4, k=3))) for s in (0, shift)
    )
    found = sampler(source, target, np.arange(target.size), "")(values.ravel("F"))
    expected = 7 * (np.arange(SHAPE[0]) + shift < 3.5)
    np.testing.assert_allclose(
        target.unravel(found), np.tile(expected, (*SHAPE[:0:-1], 1)).T, atol=1e-5
    )


def test_peaks_equal_nilearns_on_the_whole_image():
    values = gaussian_filter(np.random.default_rng(0).normal(size=(20, 22, 18)), 1)
    image, cut = nib.Nifti1Image(values, AFFINE), 2 * values.std()
    flat = values.ravel("F")
    ours = peaks(
        flat,
        np.where(abs(flat) > cut, 0.01, 1),
        Mask(Volume.of(image), np.arange(flat.size)),
        {},
        999,
    )
    theirs = get_clusters_table(image, cut, two_sided=True).query("`Cluster Size (mm3)` != ''")
    theirs = theirs.sort_values("Peak Stat", key=abs, ascending=False).iloc[:, 1:].astype(float)
    assert len(ours) > 20
    np.testing.assert_allclose(
        ours[["x", "y", "z", "value", "size"]] * [1, 1, 1, 1, 64], theirs, 1e-6
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "order"), [(nib.Nifti2Image, "f8", "<"), (nib.Nifti1Image, "i2", ">")]
)
def test_our_reading_equals_nibabels_and_tests_the_checksum(tmp_path, kind, dtype, order):
    header = kind.header_class(endianness=order)
    header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"moves the data along"))
    image = kind(np.random.default_rng(0).normal(5, size=SHAPE), AFFINE, header, dtype=dtype)
    nib.save(image, path := tmp_path / "map.nii.gz")
    np.testing.assert_allclose(read_map(MapFile(str(path)))[1], load(path).ravel("F"), rtol=1e-6)
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="truncated or not an image"):
        read_map(MapFile(str(path)))


@pytest.mark.parametrize("shape", [(4, 5, 3), (4, 1, 2)])
def test_interpolation_equals_scipys_up_to_the_edge_and_beyond(shape):
    rng = np.random.default_rng(0)
    values, places = rng.normal(size=shape), rng.uniform(-1.5, np.add(shape, 0.5), (500, 3)).T
    theirs = map_coordinates(values, places, order=1, mode="grid-constant")
    assert trilinear(shape, places) @ values.ravel("F") == pytest.approx(theirs, abs=1e-5)
