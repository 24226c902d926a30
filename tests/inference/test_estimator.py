import pickle
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tngp.inference import ConvergenceWarning
from tngp.inference._posterior import prediction as _prediction
from tngp.inference._runtime.streams import Streams
from tngp.inference.estimator import MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
QUICK = {"num_chains": 2, "num_warmup": 20, "num_samples": 20}
NOISE = 3.0


def houses(count, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "area": rng.lognormal(4, 0.7, count),
            "age": rng.uniform(0, 80, count),
            "town": rng.choice(["north", "south", "west"], count),
        }
    )
    slope = x["town"].map({"north": 20.0, "south": 35.0, "west": 10.0})
    f = (slope * np.log(x["area"]) + 10 * np.cos(x["age"] / 15) + 1000).to_numpy()
    return x, f + rng.normal(0, NOISE, count), f


@pytest.fixture(scope="module", params=[np.inf, 8], ids=["gp", "chain"])
def fitted(request):
    x, y, _ = houses(300, 0)
    return MPSRegressor(request.param, num_warmup=50, num_samples=384).fit(x, y)


def test_it_recovers_the_function_the_noise_and_calibrated_intervals(fitted):
    x, y, f = houses(2000, 1)
    mean, std = fitted.predict(x, return_std=True)
    noise_error = 1 / np.sqrt(2 * 300)
    assert abs(fitted.noise_std_ / NOISE - 1) < 4 * noise_error
    assert np.median(abs(mean - f)) < NOISE / 3
    assert abs(((y - mean) / std).std() - 1) < 4 * noise_error
    lower, upper = fitted.posterior_.predict(x).interval(0.9)
    # Coverage moves by 0.34 times the noise's relative error, beside its own binomial error.
    error = np.hypot(0.34 * noise_error, 0.3 / np.sqrt(2000))
    assert abs(np.mean((lower < y) & (y < upper)) - 0.9) < 4 * error
    # A finite chain on this many rows mixes slowly, but its predictions must be steady.
    assert fitted.diagnostics_.converged or fitted.posterior_.method == "gibbs"
    assert fitted.diagnostics_.monte_carlo_error < 0.1
    assert fitted.columns_[0].warp > 1
    assert fitted.columns_[2].categories == ("north", "south", "west")


def function_coverage(seed, bond_dim):
    """How often the 90% band of the noise-free function holds the true one, for one table."""
    x, y, _ = houses(300, seed)
    fresh, _, f = houses(500, 100 + seed)
    model = MPSRegressor(bond_dim, likelihood="normal", **QUICK | {"num_samples": 40}).fit(x, y)
    prediction = model.posterior_.predict(fresh)
    return np.mean(abs(f - prediction.mean) < 1.645 * prediction.std)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bond_dim", "factor"), [(None, 1), (8, 1), pytest.param(8, 0.5, id="planted")]
)
@pytest.mark.exhaustive
def test_the_functions_band_covers_the_function(bond_dim, factor, monkeypatch):
    """A table's rows share their errors, so the standard error is taken between tables."""
    draw = Streams.normal

    def normal(self, *shape):
        return draw(self, *shape) * (factor if np.prod(shape) > 20 else 1)  # Large cores only.

    monkeypatch.setattr(Streams, "normal", normal)
    shares = [function_coverage(seed, bond_dim) for seed in range(6)]
    # The truth is smoother than a prior draw, so the band may cover more than it promises.
    covers = 0.9 - 4 * scipy.stats.sem(shares) < np.mean(shares) < 0.99
    assert covers == (factor == 1)


@pytest.mark.parametrize("column", ["area", "age"])
@pytest.mark.parametrize("value", [-1e300, -1e4, 1e4, 1e300])
def test_the_band_far_outside_is_wider_than_any_inside(fitted, column, value):
    x = houses(300, 0)[0]
    inside, outside = map(fitted.posterior_.predict, (x, x.assign(**{column: value})))
    assert outside.std.min() > inside.std.max()
    assert np.ptp(outside.interval(), axis=0).min() > np.ptp(inside.interval(), axis=0).max()
    draws = fitted.posterior_.sample(x.assign(**{column: value})[:1])
    assert abs(draws.std() / outside.std[0] - 1) < 4 / np.sqrt(2 * draws.size)


