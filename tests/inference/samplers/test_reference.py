"""The samplers against reference.json, whose finite posteriors come from importance sampling."""

import dataclasses

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import Predictive, log_likelihood

from tngp.inference import fit, sample_prior
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._samplers.gibbs.tempering import ladder
from tngp.inference._samplers.runner import Problem
from tngp.models import Bernoulli, Categorical, Gaussian, MPSHiddenNetwork, NeuralKernelMPS, PureMPS

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
LOWEST_ESS = 400
SCALES = {"amplitude": dist.LogNormal(0.0, 0.5), "scale_prior": dist.Gamma(3.0, 3.0)}


def standard_error(values):
    """A stuck chain has a wide error, inside which any answer would match. So it fails here."""
    ess = rhat_and_ess(values)[1]
    assert ess.min() >= LOWEST_ESS
    return values.std((0, 1)) / np.sqrt(ess)


def assert_matches(f, mean, std, mean_error):
    """Means and variances within 4 standard errors, counting the oracle's own error."""
    mean, std, mean_error = map(np.array, (mean, std, mean_error))
    assert (abs(f.mean((0, 1)) - mean) < 4 * np.hypot(standard_error(f), mean_error)).all()
    squares = (f - mean) ** 2
    oracle_error = squares.std((0, 1)) * mean_error / std
    error = np.hypot(standard_error(squares), oracle_error)
    assert (abs(squares.mean((0, 1)) - std**2) < 4 * error).all()


def check_case(case, method, num_samples, **options):
    posterior = fit(
        case.model,
        case.x_train,
        case.y_train,
        method,
        num_samples=num_samples,
        progress=False,
        **options,
    )
    assert posterior.diagnostics.rhat < 1.05
    assert_matches(posterior.sample(case.x_test), **case.finite)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("PureMPS-open", "gibbs"),
        ("PureMPS-periodic", "gibbs"),
        ("NeuralKernelMPS-tanh-open", "gibbs"),
        pytest.param("MPSHiddenNetwork-tanh-open", "gibbs", marks=pytest.mark.slow),
        ("PureMPS-open", "nuts"),
        ("PureMPS-open", "kernel"),
    ],
)
def test_some_cases(cases, name, method):
    """The squares have heavy tails, so a shorter run understates their standard error."""
    check_case(cases[name], method, 2000)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "nuts"])
@pytest.mark.exhaustive
def test_every_case(case, method):
    check_case(case, method, 2000)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_every_open_case_through_its_kernel(case):
    if getattr(case.model, "boundary", "open") == "open":
        check_case(case, "kernel", 2000)
    else:
        with pytest.raises(ValueError, match="A ring has no random kernel"):
            check_case(case, "kernel", 2000)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PureMPS-periodic", "MPSHiddenNetwork-tanh-open"])
def test_nuts_without_collapsing(cases, name):
    check_case(cases[name], "nuts", 2000, collapse=False)


def test_a_chain_that_barely_moves_does_not_pass_by_its_wide_error():
    stuck = np.random.default_rng(0).normal(size=(4, 10, 1)).repeat(100, axis=1)
    with pytest.raises(AssertionError, match=str(LOWEST_ESS)):
        assert_matches(stuck, [0.0], [1.0], [0.0])


