"""Simulated studies, as arrays and as files."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from sidernipype import run_study
from sidernipype.analysis.plan import make_plan
from sidernipype.config.presets import DEFAULT, PUBLISHED
from sidernipype.config.study import load_study
from sidernipype.evaluation.crossval import cross_validate, mean_score
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.learning.prior import prior_on

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
EXAMPLES = ROOT / "bids_examples"
COMMAND = [sys.executable, "-m", "sidernipype"]
SHAPE = (8, 9, 7)
AFFINE = np.array([[4.0, 0, 0, -14], [0, 4, 0, -16], [0, 0, 4, -12], [0, 0, 0, 1]])
BLOB = (slice(5, 7), slice(3, 5), slice(2, 4))  # right of the midline


def simulate(seed, n_people=12, n_runs=1, k=2, effect=0.0, n_voxels=200, between=False, offset=1.0):
    """Maps, labels, people and runs. Class c raises the c-th ten voxels."""
    rng = np.random.default_rng(seed)
    people, runs, y = np.indices((n_people, n_runs, 1 if between else k)).reshape(3, -1)
    y = people % k if between else y
    X = rng.normal(size=(len(y), n_voxels)) + offset * rng.normal(size=(n_people, n_voxels))[people]
    return X + effect * (np.arange(n_voxels) // 10 == y[:, None]), y, people, runs


def fold_of(X, y, people, runs=None, published=False, n_train=None, library=None, **design):
    if runs is not None:
        design["runs"] = runs
    if "experiments" in design:
        design["target"] = design["experiments"] == 0
    k = int(y.max()) + 1 if y.dtype.kind == "i" else None
    design = Design.of(y[:n_train], k, people, preset=PUBLISHED if published else DEFAULT, **design)
    fold = Fold.on(design, X @ X.T, X.T)
    return replace(fold, prior=prior_on(X, fold.all_gram, design, library))


def with_source(target, source, **more):
    """Two simulations as one fold, standardised as the command would. Their people differ."""
    X = np.vstack([target[0], source[0]])
    for part in [X] if more.get("published") else np.split(X, [len(target[0])]):
        part[:] = (part - part.mean(axis=0)) / part.std(axis=0)
    y, runs = (np.r_[target[i], source[i]] for i in (1, 3))
    experiments = np.repeat([0, 1], [len(target[1]), len(source[1])])
    return fold_of(X, y, np.r_[target[2], source[2] + 1000], runs, experiments=experiments, **more)


def accuracy(fold, method="sider", n_folds=5, repeats=1, search="none", **params):
    held_out = cross_validate(fold, Recipe(method, params, search), Scheme(n_folds, repeats))
    return mean_score(fold, held_out.decisions)


def save(path, values, affine=AFFINE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.asarray(values, np.float32), affine), path)
    return path


def load(path):
    return nib.load(path).get_fdata()


def write_maps(
    folder,
    n_people=8,
    conditions=("a", "b"),
    n_runs=1,
    effect=2.0,
    seed=0,
    between=False,
    **columns,
):
    """Maps in which the first condition raises BLOB, and the table of them, maps.tsv."""
    rng, rows = np.random.default_rng(seed), []
    for person in range(n_people):
        offset = rng.normal(size=SHAPE)
        own = [person % len(conditions)] if between else range(len(conditions))
        for run, c in ((run, c) for run in range(n_runs) for c in own):
            values = offset + rng.normal(size=SHAPE)
            values[BLOB] += effect * (c == 0)
            values[c % 4, 6:, 4:] += effect * (c > 1)
            name = f"maps/{seed}_{person}_{run}_{c}.nii.gz"
            save(folder / name, values)
            rows.append(
                {
                    "path": name,
                    "subject": f"{person + 1:02}",
                    "run": run + 1,
                    "condition": conditions[c],
                }
            )
    table = pd.DataFrame(rows).assign(**columns)
    write_table(table, folder / "maps.tsv")
    return table


def write_table(table, path):
    table.to_csv(path, sep="\t", index=False, na_rep="n/a")
    return path


def read_table(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def run(path, out, **options):
    """A quick group run."""
    return run_study(path, out, **{"nprocs": 1, "repeats": 1, "permutations": 0} | options)


def command(*arguments, **settings):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=280, **settings
    )


def image_of(out, stat="weight", desc="sider"):
    (path,) = Path(out).glob(f"group/*/*_desc-{desc}_stat-{stat}_statmap.nii.gz")
    return path


def score(results, method="sider", column="balanced_accuracy"):
    return results.scores.set_index("method").loc[method, column]


def decisions(results, method="sider"):
    table = results.predictions
    return table[table["method"] == method]["decision"].to_numpy()


def peak_mm(path, sign=1):
    image = nib.load(path)
    voxel = np.unravel_index((sign * image.get_fdata()).argmax(), image.shape)
    return nib.affines.apply_affine(image.affine, voxel)


def validate_bids(folder):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    done = subprocess.run([validator, folder], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def crossed(n_people, **factors):
    index = pd.MultiIndex.from_product([range(n_people), *factors.values()])
    return index.to_frame(index=False, name=["person", *factors])


def write_study(folder, table, signal=0.0, offset=1.0, shared=None, change=None, seed=0):
    """Maps of noise, with `signal` in BLOB and an offset for each value of `shared`."""
    rng, owners = np.random.default_rng(seed), table["person"] if shared is None else shared
    maps = rng.normal(size=(len(table), *SHAPE))
    maps += offset * rng.normal(size=maps.shape)[np.asarray(owners)]
    maps[:, *BLOB] += np.reshape(np.asarray(signal, float), (-1, 1, 1, 1))
    if change:
        change(maps)
    paths = [save(folder / f"{number}.nii", values) for number, values in enumerate(maps)]
    subjects = table["person"].map("s{:02}".format)
    listed = table.drop(columns="person").assign(subject=subjects, path=paths)
    return write_table(listed, folder / "maps.tsv")


def patients(n_people, **factors):
    table = crossed(n_people, **factors or {"run": [1]})
    return table.assign(condition=np.where(table["person"] % 2, "patient", "control"))


def own_table(out, name):
    return pd.read_csv(out / f"group/maps/{name}.tsv", sep="\t")


def analysis_of(path, **options):
    (analysis,) = make_plan(load_study(path, **options), Path(os.devnull, "out")).analyses
    return analysis


def derivative(folder, *patterns):
    """Small maps under each pattern, for five subjects and two contrasts."""
    rng = np.random.default_rng(0)
    for pattern in patterns:
        for subject, contrast in (
            (s, c) for s in range(1, 6) for c in ("successfulStop", "failedStop")
        ):
            save(
                folder
                / (
                    pattern.format(s=f"sub-0{subject}", c=f"contrast-{contrast}")
                    + "_statmap.nii.gz"
                ),
                rng.normal(size=(3, 3, 3)),
            )
    return folder


def as_gifti(values, stem):
    paths = [stem.with_name(f"{stem.name}_hemi-{side}.func.gii") for side in "LR"]
    for path, part in zip(paths, np.split(values, [200])):
        nib.save(nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(part)]), path)
    return paths


def as_cifti(values, stem):
    axis = nib.cifti2.BrainModelAxis.from_surface(np.arange(len(values)), 999, "CortexLeft")
    nib.save(
        nib.Cifti2Image(values[None], (nib.cifti2.ScalarAxis(["z"]), axis)),
        path := f"{stem}.dscalar.nii",
    )
    return [path]
