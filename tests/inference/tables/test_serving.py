"""Repeated predictions, and estimators that are saved and loaded."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import h5netcdf
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from tngp.inference import evaluate, explain
from tngp.inference._gp.sparse import SparseGP
from tngp.inference._runtime import kept
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(size=(150, 3)), columns=list("abc"))
Y = np.sin(4 * X.a) + X.b - 1 + RNG.normal(0, 0.1, 150)
SHORT = {"num_warmup": 10, "num_samples": 20}


@pytest.fixture(scope="module")
def limit():
    return MPSRegressor(math.inf).fit(X, Y)


@pytest.mark.parametrize("bond_dim", [math.inf, 3])
@pytest.mark.parametrize("y", [Y, np.exp(2 * Y)], ids=["plain", "positive"])
def test_the_mean_alone_is_the_predictions_mean(bond_dim, y):
    model, x = MPSRegressor(bond_dim, **SHORT).fit(X, y), X[:9].assign(c=[np.nan, 0.5, 3] * 3)
    np.testing.assert_allclose(model.predict(x), model.predict(x, return_std=True)[0], atol=1e-8)


def test_factors_are_made_once_and_threads_may_share_them(limit, monkeypatch):
    model, calls, factorise = pickle.loads(pickle.dumps(limit)), [], SparseGP.factorise
    expected = np.transpose(model.predict(X, return_std=True))
    monkeypatch.setattr(SparseGP, "factorise", lambda *a: calls.append(1) or factorise(*a))
    size = len(pickle.dumps(model))
    model.predict(X[:1], return_std=True)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: model.predict(X[i : i + 1], return_std=True), range(40)))
    np.testing.assert_allclose(np.squeeze(found), expected[:40], atol=1e-9)
    assert len(calls) == 1
    assert len(pickle.dumps(model)) == size


def test_what_is_kept_stays_within_its_bound(monkeypatch):
    monkeypatch.setattr(kept, "MAX_KEPT_BYTES", 2000)
    cache, made = kept.Kept(), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key) or np.zeros(100))
    assert made == list("abcb")


@pytest.mark.arviz
def test_a_regressor_comes_back_with_its_settings(limit, tmp_path):
    model = clone(limit).set_params(lengthscale={"a": 0.8}).fit(X, Y)
    model.save(tmp_path / "m.nc")
    again = MPSRegressor.load(tmp_path / "m.nc")
    assert again.get_params() == model.get_params()
    assert (again.noise_std_, list(again.feature_names_in_)) == (model.noise_std_, list("abc"))
    np.testing.assert_array_equal(again.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="holds the fit of an MPSRegressor"):
        MPSClassifier.load(tmp_path / "m.nc")


@pytest.mark.arviz
@pytest.mark.parametrize("labels", [[10, 2], [True, False], [2.0, 1.0], ["10", "2"], ["a", 1]])
def test_a_classifier_comes_back_with_its_labels_types(labels, tmp_path):
    y = pd.Series(labels)[1 * (Y > 0)].to_numpy()
    model = MPSClassifier(math.inf, class_weight={labels[0]: 2.0}).fit(X[["a"]], y)
    model.save(tmp_path / "m.nc")
    again = MPSClassifier.load(tmp_path / "m.nc")
    assert list(map(type, again.classes_)) == list(map(type, model.classes_))
    assert again.class_weight == model.class_weight
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.arviz
def test_a_chain_is_saved_without_its_rows_and_the_limit_is_not(limit, tmp_path):
    model, path = MPSRegressor(3, **SHORT).fit(X, Y), tmp_path / "m.nc"
    model.save(path, rows=False)
    with h5netcdf.File(path) as file:
        assert not any(np.isin(Y, values[...]).any() for values in file.variables.values())
        assert not {*map(tuple, file["x"][...])} & {*map(tuple, X.to_numpy())}
    again = MPSRegressor.load(path)
    np.testing.assert_array_equal(*(m.predict(X, return_std=True) for m in (again, model)))
    shares = (explain(m.posterior_).importance["total"] for m in (again, model))
    np.testing.assert_allclose(*shares, atol=0.02)
    for needs_rows in (again.posterior_.to_arviz, lambda: evaluate(again.posterior_, X, Y)):
        with pytest.raises(ValueError, match="saved without"):
            needs_rows()
    before = path.read_bytes()
    with pytest.raises(ValueError, match="predicts from its training rows"):
        limit.save(path, rows=False)
    assert path.read_bytes() == before
