"""Delayed entry, weights that count cases, and what lies beyond follow-up."""

import math

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.stats
import sklearn
from numpyro.infer.util import log_density
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tngp.inference import evaluate
from tngp.inference._tables.scores.survival import concordance_terms, kaplan_meier
from tngp.inference.estimator import MPSRegressor
from tngp.models import Gaussian
from tngp.models._likelihoods.forms import Normals, Rows
from tngp.models._likelihoods.recorded import Record

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
ARMS = pd.DataFrame({"arm": ["a", "b"]})
SCALES = np.array([2.0, 4.0])


def study(count, latest_entry=0.0, end=8.0):
    """Weibull times in two arms. Those who die before their entry are never seen."""
    rng = np.random.default_rng(0)
    arm = rng.integers(0, 2, count)
    times = SCALES[arm] * rng.weibull(1.5, count)
    entry = rng.uniform(0, latest_entry, count)
    seen = times > entry
    x = ARMS.iloc[arm[seen]].reset_index(drop=True)
    return x, np.minimum(times, end)[seen], (times > end)[seen], entry[seen]


@pytest.mark.parametrize("bond", [math.inf, 2])
def test_late_entries_do_not_lengthen_survival(bond):
    x, y, censored, entry = study(1200, latest_entry=4)
    model = MPSRegressor(bond, num_chains=2).fit(x, y, censored=censored, entry=entry)
    prediction = model.posterior_.predict(ARMS)
    rows = Rows(x.to_numpy(), y, np.ones(len(y)), None, 1.0 * censored, entry)
    times = np.array([1.0, 2.0, 4.0])
    found = 1 - np.transpose([prediction.cdf(time) for time in times])
    for arm, own in zip(ARMS.arm, found, strict=True):
        seen = rows.select((x.arm == arm).to_numpy())
        assert own == pytest.approx(kaplan_meier(seen, times), abs=0.05)  # About a standard error.
        assert kaplan_meier(seen._replace(entry=None), times)[1] > own[1] + 0.1

    # Its mean, its quantiles and its density are those of its distribution function.
    times = np.linspace(0, model.posterior_.mean_end, 400)
    below = np.array([prediction.cdf(time) for time in times])
    assert prediction.mean == pytest.approx(np.trapezoid(1 - below, times, axis=0), rel=0.01)
    assert prediction.cdf(prediction.quantile(0.3)) == pytest.approx(0.3, abs=1e-4)
    slopes = (prediction.cdf(2.001) - prediction.cdf(1.999)) / 0.002
    assert np.exp(prediction.log_density([2, 2])) == pytest.approx(slopes, rel=0.02)
    traced = model.posterior_.mean_function()(np.array([[0.0], [1.0]]))
    assert np.asarray(traced) == pytest.approx(prediction.mean, rel=0.01)
    held = evaluate(model.posterior_, x, y, censored=censored, entry=entry)
    assert held.coverage(0.5) == pytest.approx(0.5, abs=3 * 0.5 / len(y) ** 0.5)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("censored", [0.0, 1.0])
def test_a_row_with_an_entry_has_the_truncated_likelihood(censored):
    def likelihood(f):
        own = scipy.stats.truncnorm((0.4 - f) / 0.8, np.inf, f, 0.8)
        return own.sf(1.1) if censored else own.pdf(1.1)

    def average(mean):
        found = scipy.integrate.quad(
            lambda f: likelihood(f) * scipy.stats.norm.pdf(f, mean, 0.05), mean - 1, mean + 1
        )
        return np.log(found[0])

    record = Record(None, np.array([censored]), np.array([0.4]))
    rows = Rows(np.zeros((1, 1)), np.array([1.1]), np.ones(1), *record)
    parameters = {"noise_std": np.array(0.8)}
    terms = Gaussian(0.8).tilted_terms(
        rows, Normals(np.full((1, 1), 0.3), np.full((1, 1), 0.05**2)), parameters
    )
    below, at, above = map(average, (0.29, 0.3, 0.31))
    expected = [at, (above - below) / 0.02, (2 * at - above - below) / 1e-4]
    assert [own.item() for own in terms] == pytest.approx(expected, abs=0.01)
    own = record.on(Gaussian(0.8), cases=np.array([3.0]))
    f = np.array([0.3])
    assert own.log_density(rows.y, f, parameters).item() == pytest.approx(
        3 * np.log(likelihood(0.3))
    )
    in_numpyro = log_density(lambda: own.observe(jax.numpy.array(f), rows.y), (), {}, {})[0]
    assert float(in_numpyro) == pytest.approx(3 * np.log(likelihood(0.3)))


