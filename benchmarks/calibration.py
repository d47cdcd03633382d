"""Do p-values, intervals and probabilities keep their promises? All data here is simulated."""

import argparse
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.common import fold_of, in_parallel, show, standardized
from benchmarks.designs import DESIGNS, INSIDE, LARGE, WITH_LIBRARY, draw
from sidernipype.evaluation import statistics
from sidernipype.evaluation.closed import ClosedForm, closed_test, searchlight
from sidernipype.evaluation.crossval import cross_scores, cross_validate, mean_score
from sidernipype.evaluation.patterns import VoxelTest
from sidernipype.evaluation.permutations import null_scores, p_values
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.images import screening
from sidernipype.learning.arrays import Groups, one_hot
from sidernipype.learning.library import Library
from sidernipype.learning.likeness import alike_groups, joined
from sidernipype.learning.nuisance import covariate_columns
from sidernipype.learning.probabilities import probabilities

STRENGTHS = ("none", "weak", "strong")
PLACES = ("voxel", "region", "large atlas", "sphere")
SIDER = Recipe("sider")
#: Which of the two regions holds the effect.
FIRST_HALF = np.array([True, False])


@cache
def library():
    X, y, known = zip(*(draw(WITH_LIBRARY, np.random.default_rng([n, 9]), 2) for n in range(4)))
    experiments = np.arange(4).repeat(len(y[0]))
    people, runs = (np.concatenate([own[key] for own in known]) for key in ("people", "runs"))
    return Library.learn(
        np.vstack(X), np.concatenate(y), subjects=people, experiments=experiments, runs=runs
    )


def prepared(name, strength, seed):
    """A study, masked, scaled and searched for duplicates by the command's functions.

    Returns the maps, their labels, what else is known, and which voxels can hold the effect.
    """
    X, y, known = draw(name, np.random.default_rng([seed, strength]), strength)
    people, experiments = known["people"], known.get("experiments", 0 * known["people"])
    classes = y if y.dtype.kind == "i" else 1 * (y > np.median(y))
    mask = ~screening.unevenly_covered(Groups(classes).means(1.0 * (X != 0)))
    X = standardized(X[:, mask], y, people, experiments).astype(float)
    fixed = np.c_[one_hot(experiments), one_hot(known.get("sites", experiments))]
    alike = alike_groups(X @ X.T, people, classes * (y.dtype.kind == "i"), fixed)
    stated = known.get("families", people) + people.max() + 1
    families = joined(stated.max() + 1, np.r_[np.c_[people, alike], np.c_[people, stated]])
    known |= {"families": families[people], "library": library() if name == WITH_LIBRARY else None}
    return X, y, known, INSIDE[mask]


def smallest(places, strength):
    """From each kind of place's p-values, and which of them are planted: the smallest outside and inside."""
    found = {}
    for place, (p, planted) in places.items():
        found[place] = p[~planted].min() if strength else p.min()
        found[f"{place} found"] = p[planted].min() if strength else np.nan
    return found


