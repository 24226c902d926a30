"""Each likelihood against SciPy's distributions, NumPyro's, and its own simulations."""

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tngp import models
from tngp.inference import compare, fit
from tngp.models._likelihoods.forms import Latent

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
X = np.array([[0.1], [0.5], [0.9]])
OWN = np.linspace(-1, 1, 6)


def varying_noise():
    angle, orders = np.pi / 2 + np.arctan(4 * X - 2), np.arange(1, 7)
    return 0.4 * np.exp(
        0.7 * np.cos(orders * angle) / orders @ OWN * (2 / sum(orders**-2.0)) ** 0.5
    )


ORACLES = {
    "bernoulli": (models.Bernoulli(), lambda f: scipy.stats.bernoulli(scipy.special.expit(f))),
    "poisson": (models.Poisson(3.0), lambda f: scipy.stats.poisson(3 * np.exp(f))),
    "binomial": (
        models.NegativeBinomial(2.5, 30.0),
        lambda f: scipy.stats.nbinom(2.5, 2.5 / (2.5 + 30 * np.exp(f))),
    ),
    "student": (models.StudentT(3.0, 0.4), lambda f: scipy.stats.t(3, f, 0.4)),
    "varying": (models.Heteroscedastic(0.4, 0.7), lambda f: scipy.stats.norm(f, varying_noise())),
}
values = st.lists(st.floats(-4, 4), min_size=3, max_size=3).map(np.array)


def parameters(likelihood, *batch):
    fixed = likelihood.fixed_parameters
    if likelihood.num_own_weights:
        fixed["noise_weights"] = OWN
    return {name: np.broadcast_to(value, batch + np.shape(value)) for name, value in fixed.items()}


def log_density(oracle, y):
    return oracle.logpmf(y) if hasattr(oracle.dist, "pmf") else oracle.logpdf(y)


@pytest.mark.parametrize("name", ORACLES)
@given(f=values, seed=st.integers(0, 99))
def test_densities_and_gradients(name, f, seed):
    likelihood, oracle = ORACLES[name][0].at_rows(X), ORACLES[name][1]
    y, known = oracle(f).rvs(random_state=seed), parameters(likelihood)
    expected = log_density(oracle(f), y)
    np.testing.assert_allclose(likelihood.log_density(y, f, known), expected, atol=1e-9)
    np.testing.assert_allclose(likelihood.distribution(f, **known).log_prob(y), expected, atol=5e-3)
    slope = (log_density(oracle(f + 1e-5), y) - log_density(oracle(f - 1e-5), y)) / 2e-5
    terms, moved = likelihood.terms(y, f, known), likelihood.terms(y, f + 1, known)
    np.testing.assert_allclose(terms.gradient, slope, atol=1e-5)
    change = log_density(oracle(f + 1), y) - expected
    np.testing.assert_allclose(moved.value - terms.value, change, atol=1e-8)


@given(f=st.lists(values, min_size=4, max_size=4).map(np.array), index=st.integers(0, 3))
def test_a_class_against_the_rest_has_the_softmaxs_terms(f, index):
    likelihood, y = models.Categorical(4), np.array([0, 3, 1])
    moved = f + np.eye(4)[index, :, None]
    before, after = (scipy.special.log_softmax(g, 0)[y, range(3)] for g in (f, moved))
    np.testing.assert_allclose(likelihood.log_density(y, f, {}), before)
    terms = likelihood.terms_along(y, f, {}, index)
    change = terms(moved[index]).value - terms(f[index]).value
    np.testing.assert_allclose(change, after - before, atol=1e-12)


@pytest.mark.parametrize("name", ORACLES)
def test_simulations_follow_the_distribution(name):
    likelihood, oracle = ORACLES[name][0].at_rows(X), ORACLES[name][1]
    f, count = np.array([-1.0, 0.2, 1.0]), 20_000
    rng = np.random.default_rng(0)
    draws = likelihood.simulate(np.tile(f, (count, 1)), parameters(likelihood, count), rng)
    for point in oracle(f).ppf([[0.1], [0.5], [0.9]]):
        share = oracle(f).cdf(point)
        assert (
            abs((draws <= point).mean(0) - share) <= 4 * np.sqrt(share * (1 - share) / count)
        ).all()


