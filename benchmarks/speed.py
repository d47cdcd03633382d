"""Time and memory of each feature beside its fastest peer, as ratios from one run. Data is simulated.

A peer that would take hours is timed on a sample of its folds, fits or spheres, and scaled up.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
from bids import BIDSLayout, BIDSLayoutIndexer
from isal import igzip
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.common import fold_of, in_parallel, show
from sidernipype import SIDeR, apply_model
from sidernipype.cli.examples import PLANTED_MM, write_dataset
from sidernipype.config.options import Inputs
from sidernipype.config.presets import PUBLISHED
from sidernipype.datasets.discovery import find_maps
from sidernipype.datasets.layouts import Layouts
from sidernipype.datasets.maps import MapFile
from sidernipype.evaluation.closed import ClosedForm, searchlight
from sidernipype.evaluation.crossval import cross_scores, cross_validate
from sidernipype.evaluation.permutations import Relabelling, null_scores
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.images.reading import read_map
from sidernipype.images.regions import spheres
from sidernipype.learning.arrays import codes_of, one_hot

COMMAND = [sys.executable, "-m", "sidernipype"]
#: Datasets of 240 maps (3 tasks × 20 people × 2 runs × 2 conditions), and their voxel size.
SIZES = {"small": (1, 8), "paper": (1, 2), "large": (10, 2)}
WORKFLOW = """
import sys, pandas as pd
from sidernipype.workflows import init_sider_wf
maps, workflow = pd.read_csv(sys.argv[1], sep="\\t", dtype=str), init_sider_wf()
names = dict(in_files="path", labels="condition", subjects="subject")
names |= dict(datasets="dataset", experiments="experiment", runs="run")
workflow.inputs.inputnode.trait_set(target="c", **{name: list(maps[column]) for name, column in names.items()})
workflow.base_dir = sys.argv[2]
workflow.run()
"""


def seconds(function, *arguments, best_of=1):
    times = []
    for _ in range(best_of):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def watch(*words):
    """Seconds, the peak of the summed memory of all processes in GB, and when each step started."""
    with tempfile.TemporaryFile("w+") as log:
        start, peak, steps = time.perf_counter(), 0, {}
        process = psutil.Popen(list(map(str, words)), stdout=subprocess.DEVNULL, stderr=log)
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
            except psutil.Error:
                continue
            for line in Path(f"/dev/fd/{log.fileno()}").read_text().splitlines():
                steps.setdefault(line.split("] ")[-1].split(": ")[-1], time.perf_counter() - start)
            time.sleep(0.05)
        assert not process.returncode, steps
    return time.perf_counter() - start, peak / 1e9, steps


def floor(files, n_voxels):
    """Decompression and one Gram product, on one core, each scaled up from a sample."""
    block = np.ones((len(files), 4096), np.float32)
    with threadpool_limits(1):
        product = seconds(lambda: block @ block.T, best_of=2) * n_voxels / 4096
    reading = seconds(lambda: [igzip.decompress(Path(file).read_bytes()) for file in files[:40]])
    return product + reading * len(files) / 40


def write_part(folder, voxel_mm, seed):
    if not (done := folder / f"{voxel_mm}mm_{seed}" / "done").exists():
        write_dataset(
            done.parent, "abc", 20, effect=0.8, voxel_mm=voxel_mm, seed=seed, coarse=False
        )
        done.touch()
    return find_maps(done.parent, Inputs(), Layouts()).public.assign(dataset=f"part{seed}")


class Study:
    """Target c with the sources a and b."""

    def __init__(self, folder, size):
        n_parts, voxel_mm = SIZES[size]
        self.maps = pd.concat(
            in_parallel(partial(write_part, folder, voxel_mm), range(n_parts)), ignore_index=True
        )
        self.folder, self.size, self.table = folder, size, folder / f"{size}.tsv"
        self.maps[["path", "dataset", "experiment", "subject", "run", "condition"]].to_csv(
            self.table, sep="\t", index=False
        )
        self.files, self.y = self.maps["path"].to_numpy(str), codes_of(self.maps["condition"])
        self.people = codes_of(self.maps["dataset"] + self.maps["subject"])
        self.target = (self.maps["experiment"] == "c").to_numpy()
        self.design = {
            "people": self.people,
            "runs": codes_of(self.maps["run"]),
            "target": self.target,
            "experiments": codes_of(self.maps["experiment"]),
        }
        self.grid, first = read_map(MapFile(self.files[0]))
        self.index = np.flatnonzero(first)

    @cached_property
    def X(self):
        """Standardised; of the large study every tenth voxel, so that the peers fit in memory."""
        X = np.array(
            [read_map(MapFile(file))[1][self.index[:: SIZES[self.size][0]]] for file in self.files]
        )
        return (X - X.mean(axis=0)) / X.std(axis=0)

    @cached_property
    def fold(self):
        fold = fold_of(self.X, self.y, **self.design)
        return replace(fold, all_gram=fold.all_gram.astype(float))

    def split(self):
        held = self.people % 5 == 0
        return ~held, held & self.target

    def command(self, *options):
        shutil.rmtree(out := self.folder / "out", ignore_errors=True)
        source = self.table if SIZES[self.size][0] > 1 else Path(self.files[0]).parents[2]
        return watch(*COMMAND, source, out, "group", "--task", "c", "--source", "a", "b", *options)


def whole_runs(study):
    ours, memory, steps = study.command()
    print(
        f"{study.size}: steps started at",
        json.dumps({name: round(at, 1) for name, at in steps.items()}),
        flush=True,
    )
    row = {"ours": ours, "GB": memory, "floor": floor(study.files, len(study.index))}
    if study.size == "large":
        yield "command", row
        return
    train, test = study.split()
    decoder = partial(peers.decoder_fold, study.files, study.y, study.people)
    pooled = {"peer": "Decoder on the same maps", "theirs": 50 * seconds(decoder, train, test)}
    yield "command", row | pooled
    yield (
        "command",
        row
        | {
            "peer": "Decoder on the target alone",
            "theirs": 50 * seconds(decoder, train & study.target, test),
        },
    )
    with tempfile.TemporaryDirectory() as work:
        ours, memory, _ = watch(sys.executable, "-c", WORKFLOW, study.table, work)
        yield "init_sider_wf", row | pooled | {"ours": ours, "GB": memory}
        study.command("-w", work)
        yield (
            "command, other folds, with -w",
            dict(zip(("ours", "GB"), study.command("-w", work, "--folds", "4"))),
        )


def estimators(study):
    names = {"subjects": study.people, "experiments": study.design["experiments"]}
    D = np.c_[one_hot(study.people), one_hot(names["experiments"])]
    X = study.X.astype(float)
    ours = seconds(lambda: SIDeR().fit(X, study.y, **names), best_of=3)
    yield (
        "SIDeR.fit",
        {
            "ours": ours,
            "peer": "linear SVC",
            "theirs": seconds(SVC(kernel="linear").fit, X, study.y),
        },
    )
    for name, values in (("float64", X), ("float32", study.X)) if find_spec("torch") else ():
        ours = seconds(lambda values=values: SIDeR().fit(values, study.y, **names), best_of=3)
        yield (
            f"SIDeR.fit, {name}",
            {
                "ours": ours,
                "peer": "CoIRLS",
                "theirs": seconds(peers.coirls()().fit, values, study.y, D, best_of=3),
            },
        )


def permutations(study):
    scheme, (train, test) = Scheme(5, 1 if study.size == "large" else 10), study.split()
    labels = Relabelling(study.fold).draw(20, 0)[0]
    K = study.fold.all_gram / np.diag(study.fold.all_gram).mean()
    for method, rows, C in (("sider", train, 1), ("svm", train & study.target, 10)):
        theirs = (
            seconds(lambda rows=rows, C=C: [peers.svc_fit(K, y, rows, test, C) for y in labels.T])
            / 20
        )
        ours = seconds(null_scores, study.fold, Recipe(method), scheme, 0, 1000)
        yield (
            f"1,000 permutations of {method}",
            {"ours": ours, "peer": "SVC, precomputed", "theirs": theirs * 5000 * scheme.repeats},
        )


def published(study):
    if study.size == "large":
        return
    fold, X = replace(study.fold, preset=PUBLISHED), study.X.astype(float)
    D = np.c_[one_hot(study.people), one_hot(study.design["experiments"])]
    gram = seconds(lambda: study.X @ study.X.T)
    ours = gram + seconds(cross_validate, fold, Recipe("sider", search="coordinate"), Scheme())
    test = (study.people % 3 == 0) & study.target
    grid = [(C, 1 / 239**2) for C in np.logspace(-4, 3, 8)] + [
        (1, w / 239**2) for w in np.logspace(-4, 3, 8)
    ]
    literal = (
        seconds(lambda: [peers.literal_fit(X, 2.0 * study.y - 1, D, ~test, *p) for p in grid[::2]])
        / 8
    )
    yield (
        "published protocol, 8,050 fits",
        {"ours": ours, "peer": "literal Algorithm 1", "theirs": 8050 * literal},
    )
    kernels = {w: peers.deformed(fold.all_gram, D, w) for _, w in grid}
    script = (
        seconds(lambda: [peers.svc_fit(kernels[w], study.y, ~test, test, C) for C, w in grid * 10])
        / 160
    )
    yield (
        "published protocol, 8,050 fits",
        {"ours": ours, "peer": "SVC, precomputed", "theirs": gram + 8050 * script},
    )


def ensembles(study):
    if study.size == "large":
        return
    fold = fold_of(study.X, study.y, people=study.people)
    train, _ = study.split()
    rng = np.random.default_rng(0)
    theirs = seconds(
        lambda: [peers.msl_member(fold.gram, study.y, study.people, train, rng) for _ in range(50)]
    )
    ours = seconds(cross_scores, fold, Recipe("msl-ensemble"), Scheme().draw(fold))
    yield "msl-ensemble", {"ours": ours, "peer": "alternating SVC", "theirs": 50 * theirs}


def searchlights(study):
    from nilearn.decoding import SearchLight
    from sklearn.linear_model import RidgeClassifier

    if study.size == "large":
        return
    fold, radius = study.fold.take(study.target), 2.5 * SIZES[study.size][1]
    X, y, repeats = study.X[study.target], study.y[study.target], Scheme(5, 1).draw(fold)
    # A line of spheres through the planted effect, and nilearn gets the same centred maps.
    offsets = study.grid.positions(study.index) - PLANTED_MM["stop"]
    middle = np.linalg.norm(offsets, axis=1).argmin()
    centres, closed = np.arange(middle - 30, middle + 30), ClosedForm(fold, repeats, 1000, 0)
    slab, members = spheres(study.grid, study.index, radius, slice(middle - 30, middle + 30), 60)
    used, members = np.unique(np.r_[-1, next(members).ravel()], return_inverse=True)
    near, start = slab.start + used[1:], time.perf_counter()
    scores = searchlight(closed, X[:, near], [members[1:].reshape(60, -1) - 1])[0]
    ours = time.perf_counter() - start

    def image(values, where):
        full = np.zeros((study.grid.size, *values.shape[1:]), np.float32)
        full[study.index[where]] = values
        return nib.Nifti1Image(
            full.reshape(study.grid.shape + values.shape[1:], order="F"), study.grid.affine
        )

    tests = [np.isin(fold.people, people) for splits in repeats for people in splits]
    folds = [(np.flatnonzero(~t), np.flatnonzero(t)) for t in tests]
    centered = fold.levels.split(X[:, near])[0]
    masks = image(np.ones(len(near)), near), image(np.ones(60), centres)
    alike = RidgeClassifier(alpha=81 * centered.var(axis=0).mean())  # a sphere has 81 voxels
    for name, model in (("its default SVC", "svc"), ("a ridge", alike)):
        peer = SearchLight(*masks, radius=radius + 1e-3, cv=folds, estimator=model)
        theirs = seconds(peer.fit, image(centered.T, near), y)
        found = peer.scores_.ravel("F")[study.index[centres]]
        apart = np.linalg.norm(offsets[centres[found.argmax()]] - offsets[centres[scores.argmax()]])
        print(
            f"{study.size}: with {name}, peaks are {apart:.0f} mm apart; r = {np.corrcoef(found, scores)[0, 1]:.3f}"
        )
        yield (
            "searchlight, 60 spheres, ours with 1,000 permutations",
            {"ours": ours, "peer": f"SearchLight, {name}", "theirs": theirs},
        )


def reading(study):
    from nilearn.maskers import NiftiMasker

    from sidernipype.images.store import read_maps

    if study.size == "large":
        return
    files, first = list(study.files[:60]), nib.load(study.files[0])
    masker = NiftiMasker(
        nib.Nifti1Image((first.get_fdata() != 0).astype(np.uint8), first.affine)
    ).fit()
    theirs = {
        "peer": "NiftiMasker",
        "theirs": seconds(lambda: [masker.transform(file) for file in files], best_of=2),
    }
    for n in (1, 2):
        ours = seconds(read_maps, list(map(MapFile, files)), study.folder / "values", n, best_of=2)
        yield f"reading 60 maps, threads: {n}", {"ours": ours, **theirs}
    if models := list(study.folder.glob("out/group/*/*stat-model*.nii.gz")):
        yield (
            "applying a model to 60 maps",
            {"ours": seconds(apply_model, models[0], files), **theirs},
        )


def subspaces(study):
    import sklearn
    from kale.embed.factorization import MIDA

    if study.size == "large":
        return
    fold, (train, test) = replace(study.fold, preset=PUBLISHED), study.split()
    D = np.c_[one_hot(study.people), one_hot(study.design["experiments"])]
    gram = seconds(lambda: study.X @ study.X.T)
    with sklearn.config_context():  # skada switches metadata routing on
        from skada import TransferComponentAnalysisAdapter

        tca = TransferComponentAnalysisAdapter("linear", 30)
        for method, peer, embed in (
            (
                "tca",
                "skada",
                lambda: tca.fit_transform(study.X, sample_domain=1 - 2 * study.target),
            ),
            ("mida", "pykale", lambda: MIDA(30).fit(study.X, group_labels=D).transform(study.X)),
        ):
            # The peer, too, embeds anew in each fold.
            start, Z = time.perf_counter(), embed()
            once, K = time.perf_counter() - start, (Z @ Z.T / Z.var(axis=0).sum()).astype(float)
            theirs = 50 * (once + seconds(peers.svc_fit, K, study.y, ~test, test, 1, best_of=3))
            ours = gram + seconds(cross_scores, fold, Recipe(method), Scheme().draw(fold))
            yield f"{method}, 50 folds", {"ours": ours, "peer": peer, "theirs": theirs}
    region = fold_of(study.X[:, :1000].astype(float), study.y, **study.design)
    ours = seconds(null_scores, region, Recipe("sider"), Scheme(), 0, 1000)
    theirs = 50_000 * seconds(peers.svc_fit, region.gram / 1000, study.y, train, test, 1, best_of=3)
    yield "a region of an atlas", {"ours": ours, "peer": "SVC, precomputed", "theirs": theirs}


def tables(study):
    from sidernipype.datasets.features import _read, feature_query, read_features

    n = 5000 * SIZES[study.size][0] // (1 if study.size != "small" else 10)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(n, 500))).add_prefix("f_")
    table.assign(subject=np.arange(n) // 2).to_csv(
        path := study.folder / "f.tsv", sep="\t", float_format="%.4g", index=False
    )
    ours = seconds(
        lambda: (_read.cache_clear(), read_features(path, feature_query(["f_*"]))), best_of=2
    )
    theirs = seconds(lambda: pd.read_csv(path, sep="\t"), best_of=2)
    yield (
        "reading a table of 500 features",
        {"ours": ours, "peer": "pandas.read_csv", "theirs": theirs},
    )


def first_level(study):
    from fsl.data.image import Image
    from fsl.utils.image.resample import resampleToReference
    from nilearn.glm.first_level import FirstLevelModel

    from sidernipype.images.first_level import z_maps
    from sidernipype.images.registration import to_standard

    if study.size != "paper":
        return
    rng = np.random.default_rng(0)
    names = ("native.nii.gz", "bold.nii.gz", "mask.nii.gz", "events.tsv", "matrix")
    native, bold, mask, events, matrix = (str(study.folder / name) for name in names)
    affine = nib.affines.from_matvec(np.diag([-3, 3, 3]), [90, -110, -50])
    for path, values in ((native, rng.normal(size=(64, 64, 40))), (mask, np.ones((40, 40, 30)))):
        nib.Nifti1Image(values.astype(np.float32), affine).to_filename(path)
    nib.Nifti1Image(rng.normal(100, 1, (40, 40, 30, 120)).astype(np.float32), affine).to_filename(
        bold
    )
    trials = pd.DataFrame(
        {"onset": np.arange(20) * 11.0, "duration": 1.0, "trial_type": ["a", "b"] * 10}
    )
    trials.to_csv(events, sep="\t", index=False)
    np.savetxt(matrix, np.eye(4))

    def register():
        move = to_standard(native, study.files[0], matrix)[1]
        return [move(read_map(MapFile(native))[1]) for _ in range(3)]

    def directly():
        model = FirstLevelModel(t_r=2, mask_img=mask).fit(bold, trials)
        return [model.compute_contrast(name) for name in "ab"]

    theirs = seconds(
        lambda: [resampleToReference(Image(native), Image(study.files[0])) for _ in range(3)],
        best_of=2,
    )
    yield (
        "registering a FEAT run's 3 maps",
        {"ours": seconds(register, best_of=2), "peer": "fslpy", "theirs": theirs},
    )
    files = {"bold": bold, "mask": mask, "events": events}
    settings = {"t_r": 2, "slice_time_ref": 0}
    settings |= {"per_trial": False, "smoothing_fwhm": None}
    ours = seconds(lambda: list(z_maps(files, settings, [[0], [1]])), best_of=2)
    yield "a run's GLM", {"ours": ours, "peer": "nilearn", "theirs": seconds(directly, best_of=2)}


def start_up(folder):
    def run(*words):
        return seconds(lambda: subprocess.run(words, capture_output=True), best_of=3)

    theirs = {
        "peer": "import nilearn.plotting",
        "theirs": run(sys.executable, "-c", "import nilearn.plotting"),
    }
    for option in ("--help", "--version", "--mistyped"):
        yield option, {"ours": run(*COMMAND, option), **theirs}
    for n in (100, 1000):
        for subject, name in (
            (s, f"run-{r}_contrast-{c}") for s in range(n) for r in "12" for c in "ab"
        ):
            (own := folder / f"tree{n}" / f"sub-{subject}" / "func").mkdir(
                parents=True, exist_ok=True
            )
            (own / f"sub-{subject}_task-x_{name}_stat-z_statmap.nii.gz").touch()
        root, lean = folder / f"tree{n}", BIDSLayoutIndexer(validate=False, index_metadata=False)
        ours = seconds(lambda root=root: find_maps(root, Inputs(), Layouts()), best_of=2)
        for peer, indexer in (("PyBIDS's index", None), ("PyBIDS's index without metadata", lean)):
            index = partial(
                BIDSLayout, root, False, config=["bids", "derivatives"], indexer=indexer
            )
            row = {"ours": ours, "peer": peer, "theirs": seconds(index, best_of=2)}
            yield f"finding the maps of {n:,} subjects", row


FEATURES = {
    f.__name__: f
    for f in (
        whole_runs,
        estimators,
        permutations,
        published,
        ensembles,
        searchlights,
        reading,
        subspaces,
        tables,
        first_level,
    )
}


def main():
    parser, names = argparse.ArgumentParser(description=__doc__), ["start_up", *FEATURES]
    parser.add_argument(
        "folder", type=Path, help="for the simulated maps, which are kept for the next run"
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "paper", "large"])
    parser.add_argument("--features", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    folder = arguments.folder.absolute()
    rows = (
        [{"feature": name, **row} for name, row in start_up(folder)]
        if "start_up" in arguments.features
        else []
    )
    for size in arguments.sizes:
        study = Study(folder, size)
        for feature in filter(FEATURES.get, arguments.features):
            # Steps on the Gram matrix are compared on one core, as the command runs them.
            with threadpool_limits(None if feature in ("whole_runs", "estimators") else 1):
                rows += [
                    {"feature": name, "size": size, **row} for name, row in FEATURES[feature](study)
                ]
    table = pd.DataFrame(rows).reindex(
        columns=["feature", "size", "ours", "GB", "floor", "peer", "theirs"]
    )
    table = table.assign(ratio=table["theirs"] / table["ours"]).fillna({"size": "", "peer": ""})
    show("Seconds", table.set_index("feature"), digits=2)


if __name__ == "__main__":
    main()
