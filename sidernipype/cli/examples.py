"""Simulated datasets with a known answer. Nothing in them was measured in a person.

Stopping raises a patch of the right inferior frontal gyrus, and going one of the left motor
cortex. On top lie offsets for each subject, experiment and run, an effect of age, and noise.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from numpy.typing import NDArray as Array
from scipy.ndimage import gaussian_filter

from sidernipype._version import __version__
from sidernipype.datasets.tables import to_tsv
from sidernipype.images.grids import Volume
from sidernipype.utils.errors import OutputError, listing
from sidernipype.utils.files import write_bytes, write_json

PLANTED_MM = {"stop": (46, 18, 6), "go": (-38, -22, 50)}
_STUDY = """\
# The small experiment in lab/, helped by the three in public/. All of it is simulated.
format = 1

[experiments.lab]
path = "lab"

[experiments.manual]
path = "public"
task = "manual"

[experiments.letter]
path = "public"
task = "letter"

[experiments.word]
path = "public"
task = "word"

[[analyses]]
target = "lab"
sources = ["manual", "letter", "word"]
"""


class Simulator:
    """Smooth random maps in an ellipsoid of a brain's size, on FSL's grid or a coarser one."""

    def __init__(self, voxel_mm: float, seed: int) -> None:
        affine = np.diag([-voxel_mm, voxel_mm, voxel_mm, 1.0])
        affine[:3, 3] = 90, -126, -72
        shape = tuple(int(extent / voxel_mm) + 1 for extent in (180, 216, 180))
        self.grid, self.rng = Volume(shape, tuple(affine.ravel())), np.random.default_rng(seed)
        self.points = self.grid.positions(np.arange(self.grid.size))
        self.mask = np.linalg.norm((self.points - [0, -18, 10]) / [68, 90, 72], axis=1) < 1
        self._sigma = 3.5 / voxel_mm

    def noise(self) -> Array:
        white = self.rng.standard_normal(self.grid.shape[::-1], np.float32)
        smooth = gaussian_filter(white, self._sigma, truncate=2, mode="wrap").ravel()
        return smooth / smooth.std()

    def patch(self, centre: Sequence[float]) -> Array:
        return np.exp(-((self.points - centre) ** 2).sum(axis=1) / (2 * 10.0**2))

    def maps(
        self, tasks: Sequence[str], ages: Array, n_runs: int, effect: float
    ) -> Iterator[tuple[int, str, int, str, Array]]:
        """Subject number, task, run, condition and values of each map."""
        planted = {name: effect * self.patch(centre) for name, centre in PLANTED_MM.items()}
        ageing, offsets = self.noise(), {task: self.noise() for task in tasks}
        for subject, age in enumerate(ages, 1):
            own = 1.2 * self.noise() + (age - 30) / 20 * ageing
            for task, run in ((task, run) for task in tasks for run in range(1, n_runs + 1)):
                baseline = own + offsets[task] + 0.4 * self.noise()
                for condition, signal in planted.items():
                    yield (
                        subject,
                        task,
                        run,
                        condition,
                        np.where(self.mask, baseline + signal + self.noise(), 0),
                    )


def _describe(folder: Path, name: str, people: pd.DataFrame) -> None:
    made_by = [{"Name": "sidernipype", "Version": __version__, "Description": "simulated"}]
    description = {"Name": f"Simulated: {name}", "BIDSVersion": "1.10.0", "License": "CC0"}
    write_json(
        folder / "dataset_description.json",
        description | {"DatasetType": "derivative", "GeneratedBy": made_by},
    )
    write_bytes(folder / "README", f"Simulated statistical maps: {name}.\n".encode())
    write_bytes(folder / ".bidsignore", b"*_statmap.*\nmaps.tsv\n")
    write_bytes(folder / "participants.tsv", to_tsv(people))


def _people(rng: np.random.Generator, n: int) -> pd.DataFrame:
    labels = [f"sub-{number:02}" for number in range(1, n + 1)]
    return pd.DataFrame(
        {"participant_id": labels, "age": rng.integers(19, 45, n), "sex": rng.choice(["F", "M"], n)}
    )


def write_dataset(
    folder: Path,
    tasks: Sequence[str],
    n_subjects: int,
    *,
    n_runs: int = 2,
    effect: float = 1.2,
    voxel_mm: float = 8,
    seed: int = 0,
    coarse: bool = True,
) -> Path:
    """A BIDS derivative with a z-map of `go` and of `stop` for each subject, task and run.

    `coarse` rounds values to sixteenths, which halves the files.
    """
    simulator = Simulator(voxel_mm, seed)
    people = _people(simulator.rng, n_subjects)
    _describe(folder, f"a stop-signal experiment with the tasks {', '.join(tasks)}", people)
    for subject, task, run, condition, values in simulator.maps(
        tasks, people["age"], n_runs, effect
    ):
        name = f"sub-{subject:02}_task-{task}_run-{run}_space-MNI152NLin6Asym_contrast-{condition}"
        values = np.copysign(np.ceil(abs(values) * 16) / 16, values) if coarse else values
        simulator.grid.save(
            values, folder / f"sub-{subject:02}" / "func" / f"{name}_stat-z_statmap"
        )
    return folder


def simulate_trials(
    rng: np.random.Generator, n_subjects: int = 9, n_trials: int = 30, n_vertices: int = 120
) -> tuple[Array, Array]:
    """The MSL paper's design: five tones on a strip of cortex, with subjects of unequal quality.

    Returns maps (subjects, 5 × trials, vertices), and each trial's tone.
    """
    tones, place = np.tile(np.arange(5), n_trials), np.linspace(0, 1, n_vertices)
    maps = []
    for noise in np.geomspace(0.8, 3, n_subjects):
        centres = (tones[:, None] + 0.5) / 5 + rng.normal(0, 0.05)
        tuning = 0.5 * np.exp(-((place - centres) ** 2) / (2 * 0.1**2))
        maps.append(tuning + rng.normal(0, 0.5, n_vertices) + rng.normal(0, noise, tuning.shape))
    return np.array(maps, np.float32), tones


def _write_trials(folder: Path, seed: int) -> None:
    """A CIFTI file for each subject, with a named row for each trial, and the table of them."""
    rng = np.random.default_rng(seed)
    maps, tones = simulate_trials(rng)
    _describe(
        folder,
        "single trials of five tones, as in the MSL paper",
        people := _people(rng, len(maps)),
    )
    cortex = nib.cifti2.BrainModelAxis.from_surface(np.arange(maps.shape[2]), 32492, "CortexLeft")
    trials = pd.DataFrame(
        {"trial": np.arange(len(tones)) + 1, "condition": [f"tone{t + 1}" for t in tones]}
    )
    trials = trials.assign(map=trials["trial"], run=trials.index // 30 + 1, experiment="tones")
    tables = []
    for subject, values in zip(people["participant_id"], maps):
        image = nib.Cifti2Image(values, (nib.cifti2.ScalarAxis(trials["map"].astype(str)), cortex))
        image.nifti_header.set_intent("ConnDenseScalar")
        path = f"{subject}/func/{subject}_task-tones_stat-effect_statmap.dscalar.nii"
        write_bytes(folder / path, image.to_bytes())
        tables.append(trials.assign(path=path, subject=subject))
    columns = ["path", "map", "experiment", "subject", "run", "trial", "condition"]
    write_bytes(folder / "maps.tsv", to_tsv(pd.concat(tables)[columns]))


def write_examples(folder: str | Path) -> Path:
    """Write `public/`, `lab/`, `trials/` and `study.toml`. The same every time."""
    folder = Path(folder)
    if taken := [
        name for name in ("public", "lab", "trials", "study.toml") if (folder / name).exists()
    ]:
        raise OutputError(f"{folder} already has {listing(taken)}. Name a new folder.")
    try:
        write_dataset(folder / "public", ["letter", "manual", "word"], 12, seed=1)
    except OSError as error:
        raise OutputError(f"{folder} cannot be written: {error.strerror}. Name another.") from None
    write_dataset(folder / "lab", ["stopsignal"], 8, seed=2)
    _write_trials(folder / "trials", seed=3)
    write_bytes(folder / "study.toml", _STUDY.encode())
    return folder