@pytest.mark.parametrize("name", ORACLES)
def test_predictions_match_quadrature_over_the_function(name):
    likelihood, oracle = ORACLES[name][0].at_rows(X), ORACLES[name][1]
    mean, std = np.array([-1.0, 0.2, 2.0]), np.array([0.1, 0.5, 0.7])
    latent = Latent(mean[None], std[None] ** 2, np.ones((1, 1)), parameters(likelihood, 1))
    predictive, (nodes, weights) = (
        likelihood.predictive(latent),
        np.polynomial.hermite_e.hermegauss(80),
    )
    given_f, weights = oracle(mean + std * nodes[:, None]), weights / weights.sum()
    expected = weights @ given_f.mean()
    variance = weights @ (given_f.mean() - expected) ** 2
    moments = [expected, variance, variance + weights @ given_f.var()]
    np.testing.assert_allclose(predictive.moments(), moments, rtol=0.03)
    y = oracle(mean).ppf(0.7)
    density = weights @ np.exp(log_density(given_f, y))
    np.testing.assert_allclose(predictive.log_density(y), np.log(density), atol=2e-3)
    for level in (0.05, 0.5, 0.95):
        end = predictive.quantile(level)
        step = 1 if likelihood.is_discrete else 0
        assert (weights @ given_f.cdf(end) > level - 1e-3).all()
        assert (weights @ given_f.cdf(end - step) < level + 1e-3).all()
        assert not step or (end == end.round()).all()


def test_a_cauchy_has_intervals_and_no_variance():
    likelihood = models.StudentT(1.0, 2.0)
    latent = Latent(np.ones((1, 2)), np.zeros((1, 1)), np.ones((1, 1)), parameters(likelihood, 1))
    predictive = likelihood.predictive(latent)
    np.testing.assert_allclose(predictive.quantile(0.99), scipy.stats.cauchy(1, 2).ppf(0.99))
    assert np.isposinf(predictive.moments()[2]).all()


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (models.Bernoulli(), [0, 1, -1], "holds -1 at row 2.*only 0 and 1"),
        (models.Categorical(3), [0, 3, 1], "holds 3 at row 1.*from 0 to 2"),
        (models.Poisson(), [2.5, 1, 0], "holds 2.5 at row 0.*whole numbers"),
        (models.NegativeBinomial(), [2, -1, 0], "holds -1 at row 1.*whole numbers"),
    ],
)
def test_an_impossible_target_is_refused_by_row(likelihood, y, message):
    model, good = models.PureMPS(2, 2, likelihood=likelihood), [0, 1, 1]
    for call in (model, lambda *data: fit(model, *data)):
        with pytest.raises(ValueError, match=message):
            call(X, y)
    with pytest.raises(ValueError, match=f"y_test {message}"):
        compare(model, X, good, x_test=X, y_test=y)
    with pytest.raises(ValueError, match=message):
        fit(model, X, good, "gp", progress=False).predict(X).log_density(y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.Categorical(1), "at least 2"),
        (lambda: models.Categorical(101), "limit is 100 classes"),
        (lambda: models.StudentT(df=0), "df must be a finite, positive"),
        (lambda: models.Poisson(dist.Normal()), "must be on positive numbers"),
        (lambda: models.Heteroscedastic(bounds=(1, 0)), "bounds must be"),
        (lambda: models.Heteroscedastic(bounds=([0, 0], 1)).at_rows(X), "2 entries, but x has 1"),
    ],
)
def test_a_bad_parameter_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_inputs_far_from_the_noises_bounds_get_a_warning():
    with pytest.warns(UserWarning, match="Column 0 lies far outside"):
        fit(models.PureMPS(1, 1, likelihood=models.Heteroscedastic()), X + 9, [0, 1, 0], "gp")
