"""Tables that could mislead a fit, each made afresh from a seed."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import RidgeCV

from tngp.inference import ConvergenceWarning, load
from tngp.inference._tables import budget
from tngp.inference._tables.limit import search
from tngp.inference._tables.noise.transform import Transform
from tngp.inference.estimator import MPSRegressor

slow = pytest.mark.slow
SHORT = {"num_chains": 2, "num_warmup": 20, "num_samples": 32}
pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def wave(x):
    return np.sin(5 * x[:, 0]) + x[:, 1]


def cover(model, x, y):
    lower, upper = model.posterior_.predict(x).interval(0.9)
    return np.mean((lower <= y) & (y <= upper))


def assert_calibrated(model, x, y):
    """A fitted noise is off by 1 / sqrt(2 rows), which moves the cover by 0.34 times that."""
    error = np.hypot(0.34 / np.sqrt(2 * len(model.posterior_.y)), 0.3 / np.sqrt(len(y)))
    assert abs(cover(model, x, y) - 0.9) < 4 * error


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@slow
@pytest.mark.parametrize("offset", [3, 40])
def test_a_category_seen_once_is_covered(rng, offset):
    x = pd.DataFrame({"x": rng.uniform(size=1500), "g": ["rare", *rng.choice(list("abc"), 1499)]})
    y = np.sin(6 * x["x"]) + offset * (x["g"] == "rare") + rng.normal(0, 0.1, 1500)
    fresh = pd.DataFrame({"x": rng.uniform(size=300), "g": "rare"})
    model = MPSRegressor().fit(x, y)
    assert cover(model, fresh, np.sin(6 * fresh["x"]) + offset + rng.normal(0, 0.1, 300)) > 0.7
    assert model.notes_ == ()


@slow
@pytest.mark.parametrize("shape", [(10, 5), (20, 10)])
@pytest.mark.exhaustive
def test_pure_noise_is_covered(rng, shape):
    fits = (
        MPSRegressor(**SHORT).fit(rng.normal(size=shape), rng.normal(size=shape[0]))
        for _ in range(12)
    )
    assert (
        np.mean(
            [cover(fit, rng.normal(size=(300, shape[1])), rng.normal(size=300)) for fit in fits]
        )
        >= 0.85
    )


@pytest.mark.parametrize(("shift", "outlier"), [(0, 9999), (5, 9999), (0, -6)])
def test_outliers_are_named_and_the_rest_is_fitted(rng, shift, outlier):
    x, fresh = rng.uniform(size=(130, 2)), rng.uniform(size=(500, 2))
    y = shift + wave(x) + rng.normal(0, 0.1, 130)
    y[[3, 50]] = outlier
    model = MPSRegressor().fit(x, y)
    assert rmse(model, fresh, shift + wave(fresh)) < 0.1
    assert "rows 3, 50," in model.notes_[0]
    assert_calibrated(model, fresh, shift + wave(fresh) + rng.normal(0, 0.1, 500))


def test_student_t_noise_is_fitted_where_it_is_asked_for(rng):
    x = rng.uniform(size=(300, 2))
    model = MPSRegressor(likelihood="student-t").fit(x, wave(x) + 0.1 * rng.standard_t(3, 300))
    assert model.likelihood_.startswith("Student-t noise")
    assert model.posterior_.table.likelihood.df <= 5
    assert rmse(model, x, wave(x)) < 0.05


def test_a_target_over_ten_orders_stays_positive(rng):
    x, fresh = rng.uniform(size=(130, 2)), rng.uniform(size=(500, 2))
    model = MPSRegressor().fit(x, 10 ** (10 * x[:, 0] - 3 + rng.normal(0, 0.05, 130)))
    prediction = model.posterior_.predict(fresh)
    assert prediction.interval()[0].min() > 0
    assert np.mean(abs(np.log2(prediction.mean / 10 ** (10 * fresh[:, 0] - 3))) < 1) > 0.98


def test_a_price_with_relative_noise_gets_relative_intervals(rng):
    def draw(count):
        size, grades = rng.lognormal(0, 0.6, count), rng.integers(0, 6, (count, 2))
        return np.c_[size, grades], 3000 * size**1.8 * np.exp(0.1 * grades.sum(1))

    (x, median), (fresh, truth) = draw(600), draw(900)
    model = MPSRegressor(np.inf).fit(x, median * rng.lognormal(0, 0.1, 600))
    lower, upper = model.posterior_.predict(fresh).interval(0.9)
    for third in np.array_split(truth.argsort(), 3):
        assert np.median((upper - lower)[third] / truth[third]) == pytest.approx(0.33, rel=0.2)
    assert np.median(abs(model.predict(fresh) / truth - 1)) < 0.1 * np.sqrt(25 / 600)


@given(seed=st.integers(0, 99), shift=st.sampled_from([0.0, -2.0]))
def test_a_transform_has_its_inverse_and_its_slope(seed, shift):
    y = np.random.default_rng(seed).lognormal(0, 1.5, 50) + shift
    for transform in (t.standardising(y) for t in Transform.candidates(y)):
        new = np.r_[y, 9 * y] + 1e-3
        np.testing.assert_allclose(transform.undo(transform.apply(new)), new, atol=1e-9)
        slope = (transform.apply(new + 1e-7) - transform.apply(new - 1e-7)) / 2e-7
        np.testing.assert_allclose(transform.slope(new), slope, rtol=1e-4)


@slow
@pytest.mark.exhaustive
def test_a_simulators_intervals_are_not_too_wide(rng, borehole):
    x, fresh = rng.uniform(size=(80, 8)), rng.uniform(size=(1000, 8))
    model = MPSRegressor().fit(x, borehole(x))
    assert 0.75 < cover(model, fresh, borehole(fresh)) <= 0.97
    assert model.diagnostics_.monte_carlo_error <= 0.1


def test_a_given_noise_does_not_hide_what_cannot_be_resolved(rng):
    x, fresh = rng.uniform(size=(200, 1)), rng.uniform(size=(500, 1))
    model = MPSRegressor(noise_std=1e-6).fit(x, np.sin(6 * x[:, 0]))
    assert cover(model, fresh, np.sin(6 * fresh[:, 0])) > 0.85


@slow
@pytest.mark.exhaustive
def test_more_rows_of_a_simulator_help_also_in_blocks(rng, monkeypatch):
    monkeypatch.setattr(budget, "_SEARCH_BLOCKS", (600,))
    monkeypatch.setattr(budget, "_FINAL_BLOCKS", ((600, 200),))
    x, fresh = rng.uniform(size=(2500, 3)), rng.uniform(size=(1000, 3))
    few, many = (
        MPSRegressor(np.inf).fit(x[:count], wave(x[:count] ** 0.7)) for count in (250, 2500)
    )
    assert len(many.posterior_.blocks.partition.cuts) > 3
    assert rmse(many, fresh, wave(fresh**0.7)) < rmse(few, fresh, wave(fresh**0.7))
    assert 0.8 < cover(many, fresh, wave(fresh**0.7)) < 0.99


def test_a_trend_goes_on_past_the_last_row(rng):
    size = rng.lognormal(4, 0.4, 200)
    model = MPSRegressor().fit(size[:, None], 1000 * size + rng.normal(0, 3000, 200))
    beyond = size.max() + np.ptp(size) * np.array([0, 0.03, 0.3])
    mean, std = model.predict(beyond[:, None], return_std=True)
    assert mean[1] == pytest.approx(1000 * beyond[1], rel=0.05)
    assert std[0] < std[1] < std[2]


@slow
def test_forty_oscillations_are_resolved(rng):
    x, fresh = rng.uniform(size=(2000, 1)), rng.uniform(size=(300, 1))
    model = MPSRegressor().fit(x, np.sin(80 * np.pi * x[:, 0]) + rng.normal(0, 0.3, 2000))
    assert rmse(model, fresh, np.sin(80 * np.pi * fresh[:, 0])) < 0.15


@slow
@pytest.mark.parametrize("noise", [0.1, 1.0])
@pytest.mark.exhaustive
def test_a_linear_target_with_100_columns_is_near_ridge(rng, noise):
    x, fresh, weights = (
        rng.normal(size=(300, 100)),
        rng.normal(size=(1000, 100)),
        rng.normal(0, 0.1, 100),
    )
    y, fresh_y = (rows @ weights + rng.normal(0, noise, len(rows)) for rows in (x, fresh))
    ridge = RidgeCV(np.logspace(-2, 3)).fit(x, y)
    assert rmse(MPSRegressor().fit(x, y), fresh, fresh_y) < 1.2 * rmse(ridge, fresh, fresh_y)


@pytest.mark.parametrize("constant", [3e-6, 0.0, 1.0, -7e20])
def test_a_constant_target_is_that_constant(rng, constant):
    x = rng.uniform(size=(130, 2))
    mean, std = MPSRegressor().fit(x, np.full(130, constant)).predict(x + 0.1, return_std=True)
    np.testing.assert_allclose(mean, constant, rtol=1e-9)
    assert std.max() <= 1e-9 * (abs(constant) or 1)


@pytest.mark.parametrize(
    ("name", "cells", "note", "is_used"),
    [
        ("rownames", np.arange(1, 131), "identifies the rows", False),
        ("CustomerID", np.arange(130)[::-1] * 7, "identifies the rows", False),
        ("name", [f"n{i}" for i in range(130)], "identifies the rows", False),
        ("week", np.arange(1, 131), "counts the rows", True),
    ],
)
def test_row_labels_get_a_note(rng, name, cells, note, is_used):
    x = pd.DataFrame({name: cells, "a": rng.uniform(size=130)})
    model = MPSRegressor().fit(x, x["a"] + rng.normal(0, 0.1, 130))
    assert note in model.notes_[0]
    assert bool(model.columns_[0].sites) == is_used


@slow
def test_noise_that_varies_is_covered_everywhere(rng):
    def draw(count):
        x = rng.uniform(size=(count, 2))
        return x, wave(x) + rng.normal(0, 0.05 * np.exp(3 * x[:, 1]))

    model, (fresh, y) = MPSRegressor().fit(*draw(800)), draw(3000)
    for rows in np.array_split(fresh[:, 1].argsort(), 3):
        error = np.hypot(0.34 / np.sqrt(2 * 800 / 3), 0.3 / np.sqrt(1000))
        assert abs(cover(model, fresh[rows], y[rows]) - 0.9) < 4 * error


@pytest.mark.parametrize("likelihood", ["auto", "counts"])
def test_counts_have_whole_bounds_and_probabilities_that_add_up(rng, likelihood):
    x = rng.uniform(size=(300, 2))
    model = MPSRegressor(likelihood=likelihood).fit(x, rng.poisson(np.exp(wave(x))))
    prediction, counts = model.posterior_.predict(np.tile(x[0], (200, 1))), np.arange(200)
    lower, upper = model.posterior_.predict(x).interval()
    assert lower.min() == 0
    assert (upper == upper.round()).all()
    chances = np.exp(prediction.log_density(counts))
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    assert chances @ counts == pytest.approx(prediction.mean[0], rel=0.03)
    assert rmse(model, x, np.exp(wave(x))) < 0.5


@pytest.mark.parametrize("options", [{}, {"bond_dim": 3, **SHORT}])
def test_unknown_values_are_fitted_and_get_a_wider_band(rng, options):
    x = pd.DataFrame({"a": rng.uniform(size=200), "g": rng.choice(list("pqr"), 200), "same": 20})
    y = np.sin(5 * x["a"]) + x["g"].map({"p": 0, "q": 1, "r": -1}) + rng.normal(0, 0.1, 200)
    x.loc[:9, "a"], x.loc[10:19, "g"], y[20] = np.nan, None, np.nan
    model, fresh = MPSRegressor(**options).fit(x, y), x[30:40]
    assert (len(model.posterior_.y), model.notes_[0]) == (
        199,
        "Skipped row 20, whose target is missing.",
    )
    usual = model.predict(fresh, return_std=True)[1].max()
    for change in ({"a": np.nan}, {"g": None}):
        assert model.predict(fresh.assign(**change), return_std=True)[1].min() > 1.5 * usual
    with pytest.warns(UserWarning, match="'g' has a category that the fit did not see: 'new'"):
        assert model.predict(fresh.assign(g="new"), return_std=True)[1].min() > 1.5 * usual
    with pytest.warns(UserWarning, match="'same' differs from 20"):
        model.predict(fresh.assign(same=900))


@slow
@pytest.mark.exhaustive
def test_a_column_takes_thousands_of_categories(rng, tmp_path):
    levels, effects = np.tile(np.arange(2000), 3), rng.normal(size=2000)
    x = pd.DataFrame({"shop": [f"s{level}" for level in levels], "a": rng.uniform(size=6000)})
    y = effects[levels] + x["a"] + rng.normal(0, 0.3, 6000)
    model = MPSRegressor(minutes=0.5).fit(x, y)
    model.save(tmp_path / "m.nc")
    mean = load(tmp_path / "m.nc").predict(x[:2000].assign(a=0.5)).mean
    assert np.std(mean - effects) < 1.2 * 0.3 / np.sqrt(3)


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", None])
def test_a_date_becomes_a_trend_and_its_cycles(rng, form):
    when = pd.Series(
        pd.Timestamp(2021, 1, 1) + pd.to_timedelta(rng.integers(0, 24 * 900, 500), "h")
    )
    f = (
        np.sin(when.dt.hour / 4)
        + (when.dt.day_of_week > 4)
        + np.cos(when.dt.day_of_year / 58)
        + when.dt.year / 2
        - 1011
    )
    x = pd.DataFrame({"when": when.dt.strftime(form) if form else when})
    model = MPSRegressor().fit(x[:300], f[:300] + rng.normal(0, 0.1, 300))
    assert model.columns_[0].sites == ("value", "hour", "weekday", "season")
    assert rmse(model, x[300:], f[300:]) < 0.15


def test_dates_that_nothing_settles_are_refused():
    x = pd.DataFrame({"when": ["03/04/2024", "05/06/2024", "07/08/2024"]})
    with pytest.raises(ValueError, match="'03/04/2024' could have the day or the month first"):
        MPSRegressor().fit(x, [1.0, 2.0, 3.0])


@pytest.mark.parametrize("options", [{}, {"bond_dim": 2, **SHORT}])
@pytest.mark.slow
def test_weights_say_which_rows_to_believe(rng, options):
    x, good = rng.uniform(size=(200, 2)), np.arange(200) % 2 == 0
    y = rng.normal(wave(x), np.where(good, 0.1, 3))
    model = MPSRegressor(**options).fit(x, y, sample_weight=np.where(good, 1, 1e-3))
    assert rmse(model, x, wave(x)) < 0.1


@slow
@pytest.mark.exhaustive
def test_reruns_confirm_the_monte_carlo_error(rng):
    x, fresh = rng.uniform(size=(25, 3)), rng.uniform(size=(200, 3))
    y = wave(x) + rng.normal(0, 0.2, 25)
    fits = [MPSRegressor(num_samples=60, random_state=seed).fit(x, y) for seed in range(5)]
    means, stds = np.swapaxes([fit.predict(fresh, return_std=True) for fit in fits], 0, 1)
    moved = np.sqrt(2 * np.mean(means.var(0, ddof=1) / stds.mean(0) ** 2))
    stated = np.sqrt(np.mean([fit.diagnostics_.monte_carlo_error**2 for fit in fits]))
    assert 1 / 1.5 < moved / stated < 1.5


def test_a_search_that_does_not_settle_says_so(rng, monkeypatch):
    monkeypatch.setattr(search, "TOLERANCE", 0)
    x = rng.uniform(size=(130, 2))
    with pytest.warns(ConvergenceWarning, match="kernel's search .*Raise minutes"):
        assert not MPSRegressor(minutes=1e-3).fit(x, wave(x)).diagnostics_.converged
