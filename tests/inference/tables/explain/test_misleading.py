"""Tables whose explanations or verdicts could mislead."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tngp import plots
from tngp.cli import app
from tngp.inference import evaluate, explain
from tngp.inference.estimator import MPSRegressor
from tngp.plots._table.findings import _comparison

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


def fitted(x, y):
    return MPSRegressor(math.inf).fit(x, y).posterior_


@pytest.mark.parametrize("follower", ["a", "lab"])
def test_being_missing_can_matter_most(follower):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(size=(200, 2)), columns=["a", "lab"])
    x["other"] = x[follower] + rng.normal(0, 0.1, 200)
    x.loc[rng.random(200) < 0.3, "lab"] = np.nan
    result = explain(fitted(x, 5 * x.lab.isna() + x.a / 2 + rng.normal(0, 0.1, 200)))
    assert "lab" in result.ranking()["columns"][0]
    assert result.ranking()["share"][0] > 0.9
    effect = result.effects["lab"]
    assert (np.isnan(effect.values[-1]), effect.num_apart) == (True, 1)
    assert effect.mean[-1] - effect.mean[:-1].mean() == pytest.approx(5, abs=0.3)
    assert effect.shares[-1] == pytest.approx(x.lab.isna().mean())
    assert (
        json.loads(json.dumps(result.summary(), allow_nan=False))["effects"]["lab"]["values"][-1]
        is None
    )
    assert "missing" in plots.plot_effects(result, ["lab"]).axes[0].texts[0].get_text()


@pytest.mark.parametrize("code", [999, -999])
def test_a_common_code_stands_apart_from_the_curve(code):
    rng = np.random.default_rng(0)
    days = np.where(rng.random(500) < 0.88, code, rng.integers(0, 28, 500))
    y = np.where(days == code, -1, days / 10) + rng.normal(0, 0.1, 500)
    effect = explain(fitted(pd.DataFrame({"days": days, "b": rng.random(500)}), y)).effects["days"]
    assert (effect.values[-1], effect.num_apart) == (code, 1)
    assert len(effect.values) > 15
    np.testing.assert_allclose(effect.mean, np.r_[effect.values[:-1] / 10, -1], atol=0.2)


def sales(count=72):
    months, rng = pd.date_range("2018-01-01", periods=count, freq="MS"), np.random.default_rng(0)
    y = 100 + 2 * np.arange(count) + 60 * (months.month == 12) + rng.normal(0, 2, count)
    return pd.DataFrame({"month": months}), y


def test_a_dates_trend_and_season_are_shown_apart():
    model = MPSRegressor(math.inf, likelihood="normal", num_chains=1, num_warmup=10, num_samples=8)
    result = explain(model.fit(*sales()).posterior_)
    trend, season = result.effects["month"], result.effects["month"].cycles["season"]
    months = (trend.values - np.datetime64("2018-01-01")) / np.timedelta64(1, "D") / 30.44
    np.testing.assert_allclose(trend.mean, 105 + 2 * months, atol=5)
    assert 330 < season.values[season.mean.argmax()] < 340
    assert np.ptp(season.mean) == pytest.approx(60, abs=8)


def test_a_forecast_is_compared_with_the_last_value_and_season(tmp_path):
    x, y = sales(180)
    x.assign(y=y).to_csv(tmp_path / "sales.csv", index=False)
    arguments = ["fit", tmp_path / "sales.csv", "--target", "y", "--out", tmp_path / "m.nc"]
    options = ["--holdout-by", "month", "--bond-dim", "inf"]
    text = CliRunner().invoke(app, [*map(str, arguments), *options]).stdout
    assert "the last value  the last season" in text
    (row,) = [
        line.split() for line in text.splitlines() if line.startswith("RMSE ") and "±" in line
    ]
    expected = [np.sqrt(np.mean((y[144:] - own) ** 2)) for own in (y[143], np.tile(y[132:144], 3))]
    np.testing.assert_allclose([float(row[-6]), float(row[-3])], expected, rtol=1e-3)
    assert "lower than from repeating the last" in " ".join(text.split())


def test_an_effect_on_counts_is_never_negative():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(200, 2))
    y = np.round((10 * x[:, 0] - 5 + rng.normal(0, 0.3, 200)).clip(0) ** 2)
    posterior = fitted(x, y)
    effect = explain(posterior).effects["x0"]
    assert effect.typical.min() >= 0
    assert "mean of" in explain(posterior).scale or effect.lower.min() >= 0


def test_a_humped_column_is_not_taken_for_uniform():
    rng = np.random.default_rng(0)
    x = np.c_[rng.beta(2, 2, 200), rng.normal(0, 0.05**0.5, 200)]
    shares = explain(fitted(x, x.sum(1) - 1 + rng.normal(0, 0.02, 200))).importance.loc["x0"]
    assert shares["total"] == pytest.approx(x[:, 0].var() / x.var(0).sum(), abs=0.02)
    assert shares["total_lower"] < 0.5 < shares["total_upper"]


def test_one_long_tail_does_not_blind_the_verdict():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(260, 1))
    z[-1] = z.max()
    y = np.exp(1.5 * z[:, 0]) * (1 + rng.normal(0, 0.05, 260))
    held = evaluate(fitted(z[:200], y[:200]), z[200:], y[200:])
    ours, _, average = (estimate.value for estimate in held.score("RMSE"))
    assert _comparison(held)[0].startswith(f"Its RMSE is {1 - ours / average:.0%} lower")
    assert not _comparison(held)[1]


def test_python_warns_of_a_far_row_as_the_command_does():
    x = np.linspace(0, 1, 130)[:, None]
    with pytest.warns(UserWarning, match="In 1 of 2 rows, 'x0' is far outside the training range"):
        fitted(x, np.sin(3 * x[:, 0]) - 2).predict([[0.5], [9]])