def test_columns_match_by_name_and_mistakes_are_named(fitted):
    x = houses(5, 2)[0]
    shuffled = x[["town", "age", "area"]].assign(extra=1)
    np.testing.assert_array_equal(fitted.predict(shuffled), fitted.predict(x))
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        fitted.predict(x.drop(columns="age"))
    with pytest.warns(UserWarning, match="In 2 of 5 rows, 'town' has a category .*'east'"):
        fitted.predict(x.assign(town=["west"] * 3 + ["east"] * 2))
    with pytest.raises(ValueError, match=r"Row 1 .* column 'age': 'old' is not a finite"):
        fitted.predict(x.assign(age=[1, "old", 2, 3, 4]))
    with pytest.raises(ValueError, match="Expected 3 columns in x, but got 2"):
        fitted.posterior_.predict(np.ones((4, 2)))


def test_constant_columns_and_units_change_nothing():
    x, y, _ = houses(80, 0)
    plain = MPSRegressor(**QUICK).fit(x, y).predict(x, return_std=True)
    padded = x.assign(zero=0.0, word="same")[["zero", "area", "word", "age", "town"]]
    again = MPSRegressor(**QUICK).fit(padded, y).predict(padded, return_std=True)
    np.testing.assert_array_equal(again, plain)
    other = x.assign(area=x["area"] * 2.0**-20)
    scaled = MPSRegressor(**QUICK).fit(other, y * 2.0**30).predict(other, return_std=True)
    np.testing.assert_allclose(np.array(scaled) / 2.0**30, plain, rtol=1e-4)


@pytest.mark.parametrize("slope", [0.0, 2.0])
def test_a_target_without_noise(slope):
    x = np.random.default_rng(0).uniform(size=(150, 2))
    mean, std = MPSRegressor(**QUICK).fit(x, 7 + slope * x[:, 0]).predict(x, return_std=True)
    np.testing.assert_allclose(mean, 7 + slope * x[:, 0], atol=2e-3)
    assert (std > 0).all()


def test_every_choice_can_be_overridden():
    x, y, _ = houses(80, 0)
    chosen = {"num_features": {"age": 5}, "lengthscale": [0.7, None, None], "noise_std": 2.5}
    model = MPSRegressor(3, warp=False, **chosen, **QUICK).fit(x, y)
    area, age, _ = model.columns_
    assert (model.bond_dim_, age.num_features, model.noise_std_, area.warp) == (3, 5, 2.5, 0)
    assert area.lengthscale == pytest.approx(0.7)
    assert model.posterior_.noise_std == 2.5


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"bond_dim": 0}, {}, "bond_dim must be a whole number"),
        ({"bond_dim": 10**6}, {}, "GiB of memory"),
        ({"num_features": {"size": 3}}, {}, "column 'size'"),
        ({"lengthscale": [1, 2]}, {}, "2 entries, but x has 3"),
        ({}, {"age": np.inf}, "column 'age': inf is not a finite"),
        ({}, {"age": ["#DIV/0!", *map(str, range(79))]}, "'age' holds numbers as text.*DIV"),
        ({}, {"age": 1j}, "'age' has type complex"),
        ({"likelihood": "counts"}, {}, "at row 0 .* takes whole numbers"),
        ({"likelihood": "student-t", "noise_std": 1}, {}, "does not go with student-t"),
        ({"minutes": 0}, {}, "minutes must be a finite, positive"),
        ({}, {"area": 1, "age": 1, "town": "x"}, "all are constant"),
    ],
)
def test_bad_input_is_named(options, change, message):
    x, y, _ = houses(80, 0)
    with pytest.raises(ValueError, match=message):
        MPSRegressor(**options).fit(x.assign(**change), y)


