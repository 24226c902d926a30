"""Langevin dynamics on minibatches, against a posterior that is known."""

import dataclasses

import numpy as np
import numpyro.distributions as dist
import pytest

from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers.fit import make_plan
from tngp.inference._samplers.runner import Execution, Problem, Schedule
from tngp.inference._samplers.start import prior_start
from tngp.inference._tables.finite.langevin import Langevin
from tngp.inference._tables.verdict import verdict
from tngp.models import Gaussian, PureMPS
from tngp.models._features.tabulated import TabulatedFeatures


def sampled(problem, num_warmup, num_samples):
    start = prior_start(problem, Streams([np.random.SeedSequence(0)]))._replace(f=np.zeros(1))
    plan = make_plan(Langevin(), *problem[:2], Schedule(1, num_warmup, num_samples))
    return start, plan.run(problem, Execution(start=start))


@pytest.mark.slow
def test_one_site_has_the_posterior_of_a_linear_regression():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(1000, 1))
    y = 2 * x[:, 0] - 1 + rng.normal(0, 0.5, 1000)
    model = PureMPS(1, 1, boundary="open", likelihood=Gaussian(0.5))
    posterior = sampled(Problem(model, x, y), 2, 5000)[1]
    design = np.c_[x, 1 - x]  # The two weights are the function at 1 and at 0.
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.eye(2))
    mean, std = covariance @ design.T @ y / 0.25, np.sqrt(covariance.diagonal())
    draws, count = posterior.sample(np.array([[1.0], [0.0]]))[0], posterior.diagnostics.ess
    assert count > 300
    assert (abs(draws.mean(0) - mean) < 4 * std / np.sqrt(count)).all()
    np.testing.assert_allclose(draws.std(0), std, rtol=4 / np.sqrt(2 * count))


def test_the_noise_is_learned_and_the_scales_are_held():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(2000, 2))
    y = 3 * x[:, 0] * x[:, 1] + rng.normal(0, 0.2, 2000)
    model = PureMPS(2, 2, boundary="open", amplitude=dist.LogNormal())
    start, posterior = sampled(Problem(model, x, y), 4, 20)
    np.testing.assert_allclose(posterior.noise_std.mean(), 0.2, atol=4 * 0.2 / np.sqrt(4000))
    amplitudes = posterior.draws.weights["amplitude"]
    np.testing.assert_allclose(amplitudes, start.weights["amplitude"][0], rtol=1e-5)
    unsteady = dataclasses.replace(posterior.diagnostics, monte_carlo_error=0.5)
    advice = verdict(dataclasses.replace(posterior, diagnostics=unsteady)).sentence
    assert "a longer run will not help" in advice


def test_a_precise_posterior_keeps_its_spread_from_the_first_draw_on():
    """Each of 128 levels has a weight of its own. The slopes are steep enough to be clipped."""
    rng, levels, noise = np.random.default_rng(0), np.arange(128.0), 1 / 64
    y = rng.normal(size=128) + rng.normal(0, noise, (8, 128))
    features = TabulatedFeatures((levels,), (np.eye(128),))
    model = PureMPS(1, 1, boundary="open", feature_map=features, likelihood=Gaussian(noise))
    problem = Problem(model, np.tile(levels, 8)[:, None], y.ravel())
    mean, std = y.sum(0) / (8 + noise**2), noise / np.sqrt(8 + noise**2)
    start = prior_start(problem, Streams([np.random.SeedSequence(0)]))._replace(f=np.zeros(1))
    start.weights["centre_core"][0, :, 0, 0] = mean
    plan = make_plan(Langevin(), *problem[:2], Schedule(1, 0, 40))
    scores = (plan.run(problem, Execution(start=start)).sample(levels[:, None])[0] - mean) / std
    assert abs(scores).max() < 6
    assert 0.8 < scores.std() < 1.25  # The minibatches' own noise adds a little.
