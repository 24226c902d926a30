"""Exposure, censoring, zeros, levels and bounds, on simulated tables whose truth is known."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from typer.testing import CliRunner

from tngp.cli import app
from tngp.inference import evaluate, explain, load
from tngp.inference._tables.scores.survival import concordance_terms
from tngp.inference.estimator import MPSClassifier, MPSRegressor
from tngp.models._likelihoods.forms import Rows

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
CHAIN = {"bond_dim": 2, "num_warmup": 12, "num_samples": 16, "num_chains": 2}
WIDTHS = pytest.mark.parametrize(
    "settings",
    [{"bond_dim": math.inf}, pytest.param(CHAIN, marks=pytest.mark.slow)],
    ids=["limit", "chain"],
)


def inputs(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.uniform(size=(count, 3)), columns=["a", "b", "idle"]), rng


def claims(count, seed):
    """The chance of a claim follows one column, and its size another."""
    x, rng = inputs(count, seed)
    chance, size = scipy.special.expit(3 * x.a - 3), 800 * np.exp(1.5 * x.b)
    return x, (rng.random(count) < chance) * rng.gamma(2, size / 2), chance * size, 1 - chance


def survival(count, seed):
    x, rng = inputs(count, seed)
    truth = scipy.stats.weibull_min(1.5, scale=3 * np.exp(1.5 * x.a.to_numpy()))
    times, ends = truth.rvs(random_state=rng), rng.uniform(0, 8, count)
    return x, np.minimum(times, ends), times > ends, truth


def ratings(count, seed):
    x, rng = inputs(count, seed)
    below = scipy.special.expit(np.array([[-1.0], [0.5], [1.5], [3]]) - 5 * x.a.to_numpy())
    chances = np.diff(below, axis=0, prepend=0, append=1).T
    return x, 1 + (rng.random(count) > below).sum(0), chances


def covers(band, truth):
    return np.mean((band[0] <= truth) & (truth <= band[1]))


@WIDTHS
def test_mostly_zero_amounts_get_their_total_their_zeros_and_their_causes(settings):
    """A band's 5% and 95% quantiles need more draws than the other tests' chains keep."""
    settings = settings | ({"num_warmup": 40, "num_samples": 64} if settings is CHAIN else {})
    (x, y, *_), (new, fresh, mean, zero) = claims(600, 0), claims(2000, 1)
    model = MPSRegressor(**settings).fit(x, y)
    prediction, posterior = model.posterior_.predict(new), model.posterior_
    assert "hurdle" in model.likelihood_
    assert prediction.mean.mean() == pytest.approx(mean.mean(), abs=3 * y.std() / len(y) ** 0.5)
    # In logs, since a few large claims in one corner would otherwise decide the figure.
    assert np.var(np.log(prediction.mean / mean)) < np.log(mean).var() / 3
    # A claim's log size has the slope 1.5 in b. The error is that of a gamma regression of shape 2.
    slope = np.polyfit(new.b, np.log(prediction.mean / (1 - prediction.cdf(0))), 1)[0]
    assert slope == pytest.approx(1.5, abs=3 / np.sqrt(2 * (y > 0).sum() * x.b.var()))
    assert prediction.cdf(0).mean() == pytest.approx(np.mean(y == 0), abs=0.4 / len(y) ** 0.5)
    assert np.std(prediction.cdf(0) - zero) < zero.std() / 2
    assert covers(prediction.interval(0.9, noise_free=True), mean) > 0.75
    held, result = evaluate(posterior, new[:500], fresh[:500]), explain(posterior)
    assert held.coverage(0.9) == pytest.approx(0.9, abs=0.05)
    assert held.gains[1].value > 2 * held.gains[1].error
    assert result.importance.index[-1] == "idle"
    # Explanations are of the mean's log, and draws are of the mean.
    logs = np.log(posterior.sample(new[:5])).mean((0, 1))
    np.testing.assert_allclose(result.baseline + result.shapley(new[:5]).sum(1), logs, atol=0.05)


@WIDTHS
def test_a_count_is_proportional_to_its_population(settings):
    (x, rng), new = inputs(300, 0), inputs(300, 1)[0]
    people = rng.lognormal(7, 1, 300)
    y = rng.poisson(people * 0.002 * np.exp(2 * x.a))
    model = MPSRegressor(**settings).fit(x, y, exposure=people)
    once, twice, none = (model.predict(new, exposure=k * people) for k in (1, 2, 0))
    np.testing.assert_allclose(twice, 2 * once)
    np.testing.assert_allclose(once, people * 0.002 * np.exp(2 * new.a), rtol=0.25)
    assert not none.any()
    with pytest.raises(ValueError, match="needs one to predict"):
        model.predict(new)


def test_an_amount_is_proportional_to_its_exposure():
    x, rng = inputs(150, 0)
    area = rng.uniform(1, 50, 150)
    y = area * (2 + x.a + rng.normal(0, 0.1, 150))
    prediction = (
        MPSRegressor(math.inf).fit(x, y, exposure=area).posterior_.predict(x, exposure=area)
    )
    np.testing.assert_allclose(prediction.mean, area * (2 + x.a), rtol=0.05)
    assert 0.83 < covers(prediction.interval(0.9), y) < 0.98


@WIDTHS
def test_survival_agrees_with_the_truth_where_half_the_rows_are_censored(settings):
    (x, y, censored, _), (new, times, cut, truth) = survival(500, 0), survival(1000, 1)
    model = MPSRegressor(**settings).fit(x, y, censored=censored)
    above = 1 - model.posterior_.predict(new).cdf(5.0)
    assert 0.5 < censored.mean() < 0.6
    observed = scipy.stats.ecdf(scipy.stats.CensoredData.right_censored(y, censored)).sf
    lower, upper = (end.evaluate(5.0) for end in observed.confidence_interval(0.95))
    assert lower < above.mean() < upper  # Kaplan and Meier's estimate.
    assert np.std(above - truth.sf(5)) < truth.sf(5).std() / 3
    held = evaluate(model.posterior_, new, times, censored=cut)
    assert held.coverage(0.9) == pytest.approx(0.9, abs=0.04)
    best = -np.where(cut, truth.logsf(times), truth.logpdf(times)).mean()
    assert best < held.score("NLL")[0].value + 0.02 < best + 0.07
    grid = np.linspace(0, model.posterior_.mean_end, 200)
    restricted = np.trapezoid(truth.sf(grid[:, None]), grid, axis=0)
    assert model.predict(new).mean() == pytest.approx(restricted.mean(), rel=0.1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_times_that_are_mostly_censored_keep_their_spread_as_noise():
    def error(seed):
        x, rng = inputs(800, seed)
        truth = scipy.stats.expon(scale=np.exp(5.5 - 5 * x.a.to_numpy()))
        times, ends = truth.rvs(random_state=rng), rng.uniform(6, 10, 800)
        model = MPSRegressor(math.inf).fit(x, np.minimum(times, ends), censored=times > ends)
        return np.sqrt(np.mean((model.posterior_.predict(x).cdf(5.0) - truth.cdf(5)) ** 2))

    # A curve of ten effective numbers through so many yes-or-no answers errs by at most this.
    assert np.mean([error(seed) for seed in range(3)]) < np.sqrt(10 / 4 / 800)


def test_values_under_a_detection_limit_do_not_lift_the_mean():
    x, rng = inputs(300, 0)
    y = 4 * x.a - 2 + rng.normal(0, 0.5, 300)
    model = MPSRegressor(math.inf).fit(x, y.clip(-0.5), censored=-1 * (y < -0.5))
    assert (model.predict(x) - (4 * x.a - 2))[x.a < 0.3].mean() == pytest.approx(0, abs=0.35)


@WIDTHS
def test_a_rating_is_ordered_classes_with_bounds_that_can_occur(settings):
    (x, y, _), (new, _, chances) = ratings(400, 0), ratings(500, 1)
    model = MPSRegressor(**settings).fit(x, y)
    prediction = model.posterior_.predict(new)
    assert {*np.ravel(prediction.interval(0.99))} <= {1, 2, 3, 4, 5}
    assert abs(prediction.probabilities - chances).mean() < 0.04
    np.testing.assert_allclose(
        model.posterior_.sample(new[:5]).mean((0, 1)), prediction.mean[:5], atol=0.05
    )
    assert covers(prediction.interval(0.9, noise_free=True), chances @ np.arange(1, 6)) > 0.75


@pytest.mark.arviz
def test_a_classifier_takes_the_order_of_its_labels(tmp_path):
    (x, y, chances), names = ratings(300, 0), np.array(["bad", "poor", "fair", "good", "best"])
    MPSClassifier(math.inf, ordered=[*names, "divine"]).fit(x, names[y - 1]).save(tmp_path / "m.nc")
    model = MPSClassifier.load(tmp_path / "m.nc")
    found = pd.DataFrame(model.predict_proba(x), columns=model.classes_)
    assert abs(found[names] - chances).to_numpy().mean() < 0.04
    assert found["divine"].mean() < 0.02
    with pytest.raises(ValueError, match="'best', but ordered lists only"):
        MPSClassifier(ordered=names[:4]).fit(x, names[y - 1])


@pytest.mark.parametrize("top", [100, 7.5])
def test_intervals_stay_inside_a_bound_that_rows_lie_on(top):
    x, rng = inputs(200, 0)
    latent = 1.6 * x.a - 0.3 + rng.normal(0, 0.15, 200)
    y = top * latent.clip(0, 1)
    lower, upper = MPSRegressor(math.inf).fit(x, y).posterior_.predict(x).interval(0.95)
    assert lower.min() >= 0
    assert upper.max() == top


def test_counts_near_a_million_have_a_poissons_spread():
    x, rng = inputs(200, 0)
    mean = 1e6 * np.exp(0.2 * x.a)
    model = MPSRegressor(math.inf, likelihood="counts").fit(x, rng.poisson(mean))
    np.testing.assert_allclose(model.predict(x, return_std=True)[1], np.sqrt(mean), rtol=0.2)


def test_concordance_counts_the_pairs_whose_order_is_known():
    rng = np.random.default_rng(0)
    y, guess, sides = rng.integers(0, 8, 40), rng.integers(0, 9, 40), rng.integers(-1, 2, 40)
    pairs = [
        np.sign(guess[j] - guess[i]) / 2 + 0.5
        for i in np.flatnonzero(sides <= 0)
        for j in np.flatnonzero(sides >= 0)
        if y[i] < y[j] or (y[i] == y[j] and sides[i] < sides[j])
    ]
    rows = Rows(y[:, None], y, np.ones(40), censored=sides)
    assert concordance_terms(guess, rows).mean() == pytest.approx(np.mean(pairs))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def fitted(table, folder, *options):
    table.to_csv(folder / "rows.csv", index=False)
    files = ("--out", folder / "m.nc", "--report", folder / "m.html")
    result = run("fit", folder / "rows.csv", "--target", "y", "--bond-dim", "inf", *files, *options)
    return result, " ".join(result.stdout.split())


def predicted(folder, *options):
    result = run("predict", folder / "m.nc", folder / "rows.csv", *options)
    (folder / "out.csv").write_text(result.stdout)
    return pd.read_csv(folder / "out.csv"), result.stderr


def test_the_commands_fit_and_predict_survival(tmp_path):
    x, y, censored, _ = survival(200, 0)
    text = fitted(x.assign(y=y, died=~censored), tmp_path, "--event", "Died")[1]
    assert "a log-normal survival model" in text
    assert "concordance" in text
    assert "<h2>Survival</h2>" in (tmp_path / "m.html").read_text()
    (rows, notes), prediction = (
        predicted(tmp_path, "--above", 5),
        load(tmp_path / "m.nc").predict(x),
    )
    np.testing.assert_allclose(rows["p_above_5"], 1 - prediction.cdf(5))
    is_reached = np.isfinite(rows["median"])
    chances = prediction.cdf(rows["median"].where(is_reached, y.max()))
    np.testing.assert_allclose(chances[is_reached], 0.5, atol=1e-4)
    assert chances[~is_reached].max() < 0.5
    assert "Follow-up ends at" in notes


def test_the_commands_read_an_exposure_and_refuse_it_by_its_row(tmp_path):
    x, rng = inputs(170, 0)
    table = x.assign(years=rng.uniform(0.1, 2, 170))
    table["y"] = rng.poisson(table.years * np.exp(2 * x.a))
    assert "a Poisson regression" in fitted(table, tmp_path, "--exposure", "years")[1]
    rates = load(tmp_path / "m.nc").predict(x, exposure=1).mean
    np.testing.assert_allclose(predicted(tmp_path)[0]["mean"], rates * table.years)
    table.loc[3, ["years", "y"]] = 0, 2
    result = fitted(table, tmp_path, "--exposure", "years")[0]
    assert result.exit_code == 2
    assert "Row 5, column 'years': a target above 0 needs some exposure" in result.stderr


def test_the_command_takes_ordered_labels(tmp_path):
    x, y, _ = ratings(170, 0)
    labels = np.array(["low", "mid", "high"])[y // 2]
    text = fitted(x.assign(y=labels), tmp_path, "--ordered", "low, mid,high")[1]
    assert "a proportional-odds model" in text
    assert list(predicted(tmp_path)[0])[-3:] == ["p_low", "p_mid", "p_high"]
