import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from tngp import data
from tngp.inference import evaluate, load
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
SHORT = {"num_chains": 2, "num_warmup": 20, "num_samples": 20}
X = np.random.default_rng(0).normal(size=(400, 2))


@pytest.mark.parametrize("num_classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"bond_dim": 4, "num_warmup": 40, "num_samples": 40}])
def test_probabilities_are_near_the_truth(num_classes, options):
    rows = data.classes(300, num_classes)
    logits = rows.f_test if num_classes > 2 else np.c_[0 * rows.f_test, rows.f_test]
    probabilities = MPSClassifier(**options).fit(rows.x, rows.y).predict_proba(rows.x_test)
    linear = LogisticRegression(C=100).fit(rows.x, rows.y).predict_proba(rows.x_test)
    ours, theirs = (
        scipy.stats.entropy(scipy.special.softmax(logits, 1), p, axis=1).mean()
        for p in (probabilities, linear)
    )
    assert ours < theirs / 3


@pytest.mark.parametrize("labels", [["no", "yes"], [10, 2], [False, True], [-1.0, 1.0], ["a", 1]])
def test_labels_of_any_type_come_back(labels, tmp_path):
    y = np.array(labels, object if len(set(map(type, labels))) > 1 else None)[(X[:130, 0] > 0) * 1]
    model = MPSClassifier().fit(X[:130], y)
    assert model.predict([[-2, 0], [2, 0]]).tolist() == labels
    assert model.classes_.dtype == y.dtype
    model.save(tmp_path / "m.nc")
    chances = np.exp(load(tmp_path / "m.nc").predict([[2, 0]]).log_density(labels[1:]))
    assert chances[0] == pytest.approx(model.predict_proba([[2, 0]]).max())


def test_separable_classes_are_sure_but_not_certain():
    probabilities = (
        MPSClassifier().fit(X, X[:, 0] > 0).predict_proba([[-1, 0], [0, 0], [1, 0]])[:, 1]
    )
    assert 0 < probabilities[0] < 0.02 < probabilities[1] < 0.98 < probabilities[2] < 1


@pytest.mark.parametrize("seed", range(1, 4))
def test_the_limit_learns_large_log_odds_where_classes_separate(seed):
    x = np.random.default_rng(seed).normal(size=(1150, 2))
    y = x.sum(1) > 0
    ours = MPSClassifier(bond_dim=np.inf).fit(x[:150], y[:150]).predict_proba(x[150:])
    linear = LogisticRegression(C=10).fit(x[:150], y[:150]).predict_proba(x[150:])
    assert ours.max() <= 1
    assert metrics.log_loss(y[150:], ours) < metrics.log_loss(y[150:], linear)


def test_the_evidence_makes_classes_that_are_apart_sure_and_leaves_noise_unsure():
    apart, noise = X.sum(1) > 0, np.random.default_rng(1).random(len(X)) < 0.5
    losses = [
        metrics.log_loss(y[150:], MPSClassifier().fit(X[:150], y[:150]).predict_proba(X[150:]))
        for y in (apart, noise)
    ]
    linear = LogisticRegression(C=10).fit(X[:150], apart[:150]).predict_proba(X[150:])
    assert losses[0] < metrics.log_loss(apart[150:], linear)
    assert losses[1] < np.log(2) + 0.05


@pytest.mark.slow
def test_a_class_of_one_percent_and_a_class_of_one_row():
    rng, fresh = np.random.default_rng(1), np.random.default_rng(2).normal(size=(2000, 2))
    y = np.where(rng.permutation(400) < 4, "rare", "usual")
    assert MPSClassifier().fit(X, y).predict_proba(fresh)[:, 0].mean() == pytest.approx(
        0.01, abs=4 * 0.005
    )
    y = np.where(X[:150, 0] > 0, "b", "c")
    y[0] = "a"
    model = MPSClassifier().fit(X[:150], y)
    assert np.mean(model.predict(fresh) == np.where(fresh[:, 0] > 0, "b", "c")) > 0.95
    assert 1e-4 < model.predict_proba(fresh)[:, 0].mean() < 0.05


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"] * 400, "one class only, 'a'"),
        ([f"c{i % 101}" for i in range(400)], "101 classes .* the limit is 100"),
        (X[:, 0], "continuous"),
    ],
)
def test_a_target_that_cannot_be_fitted_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        MPSClassifier().fit(X, y)


def test_the_regressor_takes_0_and_1_as_a_probability_and_refuses_words():
    rows = data.classes(150)
    expected = MPSClassifier().fit(rows.x, rows.y).predict_proba(rows.x_test)[:, 1]
    np.testing.assert_allclose(MPSRegressor().fit(rows.x, rows.y).predict(rows.x_test), expected)
    with pytest.raises(ValueError, match="use MPSClassifier"):
        MPSRegressor().fit(rows.x, pd.Series(rows.y).map({0: "no", 1: "yes"}))


def test_scores_are_scikit_learns_and_their_errors_the_bootstraps():
    rows, fresh = data.classes(150), data.classes(400, seed=1)
    model = MPSClassifier().fit(rows.x, rows.y)
    held, chances = evaluate(model.posterior_, fresh.x, fresh.y), model.predict_proba(fresh.x)[:, 1]
    oracles = {
        "log loss": metrics.log_loss,
        "error rate": lambda y, p: np.mean(y != (p > 0.5)),
        "AUC": metrics.roc_auc_score,
    }
    samples = np.random.default_rng(0).integers(0, 400, (200, 400))
    for name, oracle in oracles.items():
        value, error = held.score(name)[0]
        assert value == pytest.approx(oracle(fresh.y, chances))
        spread = np.std([oracle(fresh.y[rows], chances[rows]) for rows in samples])
        assert error == pytest.approx(spread, rel=4 / np.sqrt(400))
    np.testing.assert_array_equal(
        held.confusion(), metrics.confusion_matrix(fresh.y, chances > 0.5)
    )
    assert held.score("AUC")[2].value == 0.5


@pytest.mark.slow
@parametrize_with_checks([MPSClassifier(num_chains=1, num_warmup=2, num_samples=2, minutes=1e-3)])
def test_scikit_learns_checks(estimator, check):
    if check.keywords.get("readonly_memmap") and "X_dtype" not in check.keywords:
        pytest.skip("The same check runs on a read-only float32 array.")
    check(estimator)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_many_classes_predict_better_for_being_calibrated(monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 12, 2200)
    x = 1.5 * rng.normal(size=(12, 10))[y] + rng.normal(size=(2200, 10))

    def logs():
        found = MPSClassifier(np.inf).fit(x[:200], y[:200]).predict_proba(x[200:])
        return np.log(found[range(2000), y[200:]])

    sharp = logs()
    monkeypatch.setattr("tngp.inference._tables.calibration._sharpness", lambda _: 1.0)
    gains = sharp - logs()
    assert gains.mean() > max(0.01, 3 * scipy.stats.sem(gains))
