"""The default guide on several sites, against Gibbs draws."""

import dataclasses

import numpy as np
import pytest

from tngp import data
from tngp.inference import ConvergenceWarning, fit
from tngp.inference._samplers.svi import guide
from tngp.models import Gaussian, MPSHiddenNetwork, PureMPS

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
MODEL = PureMPS(5, 8, boundary="open", likelihood=Gaussian(0.03))
# Targets five times the prior's size: from an untrained guide, one exact sweep does not get there.
ROWS = data.gp_draw(dataclasses.replace(MODEL, amplitude=5.0).limit_kernel(), 32, 5, noise_std=0.03)


@pytest.fixture(scope="module")
def exact():
    return fit(MODEL, ROWS.x, ROWS.y, "gibbs", progress=False).predict(ROWS.x_test)


def is_accurate(exact):
    """The targets of docs/benchmarks.md. Monte Carlo error is about 0.03 of either figure."""
    posterior = fit(MODEL, ROWS.x, ROWS.y, "svi", num_samples=500, progress=False)
    ours = posterior.predict(ROWS.x_test)
    gap, ratio = np.mean(abs(ours.mean - exact.mean) / exact.std), np.mean(ours.std / exact.std)
    accurate = gap < 0.25 and 0.8 < ratio < 1.25
    assert posterior.diagnostics.converged == accurate  # The verdict knows it without the oracle.
    return accurate


def test_the_default_guide_is_accurate(exact):
    assert is_accurate(exact)


def test_an_untrained_guide_is_not(exact, monkeypatch):
    optimise = guide._optimise
    monkeypatch.setattr(guide, "_optimise", lambda *arguments: optimise(*arguments[:-1], 0.0))
    assert not is_accurate(exact)


def test_a_settled_guide_that_is_far_off_says_so():
    rows, likelihood = data.curve(), Gaussian(0.1)
    model = MPSHiddenNetwork(3, 2, 2, amplitude=3.0, output_bias_std=0.5, likelihood=likelihood)
    with pytest.warns(ConvergenceWarning, match='Pareto k is.*Use method="auto"'):
        assert not fit(model, rows.x, rows.y, "svi", progress=False).diagnostics.converged


def test_a_guide_that_is_exact_passes():
    model, x = PureMPS(1, 2, likelihood=Gaussian(0.3)), np.linspace(0.3, 0.7, 9)
    options = {"guide": "full-rank", "collapse": False, "num_samples": 10, "progress": False}
    assert fit(model, x, 2 * x, "svi", **options).diagnostics.converged


@pytest.mark.slow
def test_a_guide_that_is_off_with_a_light_tail_says_so():
    rows, likelihood = data.curve(), Gaussian(0.1)
    model = MPSHiddenNetwork(3, 6, 6, amplitude=3.0, output_bias_std=0.5, likelihood=likelihood)
    exact = fit(model, rows.x, rows.y, num_samples=300, progress=False).predict(rows.x_test)
    posterior = fit(model, rows.x, rows.y, "svi", progress=False)
    assert np.mean(abs(posterior.predict(rows.x_test).mean - exact.mean) / exact.std) > 0.4
    assert posterior.diagnostics.pareto_k < 0.7
    assert not posterior.diagnostics.converged
