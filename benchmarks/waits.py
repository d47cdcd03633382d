"""Whole default runs where users wait, each as a ratio to a baseline from the same run.

The whole-brain maps of the first two rows are real ones, brought to 2 mm. All others are simulated.
"""

import argparse
import shutil
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.image import resample_img

from benchmarks.common import in_parallel, show
from benchmarks.speed import COMMAND, floor, watch
from sidernipype.cli.examples import PLANTED_MM, Simulator

#: A person's maps, as experiment, run and condition.
THREE_EXPERIMENTS = list(product("abc", (1, 2), (0, 1)))


def write_people(folder, voxel_mm, cells, first, n_people=10):
    """A map for each person and cell, which is an experiment, a run and a condition."""
    simulator, rows = Simulator(voxel_mm, [first, *folder.name.encode()]), []
    fields, rng = [simulator.noise() for _ in range(4)], simulator.rng
    places = np.random.default_rng(0).choice(simulator.points[simulator.mask], 60)
    patch = cache(lambda number: simulator.patch([*PLANTED_MM.values(), *places][number]))

    def noise():
        """On a fine grid, two shifted fields serve as a new one, and take far less time to make."""
        if voxel_mm > 2:
            return simulator.noise()
        return sum(
            np.roll(fields[n], rng.integers(len(fields[n])))
            for n in rng.choice(4, 2, replace=False)
        )

    for person in range(first, first + n_people):
        offset = noise()
        for experiment, run, condition in cells or [("c", 1, person % 2)]:
            values = (offset + noise() + patch(condition)) * simulator.mask
            (path,) = simulator.grid.save(
                values, folder / f"{person}_{experiment}_{run}_{condition}"
            )
            rows.append((path, person, experiment, run, f"c{condition}", f"h{condition % 2}"))
    return pd.DataFrame(rows, columns=["path", "subject", "experiment", "run", "condition", "half"])


def simulated(folder, name, voxel_mm, n_people, cells=()):
    if not (table := folder / f"{name}.tsv").exists():
        write = partial(
            write_people, folder / name, voxel_mm, cells, n_people=min(10, n_people // 2)
        )
        parts = in_parallel(write, range(0, n_people, min(10, n_people // 2)))
        pd.concat(parts).to_csv(table, sep="\t", index=False)
    return table


def real(folder, data):
    if not (table := folder / "real.tsv").exists():
        maps = pd.read_csv(data / "pain_rejection/maps.tsv", sep="\t").query(
            "experiment == 'physical'"
        )
        grid, paths = Simulator(2, 0).grid, []
        for number, path in enumerate(maps["path"]):
            image = resample_img(data / "pain_rejection" / path, grid.affine, grid.shape, "linear")
            paths += grid.save(
                np.nan_to_num(image.get_fdata()).ravel("F"), folder / "real" / str(number)
            )
        maps.assign(path=paths).to_csv(table, sep="\t", index=False)
    return table


@cache
def command(table, *options):
    """Seconds and GB."""
    shutil.rmtree(out := table.parent / "out", ignore_errors=True)
    took, memory, steps = watch(*COMMAND, table, out, "group", *options)
    starts = {name: round(at, 1) for name, at in steps.items() if "%" not in name}
    print(table.stem, *options, starts, round(took, 1), flush=True)
    return took, memory


def atlas(folder, data):
    table = real(folder, data)
    return (
        *command(table, "--atlas", data / "atlases/Schaefer400_17.nii.gz"),
        "the plain run",
        command(table)[0],
    )


def searchlight(folder, data):
    table = real(folder, data)
    return *command(table, "--searchlight", 6), "the plain run", command(table)[0]


def patients(folder, data):
    table = simulated(folder, "patients", 8, 1000)
    return *command(table), "no permutations", command(table, "--permutations", 0)[0]


def conditions(folder, data):
    table = simulated(folder, "conditions", 8, 12, [("c", 1, n) for n in range(60)])
    return (
        *command(table, "--mem", "2G"),
        "two conditions",
        command(table, "--label-column", "half")[0],
    )


def with_sources(folder, n_people):
    """A third of the maps are the target's, and the rest two sources'."""
    table = simulated(folder, f"brains{n_people}", 2, n_people, THREE_EXPERIMENTS)
    least = floor(pd.read_csv(table, sep="\t")["path"], Simulator(2, 0).mask.sum())
    return *command(table, "--task", "c", "--source", "a", "b"), "the floor", least


def large(folder, data):
    return with_sources(folder, 200)


def huge(folder, data):
    return with_sources(folder, 840)


def features(folder, data):
    """Each feature's whole run on coarse maps, with 80 of the target and with ten times as many."""
    atlas, rows = data / "atlases/Yeo-7.nii.gz", {}
    many = "--atlas", data / "atlases/Schaefer400_17.nii.gz"
    for n_people in (20, 200):
        table = simulated(folder, f"coarse{n_people}", 8, n_people, THREE_EXPERIMENTS)
        maps = pd.read_csv(table, sep="\t")
        maps.assign(site=maps["subject"] % 4).to_csv(
            sited := folder / f"sited{n_people}.tsv", sep="\t", index=False
        )
        runs = {
            "the plain run": (table,),
            "--library": (
                table,
                "--library",
                simulated(folder, "public", 8, 40, THREE_EXPERIMENTS),
            ),
            "--reduce": (table, "--reduce", many[1]),
            "--train-on": (table, "--train-on", "a"),
            "--within-subject": (table, "--within-subject"),
            "--folds site": (sited, "--folds", "site"),
            "--weights": (table, "--weights", data / "signatures/cPDM.nii.gz"),
            "--atlas, 7 regions": (table, "--atlas", atlas),
            "--atlas, 400 regions, two sources": (table, *many, "--source", "a", "b"),
            "--atlas, 400 regions, --train-on": (table, *many, "--train-on", "a"),
            "--atlas, 400 regions, --within-subject": (table, *many, "--within-subject"),
            "--searchlight 12": (table, "--searchlight", 12),
            "--method svm": (table, "--method", "svm"),
        }
        for name, words in runs.items():
            rows.setdefault(name, {})[f"{4 * n_people} maps"] = command(*words, "--task", "c")[0]
    show("Seconds", pd.DataFrame(rows).T.rename_axis("feature"))


RUNS = {own.__name__: own for own in (atlas, searchlight, patients, conditions, large, huge)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the real data")
    parser.add_argument("folder", type=Path, help="for the maps, which are kept for the next run")
    parser.add_argument(
        "--only", nargs="+", choices=[*RUNS, "features"], default=[*RUNS, "features"]
    )
    arguments = parser.parse_args()
    places = arguments.folder.absolute(), arguments.data.absolute()
    if "features" in arguments.only:
        features(*places)
    rows = {name: RUNS[name](*places) for name in arguments.only if name in RUNS}
    table = pd.DataFrame(rows.values(), list(rows), ["seconds", "GB", "baseline", "its seconds"])
    show(
        "Whole runs", table.assign(ratio=table["seconds"] / table["its seconds"]).rename_axis("run")
    )


if __name__ == "__main__":
    main()
