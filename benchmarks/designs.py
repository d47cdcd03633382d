"""Simulated studies of the designs that labs bring, with a planted effect or none."""

from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import gaussian_filter1d

from sidernipype.learning.arrays import one_hot

N_VOXELS = 240
#: The effect lies in these voxels alone, and so in the first of three regions.
INSIDE = np.arange(N_VOXELS) < 24
#: What a site or a covariate does to the maps. It belongs to the population, not to the sample.
PATTERNS = np.random.default_rng(0).normal(size=(2, N_VOXELS))
DESIGNS = {}
#: This design is also given a library, of four other studies like it.
WITH_LIBRARY = "smooth noise, with a library"
#: These are slow, and serve only to compare the closed form with `sider`.
LARGE = ("12 conditions", "100 people", "30 noisier patients of 200, smooth noise")


@dataclass
class Study:
    """`signal` is each map's effect, as a number for each map or a row for each of two patterns."""

    labels: np.ndarray
    people: np.ndarray
    runs: np.ndarray
    signal: np.ndarray | None = None
    known: dict = field(default_factory=dict)
    offset: float = 1.0
    shared_by: np.ndarray | None = None
    nuisance: np.ndarray | float = 0.0
    scale: np.ndarray | float = 1.0
    keep: np.ndarray | slice = field(default_factory=lambda: slice(None))
    covered: np.ndarray | bool = True
    smooth: bool = False


def design(name, weak):
    """`weak` is an effect that is only just decodable. The strong one is twice as large."""

    def register(function):
        DESIGNS[name] = function, weak
        return function

    return register


def crossed(*sizes):
    return np.indices(sizes).reshape(len(sizes), -1)


def noise(rng, n):
    return rng.normal(size=(n, N_VOXELS))


def within(n_people=12, n_runs=2, k=2, **more):
    people, runs, labels = crossed(n_people, n_runs, k)
    return Study(labels, people, runs, **more)


def between(labels, visits=1, **more):
    people, runs = crossed(len(labels), visits)
    return Study(labels[people], people, runs, **more)


@design("balanced", 0.4)
def balanced(rng):
    return within()


@design("8 people, one run", 0.55)
def few(rng):
    return within(8, 1)


@design(WITH_LIBRARY, 0.7)
@design("smooth noise", 0.7)
def smooth(rng):
    return within(24, smooth=True)


@design("20 trials", 0.2)
def trials(rng):
    people, _, labels = crossed(12, 10, 2)
    return Study(labels, people, 0 * people, offset=2)


@design("20 trials, half respond", 0.4)
def responders(rng):
    study = trials(rng)
    study.signal = study.labels * (rng.random(12) < 0.5)[study.people]
    return study


@design("maps missing", 0.5)
def missing(rng):
    return within(keep=rng.random(48) > 0.25)


@design("three to one", 0.45)
def uneven(rng):
    study = within()
    return Study(study.labels * study.runs, study.people, 0 * study.runs)


@design("individual effects", 0.6)
def individual(rng):
    study = within()
    study.nuisance = noise(rng, 12)[study.people] * (study.labels[:, None] - 0.5) * 2
    return study


@design("opposite mixes", 0.25)
def opposite(rng):
    people, runs, trial = crossed(12, 2, 6)
    return Study(1 * ((trial == 0) == (runs == 0)), people, runs, offset=2)


@design("three ordered", 0.35)
def ordered(rng):
    return within(16, k=3, offset=0.5)


@design("with a source", 0.4)
def sourced(rng):
    study = within()
    study.known = {"experiments": study.runs, "target": study.runs == 0}
    study.nuisance = 2 * np.outer(study.labels * study.runs, INSIDE)
    return study


@design("patients", 0.7)
def patients(rng):
    return between(np.arange(32) % 2)


@design("8 noisier patients of 32", 1.1)
def noisier(rng):
    study = between(1 * (np.arange(32) < 8))
    study.scale = 1 + 0.8 * study.labels[:, None]
    return study


@design("a control becomes a patient", 0.6)
def converts(rng):
    study = between(np.arange(32) % 2, visits=2)
    study.labels[1] = 1
    return study


@design("age at each visit", 0.4)
def ages(rng):
    study = between(rng.uniform(20, 70, 30), visits=2)
    study.labels += study.runs
    study.signal = study.labels / 15
    return study


@design("a rating", 0.25)
def ratings(rng):
    study = within()
    study.signal = rng.normal(size=48)
    study.labels = study.signal + rng.normal(size=12)[study.people]
    return study


@design("group × condition", 0.8)
def factorial(rng):
    study = within(20)
    study.signal = np.c_[study.labels, study.people % 2]
    study.labels = study.labels + 2 * (study.people % 2)
    return study


@design("a site has most patients", 0.7)
def sites(rng):
    study = between(np.arange(60) % 2)
    site = 1 * (study.labels == (study.people >= 12))
    study.known, study.nuisance = {"sites": site, "covariates": one_hot(site)}, PATTERNS[site]
    return study


@design("reaction time", 0.4)
def reaction_time(rng):
    study = within(20)
    time = 3 * rng.normal(size=20)[study.people] + 1.5 * study.labels + rng.normal(size=80)
    study.known = {"covariates": time[:, None] / time.std()}
    study.nuisance = time[:, None] * PATTERNS[0] / 2
    return study


@design("twins", 0.8)
def twins(rng):
    study = between(np.arange(40) // 2 % 2)
    study.shared_by = study.known["families"] = study.people // 2
    return study


@design("a third came twice", 0.8)
def twice(rng):
    study = between(np.arange(40) % 30 % 2)
    study.shared_by = study.people % 30
    return study


@design("patients are cropped", 0.7)
def cropped(rng):
    study = between(np.arange(40) % 2)
    short = (study.labels * (study.people > 4))[:, None] * (np.arange(N_VOXELS) % 6 == 5)
    study.nuisance, study.covered = 3.0, short == 0
    return study


@design("one subject 8 times larger", 0.4)
def larger(rng):
    study = within()
    study.scale = 1 + 7 * (study.people[:, None] == 6)
    return study


@design(LARGE[0], 0.9)
def many_conditions(rng):
    study = within(8, 1, 12)
    study.signal = one_hot(study.labels)
    return study


@design(LARGE[1], 0.15)
def many_people(rng):
    return within(100)


@design(LARGE[2], 1.2)
def many_controls(rng):
    study = between(1 * (np.arange(200) < 30), smooth=True)
    study.scale = 1 + 0.8 * study.labels[:, None]
    return study


def draw(name, rng, strength):
    """Maps, labels and what else is known of them. `strength` is 0, 1 (weak) or 2 (strong)."""
    function, weak = DESIGNS[name]
    study = function(rng)
    n, owners = len(study.labels), study.people if study.shared_by is None else study.shared_by
    X = noise(rng, n) + study.offset * noise(rng, n)[owners]
    if study.smooth:
        X = 0.3 * X + 3 * gaussian_filter1d(X, 3, axis=1, mode="wrap")
    X = X * study.scale + study.nuisance
    signal = (study.labels if study.signal is None else study.signal).reshape(n, -1)
    X[:, INSIDE] += strength * weak * np.tile(signal, INSIDE.sum() // signal.shape[1])
    X *= study.covered
    known = {"people": study.people, "runs": study.runs, **study.known}
    return X[study.keep], study.labels[study.keep], {k: v[study.keep] for k, v in known.items()}
