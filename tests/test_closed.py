"""The ridge in closed form, against scikit-learn's and against planted effects."""

import numpy as np
import pytest
from helpers import fold_of, simulate, with_source
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from sidernipype.evaluation.closed import ClosedForm, closed_test, searchlight
from sidernipype.evaluation.permutations import Relabelling, p_values
from sidernipype.evaluation.splitters import Scheme
from sidernipype.learning.kernels import Kernel
from sidernipype.learning.noise import kernel_size
from sidernipype.learning.sources import lent_decisions


def evenly_noisy(n_voxels):
    """Maps that vary only within runs, and equally for all people, so that whitening leaves them as they are."""
    X, y, people, _ = simulate(0, 10, 2, effect=0.5, n_voxels=n_voxels)
    X = X - X.reshape(10, 4, -1).mean(axis=1)[people]
    X /= np.sqrt((X**2).reshape(10, -1).sum(axis=1))[people, None]
    fold = fold_of(X, y, people)
    return X, y, people, fold, lambda Z: Ridge(Z.var(axis=0).sum() / kernel_size(fold.gram, fold))


def score_of(fold):
    closed = ClosedForm(fold, None, 0, 0)
    return closed.scores(closed.fit(closed.whitened_gram()))[0]


def test_the_statistic_is_that_of_a_ridge_with_each_person_left_out():
    X, y, people, fold, ridge = evenly_noisy(30)
    theirs = [
        cross_val_predict(ridge(X), X, labels, groups=people, cv=LeaveOneGroupOut()) @ labels
        for labels in np.c_[y, Relabelling(fold).draw(5, 0)[0]].T - 0.5
    ]
    observed, null = closed_test(fold, 5, 0)
    assert null / observed == pytest.approx(np.divide(theirs[1:], theirs[0]), abs=2e-3)


def test_the_statistic_has_one_scale_whatever_the_number_of_voxels():
    spreads = [
        closed_test(fold_of(*simulate(0, 30, 2, n_voxels=n)), 999, 0)[1].std() for n in (5, 2000)
    ]
    assert spreads == pytest.approx([1, 1], abs=0.2)


def test_a_small_and_noisier_group_is_no_effect():
    y, p = 1 * (np.arange(150) < 15), []
    for seed in range(150):
        X = np.random.default_rng(seed).normal(size=(150, 15)) * (1 + y[:, None])
        p.append(p_values(*closed_test(fold_of(X, y, np.arange(150)), 39, seed)))
    assert np.mean(np.less_equal(p, 0.05)) < 0.11


def test_the_searchlight_equals_a_ridge_in_each_sphere():
    X, y, people, fold, ridge = evenly_noisy(20)
    members, repeats = np.array([[0, 1, 2, -1], [9, 10, 11, 12]]), Scheme(5, 2).draw(fold)
    scores = searchlight(ClosedForm(fold, repeats, 0, 0), X, [members])[0]
    tests = [np.isin(people, held) for splits in repeats for held in splits]
    for sphere, ours in zip(members, scores):
        Z = X[:, sphere[sphere >= 0]]
        hits = [(ridge(Z).fit(Z[~t], y[~t]).predict(Z[t]) > 0.5) == y[t] for t in tests]
        assert ours == pytest.approx(np.mean(hits))


def test_few_voxels_give_the_same_without_a_square_matrix(monkeypatch):
    X, y, people, runs = (own[3:] for own in simulate(0, 12, 2, k=3, effect=0.5, n_voxels=12))
    closed = ClosedForm(fold_of(X, y, people, runs, covariates=people[:, None] * 1.0), None, 9, 0)
    spheres = [np.array([[0, 1, 2, -1], [8, 9, 10, 11]])]
    square = np.concatenate(searchlight(closed, X, spheres))
    monkeypatch.setattr("sidernipype.evaluation.closed._THIN_FROM", 0)
    monkeypatch.delattr(ClosedForm, "_smoothers")
    assert np.concatenate(searchlight(closed, X, spheres)) == pytest.approx(square, abs=1e-3)


def test_a_middle_class_is_not_masked():
    X, y, people, _ = simulate(0, 20, k=3)
    assert score_of(fold_of(X + 0.6 * y[:, None], y, people)) > 0.75  # two thirds without it


def test_a_condition_within_people_and_a_group_between_them_are_both_read():
    X, y, people, runs = simulate(0, 20, 2, effect=1, n_voxels=100)
    X[:, -20:] += 2 * (people[:, None] % 2)
    assert score_of(fold_of(X, y + 2 * (people % 2), people, runs)) > 0.85


def test_a_source_helps_unless_it_points_the_wrong_way():
    scores = []
    for seed in range(20):
        target, (Z, z, *known) = simulate(seed, 10, effect=0.5), simulate(seed + 99, 40, effect=1)
        sources = (with_source(target, (Z, labels, *known)) for labels in (z, 1 - z))
        scores.append([score_of(own) for own in (fold_of(*target), *sources)])
    alone, helped, misled = np.mean(scores, axis=0)
    assert helped > alone + 0.08 and misled > alone - 0.03


def test_a_persons_own_source_maps_tell_nothing_of_their_target_maps():
    scores, p = [], []
    for seed in range(100):
        X, y, people, sides = simulate(seed, 12, 2, n_voxels=60)
        X += 2 * (y[:, None] - 0.5) * np.random.default_rng([seed, 1]).normal(size=(12, 60))[people]
        order = np.argsort(sides, kind="stable")
        fold = fold_of(X[order], y[order], people[order], experiments=sides[order])
        scores.append(score_of(fold))
        p.append(p_values(*closed_test(fold, 39, seed)))
    assert (
        np.mean(scores) == pytest.approx(0.5, abs=0.04) and np.mean(np.less_equal(p, 0.05)) < 0.11
    )


def test_a_source_of_one_person_tells_nothing_of_that_person():
    X, y, people, _ = simulate(0, 7, 2, n_voxels=60)
    X += y[:, None] * np.random.default_rng(1).normal(size=(7, 60))[people % 6]
    fold = fold_of(X, y, people % 6, experiments=people // 6)
    own = np.flatnonzero(people == 6)
    lent = lent_decisions(Kernel(fold.gram), fold, own, np.eye(4), fold.targets[own, :, 0])
    assert not lent[:4].any() and lent[4:].all()
