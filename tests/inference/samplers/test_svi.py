"""The default guide on several sites, against Gibbs draws."""

import dataclasses

import numpy as np
import pytest

from tngp import data
from tngp.inference import fit
from tngp.inference._samplers import svi
from tngp.models import Gaussian, PureMPS

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
MODEL = PureMPS(5, 8, boundary="open", likelihood=Gaussian(0.03))
# Targets five times the prior's size: from an untrained guide, one exact sweep does not get there.
ROWS = data.gp_draw(dataclasses.replace(MODEL, amplitude=5.0).limit_kernel(), 32, 5, noise_std=0.03)


@pytest.fixture(scope="module")
def exact():
    return fit(MODEL, ROWS.x, ROWS.y, "gibbs", progress=False).predict(ROWS.x_test)


def is_accurate(exact):
    """The targets of docs/benchmarks.md. Monte Carlo error is about 0.03 of either figure."""
    ours = fit(MODEL, ROWS.x, ROWS.y, "svi", num_samples=500, progress=False).predict(ROWS.x_test)
    gap, ratio = np.mean(abs(ours.mean - exact.mean) / exact.std), np.mean(ours.std / exact.std)
    return gap < 0.25 and 0.8 < ratio < 1.25


def test_the_default_guide_is_accurate(exact):
    assert is_accurate(exact)


def test_an_untrained_guide_is_not(exact, monkeypatch):
    optimise = svi._optimise
    monkeypatch.setattr(svi, "_optimise", lambda *arguments: optimise(*arguments[:-1], 0.0))
    assert not is_accurate(exact)
