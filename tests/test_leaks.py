"""Pure noise must decode at chance, however the study is laid out."""

import numpy as np
import pytest
from helpers import accuracy, fold_of, simulate, with_source
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.model_selection import KFold, cross_validate

from sidernipype import MSL, SIDeR
from sidernipype.evaluation.crossval import cross_scores
from sidernipype.evaluation.permutations import Relabelling
from sidernipype.evaluation.recipe import Recipe
from sidernipype.evaluation.splitters import Scheme
from sidernipype.learning.arrays import one_hot
from sidernipype.learning.registry import METHODS


def assert_chance(scores, n_trials):
    """Within three standard errors of so many coin tosses in each study."""
    assert abs(np.mean(scores) - 0.5) < 3 * 0.5 / np.sqrt(len(scores) * n_trials)
    assert np.mean(scores) < 0.58


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_every_method_with_search_on(method, published, monkeypatch):
    for name, values in METHODS[method].grid.items():
        monkeypatch.setitem(METHODS[method].grid, name, sorted(values)[1::3])
    studies = (
        with_source(
            simulate(s, 8, 2, n_voxels=60), simulate(s + 99, 4, n_voxels=60), published=published
        )
        for s in range(12)
    )
    fixed = {"n_components": 8, "mu": 1.0, "n_estimators": 3, "n_rounds": 2}
    fixed |= {"hsic_weight": 100.0, "mmd_weight": 1.0}  # which leaves C to be searched
    params = {name: value for name, value in fixed.items() if name in METHODS[method].parameters}
    assert_chance([accuracy(fold, method, 2, search="coordinate", **params) for fold in studies], 8)


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize(
    "method", [name for name, m in METHODS.items() if m.conditions_each == "one"]
)
def test_one_label_per_person_with_a_source_and_balanced_sites(method, published):
    sites = np.arange(36) // 2 % 4
    scores = []
    for seed in range(12):
        target, source = (simulate(seed + s, n, between=True) for s, n in ((0, 24), (99, 12)))
        fold = with_source(
            target, source, published=published, sites=sites, covariates=one_hot(sites)
        )
        scores.append(accuracy(fold, method))
    assert_chance(scores, 16)


@pytest.mark.parametrize("params", [{"eliminate": True}, {"n_diverse": 2}, {"voting": "hard"}])
@pytest.mark.slow
def test_the_extensions_of_msl(params):
    folds = (fold_of(*simulate(seed, 10, 4, n_voxels=60)) for seed in range(12))
    assert_chance([accuracy(fold, "msl-ensemble", n_estimators=5, **params) for fold in folds], 30)


def test_leaving_one_person_out_with_balanced_sites():
    sites = np.arange(24) // 2 % 4
    folds = (fold_of(*simulate(s, 24, between=True), covariates=one_hot(sites)) for s in range(15))
    assert np.mean([accuracy(fold, n_folds=24) for fold in folds]) < 0.56


@pytest.mark.parametrize("published", [False, True])
def test_uneven_mixes_that_add_up_to_an_even_one(published):
    """Here a term that spans people would tell a held-out person's mix from the others'."""
    scores = []
    for seed in range(15):
        X, _, people, runs = simulate(seed, 10, 2)
        y = (np.arange(40) % 4 == 0) ^ (people % 2)
        fold = with_source((X, y, people, runs * 0), simulate(seed + 99, 6), published=published)
        scores.append([accuracy(fold, method, 10) for method in ("sider", "arsvm")])
    assert np.mean(scores, axis=0).max() < 0.56


@pytest.mark.parametrize("offset", [0.0, 1.0])
@pytest.mark.parametrize("n_runs", [1, 2])
def test_the_estimator_under_a_splitter_that_ignores_subjects(offset, n_runs):
    scores = []
    with config_context(enable_metadata_routing=True):
        for seed in range(15):
            X, y, people, _ = simulate(seed, 20, n_runs, offset=offset)
            splitter = KFold(5, shuffle=True, random_state=seed)
            scores.append(
                cross_validate(SIDeR(), X, y, cv=splitter, params={"subjects": people})[
                    "test_score"
                ].mean()
            )
    assert_chance(scores, 20)


@pytest.mark.parametrize("model", [SIDeR(), SIDeR(preset="published"), MSL()])
def test_known_people_and_single_maps_are_not_adapted_to(model):
    X, y, people, _ = simulate(0, 10, 2, effect=0.5)
    model.fit(X[:32], y[:32], subjects=people[:32])
    plain = model.decision_function(X[32:])
    for subjects in (people[:8], np.arange(100, 108)):
        np.testing.assert_allclose(
            model.decision_function(X[32:], subjects=subjects), plain, atol=1e-5
        )
    assert np.abs(model.decision_function(X[32:], subjects=people[32:]) - plain).max() > 0.01


@given(st.integers(0, 999), st.sampled_from(list(METHODS)))
def test_a_held_out_persons_labels_change_nothing(seed, method):
    X, y, people, runs = simulate(seed, 6, 2, effect=1.0, n_voxels=40)
    experiments = runs  # the same people in target and source
    answers = []
    for labels in (y, np.where(people == 0, np.random.default_rng(seed).integers(2, size=24), y)):
        fold, _ = (
            Recipe(method)
            .restrict(fold_of(X, labels, people, experiments=experiments))
            .hold_out([0])
        )
        answers.append(Recipe(method).fit(fold).decisions)
    np.testing.assert_array_equal(*answers)


@given(
    st.integers(0, 999), st.sampled_from(["sider", "svm", "svm-centered"]), st.sampled_from([2, 3])
)
def test_batched_permutations_equal_one_at_a_time(seed, method, k):
    fold = with_source(simulate(seed, 10, 2, k, 0.5), simulate(seed + 1, 6, 2, k, 0.5))
    fold = fold.take(np.random.default_rng(seed).random(len(fold)) > 0.15)
    labels, repeats = Relabelling(fold).draw(3, seed)[0], Scheme(3, 1).draw(fold)
    together = cross_scores(fold, Recipe(method), repeats, labels)
    apart = [cross_scores(fold, Recipe(method), repeats, one[:, None])[0] for one in labels.T]
    np.testing.assert_allclose(together, apart, atol=1e-9 if method == "sider" else 0.04)


@pytest.mark.parametrize("share", [2, 4])
def test_patients_decode_as_well_as_with_a_plain_svm(share):
    gains = []
    for seed in range(12):
        X, _, people, _ = simulate(seed, 40, between=True)
        y = (people % share == 0) * 1
        X[:, :20] += y[:, None]
        gains.append(accuracy(fold_of(X, y, people)) - accuracy(fold_of(X, y, people), "svm"))
    assert np.mean(gains) > -0.015


def test_a_good_source_helps_and_a_bad_one_does_not_hurt():
    gains = []
    for seed in range(20):
        target = simulate(seed, 6, effect=0.5)
        X, y, people, runs = simulate(seed + 99, 30, effect=0.5)
        labels = y, 1 - y, np.random.default_rng(seed).permutation(y)
        folds = [with_source(target, (X, own, people, runs)) for own in labels]
        gains.append([accuracy(fold) - accuracy(fold, "sider-alone") for fold in folds])
    good, reversed_, random = np.mean(gains, axis=0)
    assert good > 0.05
    assert min(reversed_, random) > -0.05