def test_kaplan_meier_and_concordance_count_who_is_at_risk():
    rng = np.random.default_rng(0)
    entry = rng.integers(0, 4, 40) * 1.0
    y, weights = entry + rng.integers(1, 6, 40), rng.uniform(0.5, 2, 40)
    censored, predicted = 1.0 * (rng.random(40) < 0.3), rng.normal(y)
    rows = Rows(y[:, None], y, weights, None, censored, entry)
    times = np.arange(1.0, 8)
    hazards = [
        weights[(y == t) & (censored == 0)].sum() / weights[(entry < t) & (t <= y)].sum()
        for t in times
    ]
    assert kaplan_meier(rows, times) == pytest.approx(np.cumprod(1 - np.array(hazards)))
    pairs = [
        (weights[i] * weights[j], predicted[i] < predicted[j])
        for i in np.flatnonzero(censored == 0)
        for j in np.flatnonzero((entry < y[i]) & (y + censored / 2 > y[i]))
    ]
    counts, are_right = np.transpose(pairs)
    found = np.average(concordance_terms(predicted, rows), weights=weights)
    assert found == pytest.approx(np.average(are_right, weights=counts))


@pytest.mark.parametrize("bond", [math.inf, 2])
def test_whole_weights_on_times_count_repeats(bond):
    x, y, censored, _ = study(500, end=4.0)
    rows = x.assign(y=np.ceil(2 * y) / 2 - 0.25 * ~censored, censored=censored)
    counted = rows.value_counts().reset_index()
    whole, short = (
        MPSRegressor(bond, num_chains=2).fit(
            own[["arm"]], own.y, own.get("count"), censored=own.censored
        )
        for own in (rows, counted)
    )
    assert "count repeats: 500 rows" in short.notes_[0]
    first, second = (model.posterior_.predict(ARMS) for model in (whole, short))
    assert second.cdf(2.0) == pytest.approx(first.cdf(2.0), abs=0.5 / 250**0.5)
    assert second.std == pytest.approx(first.std, rel=0.4)


def test_an_arm_without_events_gets_a_bound_and_leaves_the_other_alone():
    x, y, censored, _ = study(300, end=4.0)
    is_b = (x.arm == "b").to_numpy()
    model = MPSRegressor().fit(x, np.where(is_b, 4.0, y), censored=censored | is_b)
    prediction = model.posterior_.predict(ARMS)
    for time in (0.5, 1.0, 2.0, 3.0):
        seen = np.mean(y[~is_b] <= time)
        error = np.sqrt(seen * (1 - seen) / 150)
        assert prediction.cdf(time)[0] == pytest.approx(seen, abs=2 * error)
    assert prediction.cdf(4.0)[1] < 0.05
    assert model.predict(ARMS) == pytest.approx([y[~is_b].mean(), 4], abs=0.15)
    assert "restricted mean" in model.notes_[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": -1.0}, "holds -1 at row 3 .* cannot be negative"),
        ({"entry": 99.0}, "at row 3 .* before its entry"),
        ({"entry": np.nan}, "entry"),
    ],
)
def test_an_impossible_time_is_refused_by_its_row(change, message):
    x, y, _, entry = study(30)
    columns = {"y": y, "entry": entry}
    for name, value in change.items():
        columns[name][3] = value
    with pytest.raises(ValueError, match=message):
        MPSRegressor().fit(
            x, y, censored=np.arange(30) % 3 == 1, entry=entry if "entry" in change else None
        )


@pytest.mark.parametrize("kind", ["exposure", "survival"])
def test_a_record_passes_through_pipelines_and_cross_validation(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(260, 1))
    years = rng.uniform(0.2, 5, 260)
    if kind == "exposure":
        y, record = rng.poisson(years * np.exp(x[:, 0])), {"exposure": years}
    else:
        times = years / 10 + rng.exponential(np.exp(x[:, 0]))
        y, record = np.minimum(times, years), {"censored": times > years, "entry": years / 10}
    model = MPSRegressor(math.inf)
    pipeline = make_pipeline(StandardScaler(), model)
    train, test = next(KFold(2).split(x))
    with sklearn.config_context(enable_metadata_routing=True):
        (score,) = cross_val_score(pipeline, x, y, cv=[(train, test)], params=record)
    model.fit(x[train], y[train], **{name: own[train] for name, own in record.items()})
    if kind == "exposure":
        expected = r2_score(y[test], model.predict(x[test], exposure=years[test]))
    else:
        held = evaluate(
            model.posterior_, x[test], y[test], **{n: own[test] for n, own in record.items()}
        )
        expected = held.score("concordance")[0].value
    assert score == pytest.approx(expected, abs=0.01)
    assert score > 0.6
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.score(x[test], y[test])
