"""Masks, atlases and their names, as they are distributed."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    AFFINE,
    BLOB,
    EXAMPLES,
    SHAPE,
    crossed,
    load,
    own_table,
    run,
    save,
    score,
    write_study,
    write_table,
)
from nibabel import cifti2
from scipy import ndimage
from test_formats import BRAIN, RADIUS, VOXELS, brain_map, cortex

from sidernipype import UserError
from sidernipype.images.atlases import read_atlases, read_mask
from sidernipype.images.grids import Grayordinates, Surface, Volume
from sidernipype.images.mask import Mask
from sidernipype.images.peaks import peaks
from sidernipype.images.regions import atlas_regions
from sidernipype.interfaces.preparing import EncodeCovariates

LABELS = np.select([RADIUS < 0.4, RADIUS < 0.7, BRAIN], [1.0, 2, 3])
NAMES = ["hand area", "Área 44", "other side"]
VOLUME = Volume.of(nib.Nifti1Image(LABELS, AFFINE))


def regions_of(*paths, grid=VOLUME):
    return {
        name: list(own)
        for name, own in atlas_regions(list(paths), grid, np.arange(grid.size)).items()
    }


def planted(names=NAMES):
    return {name: list(np.flatnonzero(LABELS.ravel("F") == n)) for n, name in enumerate(names, 1)}


def lines(pattern, start=1):
    return "".join(pattern.format(n=n, name=name) + "\n" for n, name in enumerate(NAMES, start))


@pytest.mark.parametrize(
    "values",
    [
        BRAIN + 1e-16,
        BRAIN * 0.9999,
        BRAIN * 0.3,
        LABELS,
        brain_map(),
        *(
            ndimage.shift(BRAIN * full, 0.1, order=order)
            for full, order in ((1.0, 1), (1.0, 3), (255.0, 3))
        ),
    ],
)
def test_the_mask_that_was_meant(tmp_path, values):
    assert (read_mask(save(tmp_path / "mask.nii", values), VOLUME) == BRAIN.ravel("F")).all()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "index\tname\n" + lines("{n}\t{name}", 0)),
        ("a.tsv", "name\tindex\tcolor\nBackground\t0\t#000\n" + lines("{name}\t{n}.0\t#fff")),
        ("a.csv", "0,empty\n" + lines("{n},{name}")),
        ("a.csv", "Our atlas\n\nROI Label;Network;ROI Name\n" + lines("{n};x;{name}")),
        ("a.csv", ",region\n" + lines("{n},{name}", 0)),
        ("a.csv", '"","x"\n"1","Background"\n' + lines('"{n}","{name}"', 2)),
        ("a.txt", lines("{n}\t{name}\t120\t18\t13{n}\t0")),
        ("a.txt", "# No. Label R G B A\n0  Unknown  0 0 0 0\n" + lines("{n}  {name}  9 9 9 0")),
        ("a.txt", lines("{n} {name}")),
        ("a.txt", lines("{name}")),
        ("a.lut", lines("{n} 0.47 0.07 0.5 {name}")),
    ],
)
def test_names_as_they_are_distributed(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert regions_of(save(tmp_path / "a.nii.gz", LABELS)) == planted()


@pytest.mark.parametrize(
    ("image", "table", "found"),
    [
        ("tpl-A_res-02_atlas-b_dseg", "tpl-A_atlas-b_dseg.tsv", True),
        ("Schaefer_order_FSLMNI152_2mm", "Schaefer_order.txt", True),
        ("tpl-A_atlas-b_desc-100_dseg", "tpl-A_atlas-b_dseg.tsv", False),
    ],
)
def test_a_table_may_lack_the_resolution_in_its_name(tmp_path, image, table, found):
    (tmp_path / table).write_text(lines("{n}\t{name}"))
    assert regions_of(save(tmp_path / f"{image}.nii", LABELS)) == planted(NAMES if found else "123")


def test_names_that_could_be_off_by_one_are_refused_at_once(tmp_path, refused, out):
    (tmp_path / "a.tsv").write_text(lines("{n}\t{name}", 0) + "3\tfourth\n")
    message = refused(65, EXAMPLES / "lab", "--atlas", save(tmp_path / "a.nii", LABELS))
    assert "a.tsv" in message and "off by one" in message and not out.exists()


def test_changed_names_change_the_cache_key(tmp_path):
    step = EncodeCovariates(options={"atlas": [save(tmp_path / "a.nii", LABELS)]})
    before = step.inputs.get_hashval()
    (tmp_path / "a.lut").write_text(lines("{n} {name}"))
    assert step.inputs.get_hashval() != before


def test_real_atlases(shared):
    for name, first, n in (
        ("Yeo-7", "1_Visual_Area", 7),
        ("Schaefer400_17", "17Networks_LH_VisCent_ExStr_1", 400),
    ):
        (atlas,) = read_atlases([path := shared / f"atlases/{name}.nii.gz"])
        assert (len(atlas.regions), atlas.regions[0][0]) == (n, first)
        assert (load(path).ravel("F")[atlas.regions[0][1]] == 1).all()


def test_scaled_labels_and_a_volume_for_each_region(tmp_path):
    (tmp_path / "a.tsv").write_text(lines("{n}\t{name}", 0))
    volumes = np.stack([n == LABELS for n in (1, 2, 3)], -1)
    for values in (
        LABELS + 0.024 * np.cos(3 * LABELS),
        volumes,
        volumes * 80 + BRAIN[..., None] * 9.5,
    ):
        assert regions_of(save(tmp_path / "a.nii", values)) == planted()
    smeared = ndimage.shift(LABELS, 0.5, order=1)
    for values in (
        brain_map(),
        np.exp(-(RADIUS**2)),
        smeared,
        np.stack([LABELS, LABELS.clip(0, 2)], -1),
    ):
        with pytest.raises(UserError, match=r"not a mask|2 parcellations"):
            regions_of(save(tmp_path / "a.nii", values))


def write_labels(path, numbers):
    names = ["???", "V1", "V2", "Medial_Wall"]
    if path.suffix == ".annot":
        colours = np.c_[np.arange(1, 5), np.zeros((4, 3))].astype(int)
        return nib.freesurfer.write_annot(path, numbers, colours, names)
    image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(numbers.astype("i4"))])
    for key, name in enumerate(names):
        image.labeltable.labels.append(label := nib.gifti.GiftiLabel(key))
        label.label = name
    nib.save(image, path)


@pytest.mark.parametrize(
    "names", [("a_hemi-L.label.gii", "a_hemi-R.label.gii"), ("lh.a.annot", "rh.a.annot")]
)
@pytest.mark.parametrize("n_given", [1, 2])
def test_hemispheres_that_share_numbers_are_separate_regions(tmp_path, names, n_given):
    paths = [tmp_path / name for name in names]
    for path in paths:
        write_labels(path, np.arange(600) % 4)
    expected = {
        f"V{n} ({side})": list(range(start + n, start + 600, 4))
        for side, start in (("L", 0), ("R", 600))
        for n in (1, 2)
    }
    for grid in (
        Surface((600, 600)),
        Grayordinates(cortex(range(600)) + cortex(range(600), "Right") + VOXELS),
    ):
        assert regions_of(*paths[:n_given], grid=grid) == expected
    with pytest.raises(UserError, match="not on the same surface"):
        regions_of(paths[0], grid=Surface((600,), ("CortexRight",)))


def test_cifti_maps_take_an_atlas_of_any_of_their_structures(tmp_path):
    """The atlas has every vertex, and the maps lack the medial wall but have voxels."""
    grid = Grayordinates(cortex(range(100, 600)) + VOXELS)
    table = {n: (name, (0, 0, 0, 0)) for n, name in enumerate(["???", "V1", "V2"])}
    rows = cifti2.LabelAxis(["parcels"], [table])
    image = nib.Cifti2Image(np.arange(600.0)[None] // 200, (rows, cortex(range(600))))
    nib.save(image, path := tmp_path / "a.dlabel.nii")
    assert regions_of(path, grid=grid) == {"V1": list(range(100, 300)), "V2": list(range(300, 500))}
    assert list(np.flatnonzero(read_mask(path, grid))) == list(range(100, 500))
    blob = np.zeros(SHAPE)
    blob[BLOB] = 1
    assert regions_of(save(tmp_path / "blob.nii", blob), grid=grid) == {
        "blob": list(500 + np.flatnonzero(blob))
    }


def test_peaks_are_named_and_each_region_is_left_out_in_turn(tmp_path, out):
    table = crossed(24, run=[1, 2], condition=["a", "b"])

    def plant(maps):
        """A ridge along the first axis, highest near its two ends."""
        maps[table["condition"] == "a", :, 4, 3] += [3, 9, 3, 2, 2, 3, 6, 3]

    path = write_study(tmp_path, table, change=plant)
    labels = np.full(SHAPE, 3)
    labels[:4, 3:6], labels[4:, 3:6] = 1, 2
    atlas = save(tmp_path / "parts.nii", labels)
    write_table(
        pd.DataFrame({"index": [1, 2, 3], "name": ["left", "right", "rest"]}),
        tmp_path / "parts.tsv",
    )
    run(path, out, atlas=atlas, permutations=199)
    found = own_table(out, "peaks").query("cluster == 1")
    assert found[["x", "y", "z", "region"]].to_numpy().tolist() == [
        [-10, 0, 0, "left"],
        [10, 0, 0, "right"],
    ]
    assert found["size"].fillna(0).tolist() == [8, 0]

    regions = own_table(out, "regions").set_index("region")
    assert regions["loss"].idxmax() == "left" and regions["loss"]["rest"] <= 0
    masked = run(path, out, mask=save(tmp_path / "others.nii", labels != 1))
    assert regions["balanced_accuracy_without"]["left"] == pytest.approx(score(masked), abs=0.011)


def test_a_peak_outside_the_atlas_is_named_by_a_region_close_by():
    mask, values = (
        Mask(Volume(SHAPE, tuple(AFFINE.ravel().tolist())), np.arange(504)),
        np.zeros(504),
    )
    values[[0, 2, 6]] = 3, 2, 1
    found = peaks(values, 1.0 - (values > 0), mask, {"corner": np.array([0])})
    assert found["region"].tolist() == ["corner", "near corner", ""]
