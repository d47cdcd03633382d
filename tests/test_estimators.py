import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES, run, simulate
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.utils.estimator_checks import parametrize_with_checks

from sidernipype import MSL, MSLEnsemble, SIDeR


@parametrize_with_checks(
    [
        SIDeR(),
        SIDeR(loss="hinge", kernel="rbf"),
        SIDeR(loss="logistic"),
        SIDeR(kernel="precomputed"),
        SIDeR(preset="published"),
        MSL(),
        MSLEnsemble(3),
    ],
    expected_failed_checks=lambda model: (
        {"check_decision_proba_consistency": "the check never passes a square kernel"}
        if model.kernel == "precomputed"
        else {}
    ),
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [SIDeR(), MSL()])
def test_metadata_routing(model):
    X, y, people, _ = simulate(0, 12, 2, effect=0.5, offset=2)
    params = {"subjects": people, "groups": people}
    with config_context(enable_metadata_routing=True):
        scores = cross_validate(model, X, y, cv=GroupKFold(3), params=params)["test_score"]
        search = GridSearchCV(model, {"C": [1.0]}, cv=GroupKFold(3)).fit(X, y, **params)
    by_hand = [
        model.fit(X[a], y[a], subjects=people[a]).score(X[b], y[b], subjects=people[b])
        for a, b in GroupKFold(3).split(X, y, people)
    ]
    np.testing.assert_allclose(scores, by_hand)
    assert search.best_score_ == pytest.approx(np.mean(by_hand))


def test_defaults_give_the_commands_decisions(out):
    results = run(EXAMPLES / "public", out, task="word", source=["letter", "manual"])
    maps, held = results.maps, results.predictions.query("method == 'sider' and fold == 1")
    X = np.array([nib.load(path).get_fdata().ravel() for path in maps["path"]])
    X = X[:, X.any(axis=0)]
    for rows in maps.groupby("experiment").indices.values():
        X[rows] = (X[rows] - X[rows].mean(axis=0)) / X[rows].std(axis=0)
    train = ~maps["subject"].isin(held["subject"])
    test = pd.Index(maps["path"]).get_indexer(held["path"])
    names = {"subjects": maps["subject"], "experiments": maps["experiment"], "runs": maps["run"]}
    model = SIDeR().fit(
        X[train], maps["condition"][train], **{k: v[train] for k, v in names.items()}
    )
    ours = model.decision_function(X[test], **{k: v[test] for k, v in names.items()})
    np.testing.assert_allclose(-ours, held["decision"], atol=1e-4)


@pytest.mark.parametrize(
    "model", [SIDeR(target=0), SIDeR(), SIDeR(preset="published"), MSLEnsemble(5)]
)
@pytest.mark.filterwarnings("ignore:MSL takes no sources")
def test_weights_and_precomputed_kernels_give_the_same_decisions(model):
    X, y, people, _ = simulate(0, 12, 2, k=3, effect=1.0)
    X, new, names = (
        X[:60] + 50,
        X[60:] + 50,
        {"subjects": people[:60], "experiments": people[:60] % 2},
    )
    expected = model.fit(X, y[:60], **names).decision_function(new)
    np.testing.assert_allclose(new @ model.coef_.T + model.intercept_, expected, atol=1e-4)
    model.set_params(kernel="precomputed").fit(X @ X.T, y[:60], **names)
    np.testing.assert_allclose(model.decision_function(new @ X.T), expected, atol=2e-3)
    assert model.score(new @ X.T, y[60:], subjects=people[60:]) > 0.8
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("given", [True, False])
def test_covariates_are_kept_out_of_the_decisions(given):
    """In new people, age must not move the decision within a class, even if it is not given."""
    X, y, people, _ = simulate(0, 700, between=True, effect=1.0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": rng.normal(40, 9, 700) + 9 * y, "site": rng.choice(["a", "b"], 700)}
    )
    X += np.outer(frame["age"] / 9, rng.normal(size=200))
    plain = SIDeR().fit(X[:200], y[:200]).decision_function(X[200:])
    model = SIDeR().fit(X[:200], y[:200], subjects=people[:200], covariates=frame[:200])
    ours = model.decision_function(X[200:], covariates=frame[200:] if given else None)
    age = (frame["age"] - frame["age"].groupby(y).transform("mean"))[200:]
    assert np.corrcoef(plain, age)[0, 1] > 0.2
    assert abs(np.corrcoef(ours, age)[0, 1]) < 0.12
    assert np.mean((ours > 0) == y[200:]) > 0.85
    with pytest.raises(ValueError, match="columns that fit was given"):
        model.predict(X[200:], covariates=frame[200:][["age"]])


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("model", [SIDeR(), SIDeR(preset="published"), MSL()])
def test_probabilities_say_how_often_the_prediction_is_right(model, k):
    gaps = []
    for seed in range(6):
        X, y, people, _ = simulate(seed, 40, 2, k, effect=0.6, n_voxels=400)
        new = people >= 20
        model.fit(X[~new], y[~new], subjects=people[~new])
        for names in ({}, {"subjects": people[new]}):
            chances = model.predict_proba(X[new], **names)
            gaps.append(chances.max(axis=1).mean() - np.mean(chances.argmax(axis=1) == y[new]))
    assert np.abs(np.reshape(gaps, (6, 2)).mean(axis=0)).max() < 0.09


