"""Exposure, censoring, a hurdle and ordered classes in `fit`, against importance sampling."""

import functools

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.special
import scipy.stats
from numpyro.infer.util import log_density

from tngp import models
from tngp.inference import fit, load, sample_prior
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.models._likelihoods.forms import Normals, Rows
from tngp.models._likelihoods.recorded import Record

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
X, PRIOR, COUNT = np.random.default_rng(0).uniform(size=(6, 2)), dist.Gamma(6.0, 8.0), 200_000
EXPOSURE, SIDES = np.array([2, 0.5, 1, 3, 0.2, 1]), np.array([1, 0, 0, -1, 0, 1])
NUMBERS = np.array([0.9, -0.4, 0.3, 0.5, 0.1, -0.8])


def censored(oracle, y):
    return np.select([SIDES > 0, SIDES < 0], [oracle.logsf(y), oracle.logcdf(y)], oracle.logpdf(y))


def hurdle(y, f, shape):
    rate = EXPOSURE * np.exp(f[:, 0])
    chance = -np.expm1(-rate)
    amounts = scipy.stats.gamma(shape, scale=rate * np.exp(f[:, 1]) / chance / shape)
    return np.where(y > 0, np.log(chance) + amounts.logpdf(y + (y == 0)), -rate)


def ordinal(y, f, gap):
    cuts = [-np.inf + 0 * gap, 0 * gap - np.log(2), gap - np.log(2), np.inf + 0 * gap]
    below = scipy.special.expit(np.array(cuts) - f)
    return np.log(np.choose(y + 1, below) - np.choose(y, below))


# Each likelihood with one inferred parameter, its rows, and SciPy's log density.
CASES = {
    "exposure": (
        models.Poisson(PRIOR),
        {"y": np.array([3, 0, 1, 4, 1, 0]), "exposure": EXPOSURE},
        lambda y, f, rate: scipy.stats.poisson.logpmf(y, rate * EXPOSURE * np.exp(f)),
    ),
    "amounts": (
        models.Gaussian(PRIOR),
        {"y": NUMBERS * EXPOSURE, "exposure": EXPOSURE},
        lambda y, f, std: scipy.stats.norm.logpdf(y, EXPOSURE * f, EXPOSURE * std),
    ),
    "censored": (
        models.Gaussian(PRIOR),
        {"y": NUMBERS, "censored": SIDES},
        lambda y, f, std: censored(scipy.stats.norm(f, std), y),
    ),
    "student": (
        models.StudentT(3.0, PRIOR),
        {"y": NUMBERS, "censored": SIDES},
        lambda y, f, scale: censored(scipy.stats.t(3, f, scale), y),
    ),
    "hurdle": (
        models.Hurdle(PRIOR),
        {"y": np.array([2.5, 0, 0.3, 6, 0, 0]), "exposure": EXPOSURE},
        hurdle,
    ),
    "ordinal": (models.Ordinal(3, PRIOR, 2.0), {"y": np.array([2, 0, 1, 2, 1, 0])}, ordinal),
}
network = functools.partial(models.PureMPS, 2, 2, boundary="open", amplitude=2.0)


def statistics(f, parameter):
    f = np.tanh(f.reshape(len(f), -1) / 2)
    return np.c_[f, f * f, parameter]


@functools.cache
def importance_sampling(name, limit):
    (likelihood, rows, oracle), rng = CASES[name], np.random.default_rng(1)
    shape = (COUNT, *likelihood.latent_shape)
    with jax.enable_x64(True):
        covariance = np.array(network().limit_kernel()(X, X))
    if limit:
        f = rng.multivariate_normal(np.zeros(6), covariance, shape)
    else:
        f = sample_prior(network(), X, int(np.prod(shape))).reshape(*shape, 6)
    parameter = rng.gamma(6, 1 / 8, (COUNT, 1))
    with np.errstate(all="ignore"):
        logs = np.nan_to_num(oracle(rows["y"], f, parameter).sum(-1), nan=-np.inf)
    weights, values = scipy.special.softmax(logs), statistics(f, parameter)
    return weights @ values, np.sqrt(weights**2 @ (values - weights @ values) ** 2)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *[(name, "gibbs") for name in ("exposure", "censored", "hurdle", "ordinal")],
        *[(name, "gp") for name in ("amounts", "student", "hurdle")],
        *[pytest.param(name, "nuts", marks=pytest.mark.slow) for name in ("amounts", "hurdle")],
    ],
)
def test_samplers_match_importance_sampling(name, method):
    likelihood, rows, _ = CASES[name]
    options = {"num_warmup": 100, "num_samples": 300, "progress": False}
    posterior = fit(network(likelihood=likelihood), X, method=method, **rows, **options)
    f, (inferred,) = np.concatenate(posterior.sample(X)), likelihood.priors
    values = statistics(f.mT if f.ndim == 3 else f, posterior.parameters[inferred].ravel())
    ess = rhat_and_ess(values.reshape(4, -1, values.shape[-1]))[1]
    mean, error = importance_sampling(name, method == "gp")
    assert ess.min() > 50
    assert (abs(values.mean(0) - mean) / np.hypot(error, values.std(0) / ess**0.5)).max() < 4


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("x64")
def test_the_numpyro_model_and_its_fast_forms_have_scipys_density(name):
    (likelihood, rows, oracle), rng = CASES[name], np.random.default_rng(2)
    own = Record(rows.get("exposure"), rows.get("censored")).on(likelihood)
    f, y, (inferred,) = (
        rng.normal(size=(1, *likelihood.latent_shape, 6)),
        rows["y"],
        likelihood.priors,
    )
    parameters = {
        n: np.array([v]) for n, v in (likelihood.fixed_parameters | {inferred: 0.7}).items()
    }
    expected = oracle(y, f, np.array([[0.7]]))
    np.testing.assert_allclose(own.log_density(y, f, parameters), expected, atol=1e-6)
    joint = log_density(own.observe, (jax.numpy.array(f[0]), y), {}, {inferred: 0.7})[0]
    assert joint - PRIOR.log_prob(0.7) == pytest.approx(expected.sum())
    for index, values in enumerate(np.atleast_2d(f[0])):
        step = 1e-6 * np.eye(len(np.atleast_2d(f[0])))[index].reshape(f[..., :1].shape)
        slope = (oracle(y, f + step, np.array([[0.7]])) - expected) / 1e-6
        terms = own.terms_along(y, f, parameters, index)(values[None])
        np.testing.assert_allclose(terms.gradient, slope, atol=1e-4)


