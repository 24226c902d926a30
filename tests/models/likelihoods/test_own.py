"""Likelihoods that state only their parameters and their distribution."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
from numpyro.infer import MCMC, NUTS

from tngp import models
from tngp.inference import fit, fit_hyperparameters
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.models import Likelihood, PureMPS
from tngp.models._likelihoods.forms import Latent, Normals, Rows

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


class Gamma(Likelihood):
    shape: Any = dist.LogNormal(2.0, 1.0)

    def distribution(self, f, shape):
        return dist.Gamma(shape, shape / jnp.exp(f))


class Binomial(Likelihood):
    """NumPyro states no distribution function for it."""

    trials: int = eqx.field(static=True, default=1)

    def distribution(self, f):
        return dist.Binomial(self.trials, logits=f)


class Counts(Likelihood):
    def distribution(self, f):
        return dist.Poisson(jnp.exp(f))


class Exponentiated(Likelihood):
    """NumPyro states no mean for it."""

    def distribution(self, f):
        return dist.TransformedDistribution(dist.Normal(f, 0.5), dist.transforms.ExpTransform())


class Wide(Likelihood):
    def distribution(self, f):
        return dist.Normal(f, 50.0)


X = np.linspace(0, 1, 10)
Y = np.random.default_rng(0).gamma(6, np.exp(np.sin(3 * X)) / 6)
NEW = np.array([0.1, 0.55])
MODEL = PureMPS(2, 2, amplitude=2.0, boundary="open", likelihood=Gamma())


def with_errors(draws):
    return draws.mean((0, 1)), draws.std((0, 1)) / np.sqrt(rhat_and_ess(draws)[1])


def figures(posterior):
    return with_errors(np.dstack([posterior.sample(NEW), posterior.parameters["shape"]]))


@pytest.fixture(scope="module")
def plain_nuts():
    mcmc = MCMC(
        NUTS(MODEL, target_accept_prob=0.95), num_warmup=500, num_samples=4000, progress_bar=False
    )
    mcmc.run(jax.random.key(0), X, Y)
    draws = mcmc.get_samples(group_by_chain=True)
    return with_errors(np.dstack([MODEL.apply(draws, NEW), draws["shape"]]).astype(float))


@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_gamma_agrees_with_plain_nuts(method, plain_nuts):
    posterior = fit(MODEL, X, Y, method, num_warmup=150, num_samples=500, progress=False)
    mean, error = figures(posterior)
    assert (abs(mean - plain_nuts[0]) < 4 * np.hypot(error, plain_nuts[1])).all()


@pytest.fixture(scope="module")
def line():
    """One site's GP is a line with normal ends, so a grid over them and the shape is exact."""
    posterior = fit(dataclasses.replace(MODEL, num_sites=1), X, Y, "gp", progress=False)
    ends = np.linspace(-2, 3, 81)
    start, end, log_shape = np.meshgrid(ends, ends, np.linspace(-1.5, 5, 53), sparse=True)
    shape = np.exp(log_shape)
    logs = -(start**2 + end**2) / 8 - (log_shape - 2) ** 2 / 2
    for x, y in zip(X, Y, strict=True):
        logs = logs + scipy.stats.gamma.logpdf(
            y, shape, scale=np.exp(start + x * (end - start)) / shape
        )
    weights = np.exp(logs - logs.max())
    at_new = [start + x * (end - start) for x in NEW]
    return posterior, at_new, shape, lambda values: (weights * values).sum() / weights.sum()


def test_a_gammas_gp_agrees_with_quadrature(line):
    posterior, at_new, shape, average = line
    mean, error = figures(posterior)
    assert (abs(mean - [*map(average, at_new), average(shape)]) < 4 * error).all()


def test_a_gammas_predictions_agree_with_quadrature(line):
    posterior, (_, f), shape, average = line
    prediction = posterior.predict(NEW[1:])
    exact = scipy.stats.gamma(shape, scale=np.exp(f) / shape)
    mean = average(np.exp(f))
    assert prediction.mean == pytest.approx(mean, rel=0.02)
    assert prediction.observation_std**2 == pytest.approx(average(exact.moment(2)) - mean**2, 0.1)
    assert np.exp(prediction.log_density([2.0])) == pytest.approx(average(exact.pdf(2)), rel=0.04)
    assert prediction.cdf(2.0) == pytest.approx(average(exact.cdf(2)), abs=0.015)
    assert prediction.cdf(-1.0) == 0
    below = [average(exact.cdf(end)) for end in prediction.interval(0.9)]
    assert below == pytest.approx([0.05, 0.95], abs=0.012)


