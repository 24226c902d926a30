"""Every sampler under every likelihood, against importance sampling and Geweke's test."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.special
import scipy.stats
from numpyro.infer import Predictive

from tngp import models
from tngp.inference import _samplers, compare, fit, sample_prior
from tngp.inference._posterior.draws import draw_weights
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers import linear_block
from tngp.inference._samplers.gibbs import rows as _rows
from tngp.inference._samplers.gibbs.sweeps import Sweeps
from tngp.inference._samplers.runner import Problem, State

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
slow = pytest.mark.slow
X = np.random.default_rng(0).uniform(size=(8, 2))  # The last two rows are new.
PRIOR, NUM_PROPOSALS = dist.Gamma(6.0, 8.0), 300_000
NUMBERS = np.array([0.9, -0.4, 0.3, 2.5, 0.1, -0.8])


def varying_noise(p):
    basis = models.Heteroscedastic().at_rows(X[:6])._basis
    return p["noise_std"] * np.exp(0.5 * p["noise_weights"] @ basis)


# Each likelihood, some targets, and SciPy's log density.
CASES = {
    "bernoulli": (
        models.Bernoulli(),
        np.array([1, 0, 1, 1, 1, 0]),
        lambda y, f, p: scipy.stats.bernoulli.logpmf(y, scipy.special.expit(f)),
    ),
    "categorical": (
        models.Categorical(3),
        np.array([2, 0, 2, 1, 2, 0]),
        lambda y, f, p: scipy.special.log_softmax(f, -1)[:, range(6), y],
    ),
    "poisson": (
        models.Poisson(PRIOR),
        np.array([3, 0, 1, 4, 2, 0]),
        lambda y, f, p: scipy.stats.poisson.logpmf(y, p["base_rate"] * np.exp(f)),
    ),
    "binomial": (
        models.NegativeBinomial(PRIOR, 2.0),
        np.array([9, 0, 1, 14, 2, 0]),
        lambda y, f, p: scipy.stats.nbinom.logpmf(
            y, p["concentration"], 1 / (1 + 2 * np.exp(f) / p["concentration"])
        ),
    ),
    "student": (
        models.StudentT(3.0, PRIOR),
        NUMBERS,
        lambda y, f, p: scipy.stats.t.logpdf(y, 3, f, p["noise_scale"]),
    ),
    "varying": (
        models.Heteroscedastic(PRIOR, 0.5),
        NUMBERS,
        lambda y, f, p: scipy.stats.norm.logpdf(y, f, varying_noise(p)),
    ),
}
NETWORKS = {
    "pure": functools.partial(models.PureMPS, 2, 2, boundary="open", amplitude=2.0),
    "ring": functools.partial(models.PureMPS, 3, 2, amplitude=2.0),
    "neural": functools.partial(models.NeuralKernelMPS, 2, 2, amplitude=2.0),
    "hidden": functools.partial(models.MPSHiddenNetwork, 2, 2, 3),
    "shallow": functools.partial(models.ShallowNetwork, 3),
}


def prior_parameters(likelihood, count, rng):
    drawn = {name: rng.gamma(6, 1 / 8, count) for name in likelihood.priors}
    drawn |= {name: np.full(count, value) for name, value in likelihood.fixed_parameters.items()}
    if size := likelihood.num_own_weights:
        drawn["noise_weights"] = rng.normal(size=(count, size))
    return drawn


def statistics(f, parameters):
    """Bounded, so that their means are well estimated however heavy the prior's tails."""
    f = np.tanh((f - f.mean(-1, keepdims=True) if f.ndim == 3 else f).reshape(len(f), -1) / 2)
    return np.column_stack([f, f * f, *parameters])


