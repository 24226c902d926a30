"""What `tngp fit` scores and says, on tables with groups, dates, weights or few rows."""

import io
import json
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from typer.testing import CliRunner

from tngp import plots
from tngp.cli import app
from tngp.inference import evaluate, explain, load
from tngp.inference._tables.preparation.groups import describe_with_groups
from tngp.inference._tables.scores.splits import plan_trials
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
BRIEF = ["--bond-dim", "inf", "--chains", "2", "--samples", "16", "--warmup", "8"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(*words, status=0):
    result = CliRunner().invoke(app, list(words))
    assert result.exit_code == status, result.output
    return result


def fit(rows, *words, status=0):
    rows.to_csv("t.csv", index=False)
    result = run("fit", "t.csv", "--target", "y", "--out", "m.nc", *BRIEF, *words, status=status)
    return " ".join((result.stderr if status else result.stdout).split())


def test_visits_are_scored_on_unseen_patients(rng):
    subject = np.arange(240) // 6
    rows = pd.DataFrame(rng.normal(size=(40, 3))[subject] + rng.normal(0, 0.3, (240, 3)))
    rows = rows.assign(subject=subject, y=rng.choice(["good", "poor"], 40)[subject])
    text = fit(rows)
    new, known = map(float, re.findall(r"is wrong ([\d.]+)%", text))
    assert known < 10 < new
    assert "8 whole groups of 'subject'" in text
    assert text.index("for a new 'subject'") < text.index("for a known 'subject'")
    assert "no better than" in text

    rows[:2].drop(columns="subject").to_csv("new.csv", index=False)
    result = run("predict", "m.nc", "new.csv")
    assert "for a new group of 'subject'" in result.stderr
    assert pd.read_csv(io.StringIO(result.stdout)).p_good.between(0.1, 0.9).all()
    assert "shapley_subject" in run("explain", "m.nc", "new.csv").stdout


def test_a_dated_table_is_scored_on_its_latest_rows(rng):
    rows = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200)})
    text = fit(rows.assign(y=rng.normal(size=200).cumsum()))
    assert re.findall(r"On (\d+) held-out rows with the latest 'day'", text) == ["40"]
    latest, among = map(float, re.findall(r"off by ([\d.]+)", text))
    assert "random rows among the fitted dates" in text
    assert latest > 1.5 * among