def closed_places(X, y, known, inside, n, seed):
    fold = fold_of(X, y, **known)
    closed, target = ClosedForm(fold, None, n, seed), fold.take(fold.target)
    halves = map(closed.whitened, np.array_split(X, 2, axis=1))
    drawn = np.vstack([closed.statistics(closed.fit(own @ own.T)) for own in halves])
    spheres = np.arange(len(inside) // 6 * 6).reshape(-1, 6)
    tested = searchlight(ClosedForm(target, None, n, seed), X[target.rows], [spheres])[1:]
    return {
        "large atlas": (p_values(drawn[:, 0], drawn[:, 1:].max(axis=0)), FIRST_HALF),
        "sphere": (p_values(*tested), inside[spheres].any(axis=1)),
    }


def significance(X, y, known, inside, scheme, n, strength):
    """The p-value of the score, and `smallest` in each kind of place."""
    fold, found = fold_of(X, y, **known), {}
    repeats, target = scheme.draw(fold), fold.take(fold.target)
    if not strength:
        observed = cross_scores(fold, SIDER, repeats)[0]
        found["score"] = p_values(observed, null_scores(fold, SIDER, scheme, 0, n))
    regions = [
        replace(fold_of(half, y, **known | {"library": None}), prior=None)
        for half in np.array_split(X, 2, axis=1)
    ]
    null = np.max([null_scores(region, SIDER, scheme, 0, n) for region in regions], axis=0)
    observed = [cross_scores(own, SIDER, repeats)[0] for own in regions]
    test, voxels = VoxelTest(target, n, scheme.seed), X[target.rows].astype(np.float32)
    places = {
        "voxel": (test.p_values([test(voxels)]).min(axis=1), inside),
        "region": (p_values(observed, null), FIRST_HALF),
    }
    return found | smallest(places | closed_places(X, y, known, inside, n, scheme.seed), strength)


def shrinkage_lda(X, fold, splits):
    """(1, n, c) held-out decisions, after the same regression on the covariates as ours."""
    decisions = np.zeros(fold.targets.shape[:2])
    for people in splits:
        inner, test = fold.hold_out(people)
        columns, own = covariate_columns(inner, inner.train), X[inner.rows]
        own = own - columns @ np.linalg.pinv(columns[inner.train]) @ own[inner.train]
        even = np.full(fold.n_classes, 1 / fold.n_classes)
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto", priors=even)
        model.fit(own[inner.train], inner.labels[:, 0])
        decisions[test] = model.decision_function(own[~inner.train]).reshape(len(test), -1)
    return decisions[None]


def accuracy(X, y, known, scheme, with_rivals):
    """The default's score with its interval; and on the first repeat, each kind of score by method."""
    fold = fold_of(X, y, **known)
    held = cross_validate(fold, SIDER, scheme)
    estimate = statistics.estimate(fold, held.decisions)
    ((low, high),) = statistics.intervals(fold, [estimate])
    found = {"value": estimate.value, "low": low, "high": high}
    if fold.n_classes:
        weights = 1 / np.bincount(labels := y[fold.target_train])[labels] / fold.n_classes
        found["confidence"] = (probabilities(held.decisions).max(axis=2) @ weights).mean()
    if not with_rivals:
        return found
    once, target = replace(scheme, repeats=1), fold.take(fold.target)
    centers = fold.n_classes or not fold.between  # as in the command
    names = ["svm", "svm-centered"][: 1 + bool(centers)]
    rivals = {name: cross_validate(fold, Recipe(name), once) for name in names}
    pairs = {name: (h.decisions[:1], h.single[:1]) for name, h in {"sider": held, **rivals}.items()}
    if fold.n_classes:
        pairs["lda"] = (shrinkage_lda(X, target, once.draw(fold)[0]),) * 2
    for name, (decisions, single) in pairs.items():
        found["single map", name] = mean_score(fold, single)
        if name == "sider" or (name == "svm-centered" and rivals[name].adapted):
            found["adapted", name] = mean_score(fold, decisions)
        if forced := statistics.forced_choice(fold, decisions):
            found["forced choice", name] = forced.value
    ours, plain = (statistics.estimate(fold, pairs[name][1]) for name in ("sider", "svm"))
    gain = statistics.compare(ours, plain, statistics.independent_trials(fold))
    return found | {
        "gain": gain["difference"],
        "gain low": gain["ci_low"],
        "gain high": gain["ci_high"],
    }


def study(name, strength, seed, n_permutations=99, repeats=3):
    X, y, known, inside = prepared(name, strength, seed)
    found = significance(X, y, known, inside, Scheme(5, 1, seed), n_permutations, strength)
    return found | accuracy(X, y, known, Scheme(5, repeats, seed), strength > 0)


def both_tests(name, strength, seed):
    """The p-value of all voxels in closed form; and with an effect, that of `sider` on the default folds."""
    X, y, known, _ = prepared(name, strength, seed)
    fold, scheme = fold_of(X, y, **known), Scheme(seed=seed)
    found = {"closed form": p_values(*closed_test(fold, 99, seed))}
    if strength:
        observed = cross_scores(fold, SIDER, scheme.draw(fold))[0]
        found["sider"] = p_values(observed, null_scores(fold, SIDER, scheme, 0, 99))
    return found


def closed_form(designs, n_studies):
    rows = {}
    for name in designs:
        none, weak = (
            pd.DataFrame(in_parallel(partial(both_tests, name, own), range(n))) <= 0.05
            for own, n in ((0, 5 * n_studies), (1, n_studies))
        )
        rows[name] = {
            "false positives": none["closed form"].mean(),
            **weak.mean().add_prefix("power of "),
        }
    show("The closed form beside sider, %", 100 * pd.DataFrame(rows).T.rename_axis("design"))


def closed_study(name, strength, seed):
    return smallest(closed_places(*prepared(name, strength, seed), 99, seed), strength)


def closed_regions(designs, n_studies):
    rows = {}
    for name in designs:
        none, weak, strong = (
            100
            * (
                pd.DataFrame(in_parallel(partial(closed_study, name, own), range(n_studies)))
                <= 0.05
            ).mean()
            for own in range(3)
        )
        rows[name] = {
            own: f"{none[own]:.1f} / {max(weak[own], strong[own]):.1f}" for own in PLACES[2:]
        }
        rows[name] |= {
            key: f"{weak[key]:.0f} / {strong[key]:.0f}"
            for key in (f"{own} found" for own in PLACES[2:])
        }
    show("Regions and spheres in closed form, %", pd.DataFrame(rows).T.rename_axis("design"))


def covers(studies, value, low, high):
    mean = studies[value].mean()
    return ((studies[low] - 1e-9 <= mean) & (mean <= studies[high] + 1e-9)).mean()


def summary(studies):
    """One design at one strength, as shares."""
    tests = ["score", *PLACES, *(f"{place} found" for place in PLACES)]
    row = {name: (studies[name] <= 0.05).mean() for name in tests if name in studies}
    row |= {
        "true score": studies["value"].mean(),
        "covers": covers(studies, "value", "low", "high"),
        "width": (studies["high"] - studies["low"]).mean(),
        "confidence": studies["confidence"].mean() if "confidence" in studies else np.nan,
    }
    if "gain" in studies:
        row["paired covers"] = covers(studies, "gain", "gain low", "gain high")
    means = studies.mean()
    for kind in ("single map", "forced choice", "adapted"):
        own = {key[1]: mean for key, mean in means.items() if key[0] == kind}
        if len(own) > 1:
            row[kind] = own.pop("sider") - max(own.values())
    return row


def report(table):
    def side_by_side(columns, strengths):
        parts = [table.xs(s, level=1)[columns].add_suffix(f", {s}") for s in strengths]
        return pd.concat(parts, axis=1).rename_axis("design")

    false = table.xs("none", level=1)[["score", *PLACES]]
    beside = side_by_side(list(PLACES), STRENGTHS[1:])
    show("False positives, %", pd.concat([false, beside], axis=1).rename_axis("design"))
    show("Power, %", side_by_side([f"{place} found" for place in PLACES], STRENGTHS[1:]), 0)
    show(
        "Intervals and probabilities, %",
        side_by_side(["true score", "confidence", "covers", "width"], STRENGTHS),
    )
    show(
        "Lead over the best rival",
        side_by_side(["single map", "forced choice", "adapted"], STRENGTHS[1:]),
    )
    show("Coverage over all rows, %", table[["covers", "paired covers"]].agg(["mean", "min"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS)
    parser.add_argument("--save", type=Path, help="a file for every study's results")
    parser.add_argument(
        "--closed-form",
        action="store_true",
        help="only the closed form, and its power beside that of sider",
    )
    arguments = parser.parse_args()
    designs = arguments.designs or [name for name in DESIGNS if name not in LARGE]
    if arguments.closed_form:
        closed_regions(designs, arguments.studies)
        closed_form(arguments.designs or DESIGNS, arguments.studies)
        return
    studies = {
        (name, label): pd.DataFrame(
            in_parallel(partial(study, name, strength), range(arguments.studies))
        )
        for name in designs
        for strength, label in enumerate(STRENGTHS)
    }
    if arguments.save:
        pd.concat(studies).to_csv(arguments.save, sep="\t")
    table = pd.DataFrame({key: summary(own) for key, own in studies.items()}).T
    report(100 * table.reindex(columns=[*dict.fromkeys([*table, "forced choice", "adapted"])]))


if __name__ == "__main__":
    main()