@pytest.mark.parametrize(
    ("shape", "limit"), [((10**9, 8), "5,000,000 rows"), ((9, 999), "256 col")]
)
def test_too_large_a_table_is_refused_before_it_is_copied(shape, limit):
    with pytest.raises(ValueError, match=limit):
        MPSRegressor().fit(np.broadcast_to(0.0, shape), np.broadcast_to(0.0, shape[0]))


def test_short_chains_warn():
    x, y, _ = houses(80, 0)
    with pytest.warns(ConvergenceWarning, match="effective sample size"):
        MPSRegressor(2, num_chains=2, num_warmup=2, num_samples=8).fit(x[:12], y[:12])


def test_steady_predictions_are_no_cause_for_a_warning():
    x, y, _ = houses(300, 0)
    with warnings.catch_warnings(action="error"):
        model = MPSRegressor(4, num_samples=40).fit(x, y)
    assert not model.diagnostics_.converged
    assert model.verdict_.startswith("Predictions are steady")


@pytest.mark.slow
def test_pipeline_cross_validation_and_grid_search():
    x, y, _ = houses(150, 0)
    assert cross_val_score(MPSRegressor(**QUICK), x, y, cv=2).min() > 0.95
    numbers = pd.get_dummies(x, drop_first=True).to_numpy(float)
    pipeline = make_pipeline(StandardScaler(), MPSRegressor(**QUICK))
    search = GridSearchCV(pipeline, {"mpsregressor__num_features": [1, 8]}, cv=2).fit(numbers, y)
    assert search.best_params_ == {"mpsregressor__num_features": 8}
    assert np.shape(search.best_estimator_.predict(numbers, return_std=True)) == (2, 150)


def test_an_executor_changes_no_draw_and_survives_cloning_and_pickling():
    x, y, _ = houses(80, 0)
    with ThreadPoolExecutor(1) as pool:
        model = clone(MPSRegressor(executor=pool, **QUICK)).fit(x, y)
    assert model.executor is pool
    local = MPSRegressor(**QUICK).fit(x, y).predict(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(x), local)


@pytest.mark.slow
def test_predicting_many_rows_takes_little_memory(fitted, monkeypatch):
    monkeypatch.setattr(_prediction, "_MAX_CACHED", 0)
    monkeypatch.setattr(_prediction, "BLOCK_FLOATS", 2**16)
    x = houses(8000, 3)[0]
    tracemalloc.start()
    mean = fitted.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(x) * fitted.posterior_.sample(x[:1]).size / 2
    np.testing.assert_allclose(mean[-7:], fitted.predict(x[-7:]), rtol=1e-12)


@pytest.mark.slow
@parametrize_with_checks([MPSRegressor(num_chains=1, num_warmup=2, num_samples=2, minutes=1e-3)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_frames_with_numbers_for_names_nullable_and_boolean_columns():
    x, y, _ = houses(80, 0)
    x = pd.DataFrame({0: x["area"], 1: x["age"].round().astype("Int64"), 2: x["town"] == "west"})
    model = MPSRegressor(num_features={1: 3}, **QUICK).fit(x, y)
    assert (model.columns_[1].num_features, model.columns_[2].categories) == (3, ("False", "True"))
    np.testing.assert_array_equal(model.predict(x[[2, 0, 1]]), model.predict(x))
    np.testing.assert_array_equal(model.predict(x.astype(float)), model.predict(x))
    x.loc[5, 1] = pd.NA
    assert np.isfinite(model.predict(x)).all()


def test_an_outlier_does_not_hide_the_gap_beside_it():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(size=200), 50][:, None]
    y = np.r_[np.sin(20 * x[:-1, 0]) + rng.normal(0, 0.1, 200), 0]
    model = MPSRegressor(num_features=6, **QUICK).fit(x, y)
    assert model.posterior_.predict([[5.0], [-13.0]]).std.min() > y.std() / 2