@pytest.mark.parametrize(("count", "num_fits"), [(16, 16), (24, 24), (100, 5)])
@pytest.mark.parametrize("has_groups", [False, True])
def test_a_small_table_has_every_row_scored_by_a_fit_without_it(rng, count, num_fits, has_groups):
    x = pd.DataFrame({"block": np.arange(count) // 4, "z": rng.normal(size=count)})
    columns = describe_with_groups(x, None if has_groups else [])[0]
    (trial,) = plan_trials(x, rng.normal(size=count), columns, None, 0, "auto")
    fitted = np.array(trial.fitted())
    assert len(fitted) == (num_fits // 4 if has_groups and count < 30 else num_fits)
    assert list((~fitted).sum(0)) == [1] * count
    assert not fitted[trial.splits[0].folds, range(count)].any()
    assert (np.ptp(trial.splits[0].folds.reshape(-1, 4), axis=1) == 0).all() == has_groups


def test_the_summary_of_a_few_blocks_has_all_rows_and_the_contrasts(rng):
    batch, place = np.divmod(np.arange(16), 4)
    rows = pd.DataFrame({"lot": batch, "dose": np.array(["none", "high"])[place % 2]})
    rows["y"] = rng.normal(batch - 5 * (place % 2), 0.5)
    text = fit(rows, "--group", "LOT", "--contrast", "dose=high,none", "--report", "r.html")
    assert "On 16 rows, each group of 'lot' left out in turn" in text
    assert float(re.search(r"dose high less none (\S+)", text)[1]) == pytest.approx(-5, abs=0.75)
    for page in (text, Path("r.html").read_text("utf-8")):
        assert "unless its column was assigned at random" in page
    (usual,) = json.loads(run("explain", "m.nc", "--json").stdout)["contrasts"]
    assert (usual["first"], usual["second"], usual["chance_positive"]) == ("none", "high", 1)
    assert "two of its values" in fit(rows, "--contrast", "dose=low,none", status=2)


def test_the_commands_take_an_entry_and_give_no_figure_beyond_follow_up(rng):
    arm = np.arange(160) % 2
    start = rng.uniform(0, 1, 160)
    times = start + rng.exponential(np.where(arm, 60, 1))
    rows = pd.DataFrame({"arm": arm, "y": times.clip(0, 5), "died": 1 * (times < 5), "from": start})
    flags = ["--event", "died", "--entry", "from"]
    assert "orders" in fit(rows, *flags, "--report", "r.html")
    found = pd.read_csv(io.StringIO(run("predict", "m.nc", "t.csv").stdout))[:2]
    assert found["mean"].tolist() == pytest.approx([1, 4.8], abs=0.4)
    assert found["median"].tolist() == pytest.approx([math.log(2), math.inf], abs=0.3)
    rows.loc[3, "y"] = -2
    assert "Row 5: a survival time cannot be negative" in fit(rows, *flags, status=2)


def test_scores_are_weighted(rng):
    x, weights = rng.normal(size=(300, 1)), rng.exponential(size=300)
    y = rng.normal(x[:, 0], 1 / (0.5 + weights))
    model = MPSRegressor(math.inf).fit(x[:150], y[:150])
    held = evaluate(model.posterior_, x, y, sample_weight=weights)
    expected = metrics.root_mean_squared_error(y, model.predict(x), sample_weight=weights)
    assert held.score("RMSE")[0].value == pytest.approx(expected)

    weights *= np.where(y > 0, 5, 1)
    model = MPSClassifier(math.inf).fit(x[:150], y[:150] > 0, weights[:150])
    held = evaluate(model.posterior_, x, y > 0, sample_weight=weights)
    chances = model.predict_proba(x)[:, 1]
    for name, metric in (("log loss", metrics.log_loss), ("AUC", metrics.roc_auc_score)):
        expected = metric(y > 0, chances, sample_weight=weights)
        assert held.score(name)[0].value == pytest.approx(expected)
    rate = np.full(300, np.average(y[:150] > 0, weights=weights[:150]))
    expected = metrics.log_loss(y > 0, rate, sample_weight=weights)
    assert held.score("log loss")[2].value == pytest.approx(expected, abs=0.005)


def test_the_commands_scores_are_weighted(rng):
    z, is_light = rng.normal(size=200), np.arange(200) % 2
    rows = pd.DataFrame(
        {"z": z, "y": rng.normal(z, 0.1 + 10 * is_light), "w": 1 - 0.9999 * is_light}
    )
    assert float(re.search(r"off by ([\d.]+)", fit(rows, "--weight", "w"))[1]) < 0.2


def test_shares_and_plots_name_their_scale(rng):
    rows = pd.DataFrame(rng.normal(size=(150, 3)), columns=list("abc"))
    y = np.exp(rng.normal(rows.sum(axis=1), 0.2))
    text = fit(rows.assign(y=y), "--holdout", "0")
    posterior = load("m.nc")
    scale = re.search("on the target's (log|square root)", posterior.likelihood)[1]
    assert f"variation in {scale} of y, what matters most" in text
    explanation = explain(posterior)
    for plot in (plots.plot_importance, plots.plot_interactions):
        assert f"{scale} of y" in plot(explanation).axes[0].get_xlabel()
    assert f"on its {scale}" in plots.plot_effects(explanation).axes[0].get_ylabel()


def test_an_effects_plot_shows_the_rows_less_the_other_columns_effects(rng):
    x = rng.normal(size=(150, 2))
    own = rng.normal(np.sin(2 * x[:, 0]), 0.3)
    posterior = MPSRegressor(math.inf).fit(x, own + 3 * (x[:, 1] - x[:, 1].mean())).posterior_
    (panel,) = plots.plot_effects(explain(posterior), ["x0"]).axes
    (points,) = (line.get_xydata() for line in panel.lines if line.get_marker() == ".")
    expected = np.c_[x[:, 0], own][x[:, 0].argsort()]
    errors = points[points[:, 0].argsort()] - expected
    assert np.sqrt(np.mean(errors**2, 0)) == pytest.approx([0, 0], abs=0.15)  # Half of the noise.


def test_a_dose_of_0_is_far_from_doses_that_are_read_on_their_log(rng):
    dose = np.geomspace(0.02, 20, 10).repeat(4)
    model = MPSRegressor(num_chains=2).fit(dose[:, None], rng.normal(100 * dose / (dose + 0.01), 2))
    with pytest.warns(UserWarning, match="far outside the training range"):
        model.predict([[0.0]])
    assert not model.posterior_.find_unusual(pd.DataFrame({"x0": [0.015]}))


@pytest.mark.parametrize("num_censored", [1, 7])
def test_the_one_row_of_its_kind_stays_in_every_trial(rng, num_censored):
    rows = pd.DataFrame({"z": rng.normal(size=8), "y": rng.exponential(size=8)})
    text = fit(rows.assign(died=1 * (np.arange(8) >= num_censored)), "--event", "died")
    assert "On 7 rows, each left out in turn" in text