@pytest.mark.arviz
@pytest.mark.filterwarnings("ignore")
def test_arviz_reads_a_gammas_fit(line):
    import arviz

    posterior = line[0]
    exported = posterior.to_arviz()
    assert exported["posterior"]["shape"].shape == (4, 1000)
    assert float(exported["posterior_predictive"]["y"].mean()) == pytest.approx(Y.mean(), rel=0.1)
    pointwise = arviz.loo(exported, pointwise=True)
    loo = pointwise.loo_i if hasattr(pointwise, "loo_i") else pointwise.elpd_i
    np.testing.assert_allclose(loo, posterior.leave_one_out(), atol=0.1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_svi_and_the_evidence_serve_a_gamma(plain_nuts):
    mean, _ = figures(fit(MODEL, X, Y, "svi", num_samples=200, progress=False))
    np.testing.assert_allclose(mean[:2], plain_nuts[0][:2], atol=0.1)
    x = np.linspace(0, 1, 200)
    y = np.random.default_rng(0).gamma(20, np.exp(x) / 20)
    tuned = fit_hyperparameters(dataclasses.replace(MODEL, likelihood=Gamma(2.0)), x, y)
    assert tuned.likelihood.shape == pytest.approx(20, rel=4 * (2 / 200) ** 0.5)


@pytest.mark.parametrize(
    ("own", "built_in", "y"),
    [(Binomial(), models.Bernoulli(), [0, 1, 1]), (Counts(), models.Poisson(), [0, 3, 40])],
)
def test_what_is_derived_matches_the_closed_forms(own, built_in, y):
    y, f = np.array(y, float), np.array([-1.0, 0.5, 3.0])
    parameters = {name: np.array(value) for name, value in built_in.parameters().items()}
    np.testing.assert_allclose(own.terms(y, f, {})[1:], built_in.terms(y, f, parameters)[1:])
    rows, cavity = Rows(f[:, None], y, np.ones(3)), Normals(f[None], np.full((1, 3), 0.5))
    tilted = own.tilted_terms(rows, cavity, {}), built_in.tilted_terms(rows, cavity, parameters)
    np.testing.assert_allclose(*(np.vstack(each) for each in tilted), atol=3e-3)
    batched = {name: value[None] for name, value in parameters.items()}
    ours = own.predictive(Latent(*cavity, np.ones((1, 1)), {}))
    theirs = built_in.predictive(Latent(*cavity, np.ones((1, 1)), batched))
    np.testing.assert_allclose(ours.moments(), theirs.moments(), rtol=1e-6)
    np.testing.assert_allclose(ours.cdf(y), theirs.cdf(y), atol=4 * 0.5 / 2**7)
    np.testing.assert_array_equal(ours.quantile(0.7)[:2], theirs.quantile(0.7)[:2])


def test_the_rough_normal_form_is_found_at_any_scale():
    y = np.array([-3e4, 0.0, 1e3])
    form = Wide().normal_form(y, {})
    np.testing.assert_allclose(form.target, y, atol=1e-3)
    np.testing.assert_allclose(form.precision**-0.5, 50, rtol=1e-4)
    one_sided = Binomial().normal_form(np.array([0.0, 1.0]), {})
    np.testing.assert_allclose(one_sided.target, [-2.4, 2.4], atol=0.1)


def test_a_mean_that_is_not_stated_is_simulated():
    mean, variance = Exponentiated().moments(np.zeros(16), {})
    exact = scipy.stats.lognorm(0.5)
    assert mean.mean() == pytest.approx(exact.mean(), abs=4 * exact.std() / 2**7)
    assert variance.mean() == pytest.approx(exact.var(), rel=0.1)


def test_mistakes_are_named():
    class Unannotated(Likelihood):
        shape = 2.0
        distribution = Gamma.distribution

    class Clashing(Gamma):
        terms: Any = 1.0

    class Summed(Likelihood):
        def distribution(self, f):
            return dist.Normal(f.sum())

    with pytest.raises(TypeError, match="missing a required argument: 'shape'"):
        Unannotated()
    with pytest.raises(TypeError, match="has a 'terms' already"):
        Clashing()
    with pytest.raises(ValueError, match="Gamma's prior must be on positive numbers"):
        Gamma(dist.Normal())
    with pytest.raises(ValueError, match="one number for each entry of f"):
        fit(dataclasses.replace(MODEL, likelihood=Summed()), X, Y)
    with pytest.raises(ValueError, match=r"y holds -1 at row 3 .* Gamma takes only"):
        fit(MODEL, X, np.where(np.arange(10) == 3, -1, Y))
    with pytest.raises(ValueError, match="does not go with Gamma"):
        fit(MODEL, X, Y, censored=Y > 2)