def test_trust_follows_the_source():
    X, y, people, _ = simulate(0, 30, effect=1.0)
    experiments = np.array(["target", "good", "reversed"])[people % 3]
    y = np.where(experiments == "reversed", 1 - y, y)
    trust = SIDeR(target="target").fit(X, y, subjects=people, experiments=experiments).source_trust_
    assert trust["good"] > 0.2
    assert trust["reversed"] == 0


@pytest.mark.parametrize("params", [{}, {"voting": "hard"}, {"n_diverse": 3}, {"eliminate": True}])
def test_msl_weights_the_clean_subjects_whatever_the_order(params):
    X, y, people, _ = simulate(0, 8, 10, effect=1.5, n_voxels=40)
    y[people == 0] = np.random.default_rng(0).permutation(y[people == 0])
    model, order = MSLEnsemble(8, **params), np.random.default_rng(1).permutation(140)
    expected = model.fit(X[:140], y[:140], subjects=people[:140]).decision_function(X[140:])
    weights = dict(zip(model.subjects_, model.subject_weights_))
    assert weights.get("0", 0) < 0.7 * np.median(model.subject_weights_)
    assert model.score(X[140:], y[140:], subjects=people[140:]) > 0.9
    model.fit(X[order], y[order], subjects=people[order])
    np.testing.assert_allclose(model.decision_function(X[140:]), expected, atol=1e-6)


def test_msl_uses_every_map_of_unequal_subjects():
    X, y, people, runs = simulate(0, 5, 4)
    keep = runs <= people
    model = MSLEnsemble(10, C=0.01).fit(X[keep], y[keep], subjects=people[keep])
    assert model.dual_coef_.all()


@pytest.mark.parametrize(
    "params", [{"C": 0}, {"hsic_weight": -1}, {"kernel": "poly"}, {"preset": "x"}, {"target": "x"}]
)
def test_bad_parameters_are_named(params):
    X, y, _, _ = simulate(0)
    with pytest.raises(ValueError, match=next(iter(params))):
        SIDeR(**params).fit(X, y)


@pytest.mark.parametrize("model", [SIDeR(), SIDeR(kernel="rbf"), SIDeR(preset="published"), MSL()])
def test_a_fitted_estimator_keeps_nothing_that_the_caller_can_change(model):
    X, y, people, _ = simulate(0, 10, effect=1.0)
    given = [X[:16].copy(), y[:16].copy(), people[:16].copy(), X[:16, :1].copy()]
    model.fit(*given[:2], subjects=given[2], covariates=given[3])
    before = model.decision_function(X[16:], subjects=people[16:], covariates=X[16:, :1])
    for values in given:
        values[:] = 0
    after = model.decision_function(X[16:], subjects=people[16:], covariates=X[16:, :1])
    np.testing.assert_array_equal(before, after)