@pytest.mark.usefixtures("x64")
def test_a_varying_noise_is_censored_in_its_own_function_too():
    own, rng = (
        Record(None, SIDES).on(models.Heteroscedastic(0.5).at_rows(X)),
        np.random.default_rng(0),
    )
    f, fixed = rng.normal(size=(1, 6)), {n: np.array([v]) for n, v in own.fixed_parameters.items()}
    first, second = ({"noise_weights": rng.normal(size=(1, 12))} | fixed for _ in range(2))
    block, terms = own.own_function(NUMBERS, f, first)
    logs = [block.apply(parameters["noise_weights"]) for parameters in (first, second)]
    expected = [censored(scipy.stats.norm(f, 0.5 * np.exp(log)), NUMBERS) for log in logs]
    np.testing.assert_allclose(own.log_density(NUMBERS, f, first), expected[0])
    np.testing.assert_allclose(terms(logs[0]).value - terms(logs[1]).value, np.subtract(*expected))
    slope = (terms(logs[0] + 1e-6).value - terms(logs[0]).value) / 1e-6
    np.testing.assert_allclose(terms(logs[0]).gradient, slope, atol=1e-3)


def hurdle_errors(seed):
    """Of each row's log chance, and of its means' moves in standard deviations."""
    rng, (_, rows, _) = np.random.default_rng(seed), CASES["hurdle"]
    cavity = Normals(rng.normal(-0.5, 0.6, (2, 6)), rng.uniform(0.01, 0.2, (2, 6)))
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    scores = np.reshape(np.meshgrid(nodes, nodes), (2, -1, 1)).swapaxes(0, 1)
    logs = hurdle(rows["y"], cavity.means + np.sqrt(cavity.variances) * scores, 1.5)
    weights = np.outer(masses, masses).reshape(-1, 1) * np.exp(logs) / (2 * np.pi)
    likelihood, record = models.Hurdle(1.5), Rows(X, rows["y"], np.ones(6), EXPOSURE)
    value, slope, _ = likelihood.tilted_terms(record, cavity, likelihood.fixed_parameters)
    moved = (weights[:, None] * scores).sum(0) / weights.sum(0)
    return value - np.log(weights.sum(0)), *(slope * np.sqrt(cavity.variances) - moved)


def test_a_hurdles_sites_are_near_those_of_exact_quadrature():
    """They take one function after the other, so they are further off at a row far in the tail."""
    errors = abs(np.concatenate([*map(hurdle_errors, range(50))], -1))
    assert (np.median(errors, 1) < 0.01).all()
    assert (np.quantile(errors, 0.9, 1) < 0.1).all()


@pytest.mark.arviz
@pytest.mark.parametrize("name", ["exposure", "amounts", "hurdle"])
def test_an_exposure_multiplies_the_mean_and_is_stored(name, tmp_path):
    likelihood, rows, _ = CASES[name]
    options = {"num_warmup": 10, "num_samples": 10, "progress": False}
    fit(network(likelihood=likelihood), X, **rows, **options).save(tmp_path / "m.nc")
    posterior = load(tmp_path / "m.nc")
    once, twice, never = (posterior.predict(X, exposure=k * EXPOSURE) for k in (1, 2, 0))
    np.testing.assert_allclose(twice.mean, 2 * once.mean)
    assert not np.any([never.mean, never.observation_std, *never.interval(), 1 - never.cdf(0)])
    np.testing.assert_array_equal(posterior.to_arviz()["constant_data"]["exposure"], EXPOSURE)
    with pytest.raises(ValueError, match="needs one to predict"):
        posterior.predict(X)


@pytest.mark.parametrize(
    ("likelihood", "arguments", "message"),
    [
        (models.Poisson(), {"exposure": [1, 1, -2, 1, 1, 1]}, "-2 at row 2 .* cannot be negative"),
        (models.Poisson(), {"exposure": [0, 0, 1, 1, 1, 1]}, "1 at row 1 .* its exposure is 0"),
        (models.Bernoulli(), {"exposure": EXPOSURE}, "multiplies a count or an amount"),
        (models.Poisson(), {"censored": SIDES}, "does not go with Poisson"),
        (models.Gaussian(), {"censored": 2 * SIDES}, "2 at row 0"),
        (models.Gaussian(), {"censored": SIDES, "method": "kernel"}, "no exposure or censoring"),
        (models.Ordinal(2, lowest=1), {}, "0 at row 0 .* from 1 to 2"),
    ],
)
def test_a_record_that_cannot_be_is_refused(likelihood, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(network(likelihood=likelihood), X, [0, 1, 0, 1, 1, 0], **arguments)
