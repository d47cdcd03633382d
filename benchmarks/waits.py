"""Whole default runs where users wait, each as a ratio to a baseline from the same run.

The whole-brain maps of the first two rows are real ones, brought to 2 mm. All others are simulated.
"""

import argparse
import shutil
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.image import resample_img

from benchmarks.common import in_parallel, show
from benchmarks.speed import COMMAND, floor, watch
from sidernipype.cli.examples import PLANTED_MM, Simulator


def write_people(folder, voxel_mm, cells, first, n_people=10):
    """A map for each person and cell, which is an experiment, a run and a condition."""
    simulator, rows = Simulator(voxel_mm, first), []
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
    print(table.stem, *options, {name: round(at, 1) for name, at in steps.items()}, flush=True)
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
    cells = [
        (experiment, run, condition)
        for experiment in "abc"
        for run in (1, 2)
        for condition in (0, 1)
    ]
    table = simulated(folder, f"brains{n_people}", 2, n_people, cells)
    least = floor(pd.read_csv(table, sep="\t")["path"], Simulator(2, 0).mask.sum())
    return *command(table, "--task", "c", "--source", "a", "b"), "the floor", least


def large(folder, data):
    return with_sources(folder, 200)


def huge(folder, data):
    return with_sources(folder, 840)


RUNS = {own.__name__: own for own in (atlas, searchlight, patients, conditions, large, huge)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the real data")
    parser.add_argument("folder", type=Path, help="for the maps, which are kept for the next run")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    arguments = parser.parse_args()
    rows = {
        name: RUNS[name](arguments.folder.absolute(), arguments.data) for name in arguments.only
    }
    table = pd.DataFrame(rows.values(), list(rows), ["seconds", "GB", "baseline", "its seconds"])
    show(
        "Whole runs", table.assign(ratio=table["seconds"] / table["its seconds"]).rename_axis("run")
    )


if __name__ == "__main__":
    main()