@functools.cache
def importance_sampling(network, name, limit):
    likelihood, y, log_density = CASES[name]
    model, rng = NETWORKS[network](), np.random.default_rng(1)
    count = NUM_PROPOSALS * int(np.prod(likelihood.latent_shape))
    if limit:
        with jax.enable_x64(True):
            f = rng.multivariate_normal(np.zeros(8), np.array(model.limit_kernel()(X, X)), count)
    else:
        f = sample_prior(model, X, count)
    f = f.reshape(NUM_PROPOSALS, -1, 8).mT if likelihood.latent_shape else f
    drawn = prior_parameters(likelihood.at_rows(X), NUM_PROPOSALS, rng)
    columns = {key: value.reshape(NUM_PROPOSALS, -1) for key, value in drawn.items()}
    with np.errstate(all="ignore"):
        logs = np.nan_to_num(log_density(y, f[:, :6], columns).sum(-1), nan=-np.inf)
    weights = scipy.special.softmax(logs)
    values = statistics(f, [drawn[key] for key in likelihood.at_rows(X).inferred_names])
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def worst_score(network, name, method, **options):
    likelihood, y, _ = CASES[name]
    model = NETWORKS[network](likelihood=likelihood)
    options = {"num_warmup": 150, "num_samples": 500, "progress": False} | options
    posterior = fit(model, X[:6], y, method, **options)
    drawn = [
        np.concatenate(posterior.parameters[key]) for key in likelihood.at_rows(X).inferred_names
    ]
    values = statistics(np.concatenate(posterior.sample(X)), drawn)
    ess = rhat_and_ess(values.reshape(4, -1, values.shape[-1]))[1]
    assert ess.min() > 100
    mean, error = importance_sampling(network, name, method == "gp")
    return (abs(values.mean(0) - mean) / np.hypot(error, values.std(0) / np.sqrt(ess))).max()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("method", ["gibbs", "gp", pytest.param("nuts", marks=slow)])
def test_exact_samplers_match_importance_sampling(method, name):
    assert worst_score("pure", name, method) < 4


@slow
@pytest.mark.parametrize("name", CASES)
def test_svi_with_sweeps_matches_importance_sampling(name):
    assert worst_score("pure", name, "svi", num_steps=500, num_sweeps=5, num_samples=250) < 4


@slow
@pytest.mark.parametrize(
    ("network", "name"),
    [
        *[("ring", "poisson"), ("neural", "categorical"), ("neural", "varying")],
        *[("hidden", "categorical"), ("hidden", "binomial")],
        *[("shallow", "student"), ("shallow", "varying")],
    ],
)
@pytest.mark.exhaustive
def test_other_networks_match_importance_sampling(network, name):
    assert worst_score(network, name, "gibbs") < 4


@slow
@pytest.mark.exhaustive
def test_a_large_gp_whose_form_is_frozen_matches(monkeypatch):
    """Six rows do not pin the noise, so the chains need long to visit the tails of f."""
    monkeypatch.setattr("tngp.inference._samplers.exact_gp._CHEAP_ROWS", 0)
    assert worst_score("pure", "varying", "gp", num_samples=2000) < 4


def geweke(name, num_rows, num_steps=3000):
    """Alternate a sweep with fresh data. Return the worst z-score against the prior."""
    model, rng = NETWORKS["pure"](likelihood=CASES[name][0]), np.random.default_rng(0)
    x, values = rng.uniform(size=(num_rows, 2)), []
    likelihood = model.likelihood.at_rows(x)
    start = State(
        draw_weights(model.sample_sites(2), 1, rng), prior_parameters(likelihood, 1, rng), 0, {}
    )
    with jax.enable_x64(True):
        streams = Streams([np.random.SeedSequence(1)])
        sweeps = Sweeps(Problem(model, x, np.zeros(num_rows)), streams, start)
        for _ in range(num_steps):
            state = sweeps.state()
            sweeps.current.y = likelihood.simulate(state.f, state.parameters, rng)[0]
            squares = [np.mean(w**2) for w in state.weights.values()]
            own = [np.mean(state.parameters["noise_weights"] ** 2)] if name == "varying" else []
            values.append(
                [*squares, *own, *(state.parameters[n][0] / 0.75 for n in likelihood.priors)]
            )
            sweeps.step()
    values = np.array(values)[None]
    return abs(
        (values.mean((0, 1)) - 1) / values.std((0, 1)) * rhat_and_ess(values)[1] ** 0.5
    ).max()


@slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.exhaustive
def test_sweeps_pass_geweke_in_both_spaces(name, monkeypatch):
    monkeypatch.setattr(_rows, "MIN_BLOCK_ROWS", 8)
    monkeypatch.setattr(_rows, "BLOCK_FLOATS", 0)
    assert max(geweke(name, 2), geweke(name, 12)) < 4


@slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.exhaustive
def test_geweke_catches_a_slow_velocity(name, monkeypatch):
    move = linear_block.BlockStep.move

    class Slow:
        def __init__(self, streams):
            self.uniform = streams.uniform
            self.normal = lambda *shape: 0.7 * streams.normal(*shape)

    monkeypatch.setattr(
        linear_block.BlockStep, "move", lambda *a: move(*a[:-2], Slow(a[-2]), a[-1])
    )
    assert geweke(name, 12, 1000) > 4


def test_no_sampler_names_a_likelihood():
    names = "|".join(type(case[0]).__name__ for case in CASES.values())
    for path in Path(_samplers.__file__).parent.rglob("*.py"):
        assert not re.search(f"{names}|Gaussian", path.read_text().split(">>> ")[0]), path


@pytest.mark.parametrize("name", ["categorical", "student", "varying"])
@pytest.mark.parametrize("method", ["gibbs", "gp"])
def test_an_executor_changes_no_draw(name, method):
    likelihood, y, _ = CASES[name]
    run = functools.partial(fit, NETWORKS["pure"](likelihood=likelihood), X[:6], y, method)
    short = {"num_chains": 2, "num_warmup": 12, "num_samples": 4, "progress": False}
    with ThreadPoolExecutor(1) as pool:
        remote = run(executor=pool, **short)
    np.testing.assert_allclose(remote.sample(X), run(**short).sample(X), atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_the_kernel_says_why_not(name):
    likelihood, y, _ = CASES[name]
    with pytest.raises(ValueError, match="integrates the function out"):
        fit(NETWORKS["pure"](likelihood=likelihood), X[:6], y, "kernel")


def test_classes_keep_their_axis_everywhere(x64):
    likelihood, y, _ = CASES["categorical"]
    model = models.PureMPS(3, 2, boundary="open", likelihood=likelihood)
    posterior = fit(model, X[:6], y, num_warmup=10, num_samples=10, progress=False)
    f, weights, prediction = posterior.sample(X), posterior.weights(), posterior.predict(X)
    assert f.shape == (4, 10, 8, 3)
    np.testing.assert_allclose(model.apply(weights, X), f)
    np.testing.assert_allclose(
        Predictive(model, weights, batch_ndims=2)(jax.random.key(0), X)["f"], f
    )
    np.testing.assert_allclose(posterior.mean_function()(X), f.mean((0, 1)))
    np.testing.assert_allclose(prediction.probabilities, scipy.special.softmax(f, -1).mean((0, 1)))
    np.testing.assert_allclose(prediction.std, scipy.special.softmax(f, -1).std((0, 1)))
    assert posterior.bond_spectra()[0].shape == (4, 10, 3, 2)
    with pytest.raises(ValueError, match="no order"):
        prediction.interval()


@pytest.mark.arviz
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Estimated shape parameter")
@pytest.mark.parametrize("method", ["gibbs", "gp"])
@pytest.mark.parametrize("name", CASES)
def test_arviz_gets_the_densities_and_replicates(name, method):
    import arviz

    likelihood, y, log_density = CASES[name]
    model = NETWORKS["pure"](likelihood=likelihood)
    export = fit(model, X[:6], y, method, num_warmup=30, num_samples=50, progress=False).to_arviz()
    drawn = {key: np.concatenate(v.values) for key, v in export["posterior"].data_vars.items()}
    f = drawn.pop("f")
    expected = log_density(y, f, {key: value.reshape(200, -1) for key, value in drawn.items()})
    np.testing.assert_allclose(np.concatenate(export["log_likelihood"]["y"].values), expected)
    assert (
        export["posterior_predictive"]["y"].dtype == export["observed_data"]["y"].dtype == y.dtype
    )
    loo = arviz.loo(export)
    assert (loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd) < expected.sum(1).max()


@pytest.mark.parametrize("name", ["bernoulli", "categorical"])
def test_a_gap_within_the_sampled_gps_own_noise_is_not_called_one(name):
    """One site is its own GP."""
    likelihood, y, _ = CASES[name]
    model = models.PureMPS(1, 1, boundary="open", amplitude=2.0, likelihood=likelihood)
    short = {"num_warmup": 50, "num_samples": 200, "progress": False}
    result = compare(model, X[:6, :1], y, [2], x_test=X[:6, :1], y_test=y, seed=1, **short)
    (found,) = result.fits
    assert not found.distinguishable
    assert found.std_ratio == pytest.approx(1, abs=4 / np.sqrt(found.ess))
    assert found.nll == pytest.approx(result.summary()["gp"]["nll"], abs=0.05)
