import dataclasses
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.linalg
import scipy.stats
from numpyro import handlers, infer

from tngp import data, models
from tngp.inference import ConvergenceWarning, fit
from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers.runner import Problem
from tngp.inference._samplers.svi.guide import autoguide_for, flat_model
from tngp.inference._samplers.svi.kronecker import KroneckerNormal
from tngp.inference._samplers.svi.minibatch import Batch, BatchELBO
from tngp.inference._samplers.target import WeightTarget
from tngp.models import Gaussian, PureMPS

LIKELIHOODS = [
    *(Gaussian(), models.StudentT(), models.Heteroscedastic(), models.Bernoulli()),
    *(models.Categorical(3), models.Poisson(), models.NegativeBinomial()),
]
NETWORKS = [
    PureMPS(3, 2, residual=True, share_cores=True, amplitude=dist.LogNormal()),
    models.NeuralKernelMPS(2, 2),
    models.MPSHiddenNetwork(2, 2, 3, boundary="open"),
    models.ShallowNetwork(3),
]
PAIRS = [
    dataclasses.replace(NETWORKS[i % 4], likelihood=each) for i, each in enumerate(LIKELIHOODS)
]
QUIET = {"num_chains": 2, "num_samples": 200, "progress": False}
unconverged = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


def make_problem(model, count=12):
    x = np.random.default_rng(0).uniform(size=(count, 2))
    return Problem(model, x, (x[:, 0] > x[:, 1]).astype(float))


@pytest.mark.parametrize("model", PAIRS, ids=lambda model: type(model.likelihood).__name__)
def test_the_batches_of_a_pass_average_to_the_whole_density(model, x64):
    problem = make_problem(model)
    whole = WeightTarget.build(problem, collapse=False)
    z = whole.initial(Streams([np.random.SeedSequence(0)]))[0]
    batches = np.random.default_rng(1).permutation(12).reshape(3, 4)
    parts = [float(Batch.of(problem, rows, 12).potential(z)) for rows in batches]
    assert np.ptp(parts) > 1e-3
    assert np.mean(parts) == pytest.approx(float(whole.potential(z)))


def test_a_minibatchs_elbo_is_unbiased_for_numpyros_on_all_rows(x64):
    problem, count = make_problem(PureMPS(2, 2, likelihood=Gaussian(0.5))), 4000
    whole, keys = WeightTarget.build(problem, False), jax.random.split(jax.random.key(0), count)
    guide = autoguide_for(((whole.size,),), "mean-field", np.full(whole.size, 0.5), 0.3)
    handlers.seed(guide, 0)()
    parameters = {"auto_loc": np.full(whole.size, 0.5), "auto_scale": np.full(whole.size, 0.3)}
    exact = jax.vmap(
        lambda key: infer.Trace_ELBO().loss(key, parameters, lambda: flat_model(whole), guide)
    )(keys)
    rng = np.random.default_rng(0)
    batches = [Batch.of(problem, rng.choice(12, 3, replace=False), 3) for _ in keys]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *batches)
    ours = 12 * jax.vmap(lambda k, b: BatchELBO().loss(k, parameters, None, guide, b))(
        keys, stacked
    )
    error = np.hypot(ours.std(), exact.std()) / np.sqrt(count)
    assert abs(ours.mean() - exact.mean()) < 4 * error < 0.05 * abs(exact.mean())


def test_the_kronecker_guide_is_the_normal_that_it_says(x64):
    rng = np.random.default_rng(0)
    loc, scale, factors = (
        rng.normal(size=7),
        rng.uniform(1, 2, 7),
        [rng.normal(size=(k, k)) for k in (2, 3)],
    )
    guide = KroneckerNormal(jnp.array(loc), jnp.array(scale), factors, ((2, 3), (1,)))
    mixing = np.kron(*(np.eye(len(factor)) + np.tril(factor, -1) for factor in factors))
    root = scipy.linalg.block_diag(mixing, 1) * scale
    exact, z = (
        scipy.stats.multivariate_normal(loc, root @ root.T),
        guide.sample(jax.random.key(0), (4000,)),
    )
    np.testing.assert_allclose(guide.log_prob(z[:5]), exact.logpdf(z[:5]))
    np.testing.assert_allclose(guide.entropy(), exact.entropy())
    white = np.linalg.solve(root, (z - loc).T)
    assert abs(white @ white.T / 4000 - np.eye(7)).max() < 4 * np.sqrt(2 / 4000)


def test_one_site_has_the_gps_posterior_and_says_what_was_not_checked():
    model, x = PureMPS(1, 2, boundary="open", likelihood=Gaussian(1.0)), np.linspace(0, 1, 200)
    y = np.random.default_rng(0).normal(2 * x - 0.5)
    exact, posterior = (
        fit(model, x, y, "gp").predict([0, 0.5, 1]),
        fit(model, x, y, "svi", batch_size=50, **QUIET),
    )
    found, diagnostics = posterior.predict([0, 0.5, 1]), posterior.diagnostics
    assert (abs(found.mean - exact.mean) < 0.25 * exact.std).all()
    np.testing.assert_allclose(found.std, exact.std, rtol=0.25)
    assert diagnostics.converged
    assert (diagnostics.rhat, diagnostics.pareto_k) == (None, None)
    assert diagnostics.unchecked == ("how near the guides are to the exact posterior",)


@pytest.mark.slow
@unconverged
@pytest.mark.parametrize("model", PAIRS, ids=lambda model: type(model.likelihood).__name__)
@pytest.mark.exhaustive
def test_every_network_and_likelihood_learns_from_minibatches(model):
    _, x, y = make_problem(model, 600)
    posterior = fit(model, x, y, "svi", batch_size=64, num_steps=600, **QUIET)
    mean = posterior.predict(x).mean
    assert np.corrcoef(mean[:, 1] if mean.ndim == 2 else mean, y)[0, 1] > 0.7


@pytest.mark.slow
def test_sweeps_can_follow_and_a_short_run_warns():
    rows, model = data.low_rank(4, 2, 400), PureMPS(4, 3, boundary="open", amplitude=3.0)
    with pytest.warns(ConvergenceWarning, match="too few to judge the ELBO.*Raise num_s"):
        posterior = fit(
            model, rows.x, rows.y, "svi", batch_size=50, num_steps=150, num_sweeps=30, **QUIET
        )
    assert posterior.diagnostics.unchecked == ()
    assert np.sqrt(np.mean((posterior.predict(rows.x_test).mean - rows.f_test) ** 2)) < 0.1


@pytest.mark.slow
@unconverged
@pytest.mark.exhaustive
def test_memory_grows_with_the_rows_by_little_more_than_the_data():
    model, peaks = PureMPS(8, 8, boundary="open", residual=True), []
    for count in (20_000, 220_000):
        x = np.random.default_rng(0).uniform(size=(count, 8))
        tracemalloc.start()
        fit(model, x, x[:, 0], "svi", batch_size=64, num_steps=25, num_samples=2, progress=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 200_000 * 9 * 8


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("svi", {"batch_size": 0}, "batch_size must be a whole number"),
        ("svi", {"batch_size": 2, "collapse": True}, "needs all the rows"),
        ("gibbs", {"batch_size": 2}, "batch_size applies to svi, not gibbs"),
    ],
)
def test_a_bad_request_is_named(method, options, message):
    with pytest.raises(ValueError, match=message):
        fit(*make_problem(PureMPS(2, 2)), method, **options)