def test_the_tolerance_tells_the_finite_network_from_its_gp(cases):
    case = cases["PureMPS-open"]
    f = fit(case.model, case.x_train, case.y_train, "gp").sample(case.x_test)
    with pytest.raises(AssertionError):
        assert_matches(f, **case.finite)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        pytest.param(
            PureMPS(2, 2, core_prior=[dist.Uniform(-1, 1), dist.StudentT(8, 0, 3)]),
            "auto",
            marks=pytest.mark.slow,
        ),
        (PureMPS(3, 2, boundary="open"), "gibbs"),
        (NeuralKernelMPS(2, 2), "gibbs"),
        (PureMPS(3, (3, 1, 2)), "gibbs"),
        (PureMPS(2, 1, boundary="open"), "gibbs"),
        (PureMPS(3, (1, 3), boundary="open"), "nuts"),
        (PureMPS(4, 2, boundary="open", residual=True), "gibbs"),
        *(
            pytest.param(model, method, marks=[pytest.mark.slow, pytest.mark.exhaustive])
            for model, method in [
                (PureMPS(3, 2, residual=True), "gibbs"),
                (PureMPS(4, 2, boundary="open", residual=True), "nuts"),
                (PureMPS(3, 2, residual=True, **SCALES), "nuts"),
                (PureMPS(3, 2, boundary="open", **SCALES), "gibbs"),
                (PureMPS(3, 2, boundary="open", **SCALES), "kernel"),
                (MPSHiddenNetwork(3, 2, 3, residual=True, **SCALES), "gibbs"),
            ]
        ),
        pytest.param(
            PureMPS(2, 2, core_prior=[None, dist.Laplace()]), "auto", marks=pytest.mark.slow
        ),
    ],
)
def test_inferred_noise_and_other_priors_against_importance_sampling(cases, model, method):
    case = cases["PureMPS-open"]
    model = dataclasses.replace(model, likelihood=Gaussian(dist.Gamma(4.0, 8.0)))
    f = sample_prior(model, np.concatenate([case.x_train, case.x_test]), 400_000, seed=1)
    noise = np.random.default_rng(2).gamma(4, 1 / 8, (len(f), 1))
    weights = np.prod(np.exp(-(((f[:, :4] - case.y_train) / noise) ** 2) / 2) / noise, axis=1)
    values, weights = np.hstack([f[:, 4:], noise]), weights / weights.sum()
    mean = weights @ values
    squares = (values - mean) ** 2
    posterior = fit(model, case.x_train, case.y_train, method, progress=False)
    draws = np.dstack([posterior.sample(case.x_test), posterior.noise_std])
    assert_matches(draws, mean, np.sqrt(weights @ squares), np.sqrt(weights**2 @ squares))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"likelihood": Bernoulli(), **SCALES}, "gibbs"),
        ({"likelihood": Categorical(3), "share_cores": True}, "gibbs"),
        ({"likelihood": Categorical(3), "share_cores": True}, "nuts"),
    ],
)
@pytest.mark.exhaustive
def test_classes_on_a_residual_chain_against_importance_sampling(options, method):
    model = PureMPS(5, 2, boundary="open", residual=True, **options)
    x, y = np.array([0.6, 0.8, 0.9, 1.0, 1.0]), np.array([0, 1, 1, 1, 1])
    prior = Predictive(model, num_samples=200_000, parallel=True)(jax.random.key(0), x)
    del prior["y"]
    weights = np.exp(np.array(log_likelihood(model, prior, x, y, parallel=True)["y"], float).sum(1))
    values, weights = (
        np.tanh(np.array(prior["f"], float)).reshape(len(weights), -1),
        weights / weights.sum(),
    )
    squares = (values - weights @ values) ** 2
    draws = np.tanh(fit(model, x, y, method, progress=False).sample(x)).reshape(4, 1000, -1)
    assert_matches(draws, weights @ values, *np.sqrt([weights @ squares, weights**2 @ squares]))


@pytest.mark.slow
def test_tempering_an_inferred_noise_against_importance_sampling():
    x, rng = np.linspace(0, 1, 15), np.random.default_rng(0)
    y = np.sin(5 * x[:12]) + rng.normal(0, 0.3, 12)
    model = PureMPS(3, 2, boundary="open", likelihood=Gaussian(dist.Gamma(4.0, 8.0)))
    assert len(ladder(Problem(model, x[:12, None], y))) > 2
    f, noise = sample_prior(model, x, 1_000_000, seed=1), rng.gamma(4, 1 / 8, (1_000_000, 1))
    weights = np.prod(np.exp(-(((f[:, :12] - y) / noise) ** 2) / 2) / noise, axis=1)
    values, weights = np.hstack([f[:, ::4], noise]), weights / weights.sum()
    squares = (values - weights @ values) ** 2
    posterior = fit(model, x[:12], y, progress=False)
    draws = np.dstack([posterior.sample(x[::4]), posterior.noise_std])
    assert_matches(draws, weights @ values, *np.sqrt([weights @ squares, weights**2 @ squares]))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("svi", {"guide": "full-rank", "collapse": False}),
        ("svi", {"guide": "low-rank", "collapse": False}),
        ("svi", {"guide": "full-rank"}),
        ("nuts", {}),
        ("gibbs", {}),
    ],
)
def test_one_site_has_the_gps_posterior(method, options):
    model, x = PureMPS(1, 2, likelihood=Gaussian(0.3)), np.linspace(0.3, 0.7, 9)
    exact = fit(model, x, 2 * x - 0.5, "gp").predict([0, 0.5, 1])
    f = fit(model, x, 2 * x - 0.5, method, progress=False, **options).sample([0, 0.5, 1])
    assert_matches(f, exact.mean, exact.std, 0.01 * exact.std)
