"""A likelihood that no sampler has heard of: other names, and a precision for each row."""

import dataclasses

import numpy as np
import numpyro.distributions as dist
import pytest

from tngp.inference import fit
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._samplers.gibbs import binned
from tngp.models import PureMPS
from tngp.models._arrays import namespace
from tngp.models._features.tabulated import TabulatedFeatures
from tngp.models._likelihoods.averages.normal_mixture import normal_log_density
from tngp.models._likelihoods.base import Likelihood
from tngp.models._likelihoods.forms import NormalForm

X = np.linspace(0, 1, 8)
Y, WEIGHTS = np.sin(3 * X), 3.0 ** np.arange(-4, 4)
KNOTS = np.array([0.0, 1.0])
MODEL = PureMPS(1, 1, boundary="open", feature_map=TabulatedFeatures((KNOTS,), (np.eye(2),)))


class Weighted(Likelihood):
    precision: object = dist.Gamma(3.0, 1.0)

    has_normal_form = True

    def distribution(self, f, precision):
        rows = WEIGHTS[: f.shape[-1]].copy()
        return dist.Normal(f, (precision * rows) ** -0.5)

    def log_density(self, y, f, parameters):
        return normal_log_density(y - f, 1 / (parameters["precision"][..., None] * WEIGHTS.copy()))

    def normal_form(self, y, parameters):
        return NormalForm(y, 1 / parameters["precision"], namespace(y).array(WEIGHTS))


class WithoutNormalForm(Weighted):
    has_normal_form = False


def quadrature():
    """The posterior means of the two weights and of the precision."""
    design, precisions, sums = np.stack([1 - X, X]), np.linspace(0.01, 20, 2000), 0
    for precision in precisions:
        covariance = design.T @ design + np.diag(1 / (precision * WEIGHTS))
        alpha = np.linalg.solve(covariance, Y)
        log_density = -(Y @ alpha + np.linalg.slogdet(covariance)[1]) / 2 - precision
        sums += precision**2 * np.exp(log_density) * np.r_[design @ alpha, precision, 1]
    return sums[:3] / sums[3]


@pytest.mark.parametrize(
    ("likelihood", "method", "least_work"),
    [
        (Weighted(), "gibbs", np.inf),
        (Weighted(), "gibbs", 0),
        (Weighted(), "nuts", 0),
        (WithoutNormalForm(), "gibbs", 0),
        (WithoutNormalForm(), "nuts", 0),
        (Weighted(), "gp", 0),
    ],
)
def test_the_samplers_fit_it(likelihood, method, least_work, monkeypatch):
    monkeypatch.setattr(binned, "_LEAST_WORK", least_work)
    model = dataclasses.replace(MODEL, likelihood=likelihood)
    posterior = fit(model, X, Y, method, num_samples=500, progress=False)
    draws = np.dstack([posterior.sample(KNOTS), posterior.parameters["precision"]])
    error = draws.std((0, 1)) / np.sqrt(rhat_and_ess(draws)[1])
    assert (abs(draws.mean((0, 1)) - quadrature()) < 4 * error).all()


def test_a_method_that_cannot_says_so():
    with pytest.raises(ValueError, match="normal noise"):
        fit(dataclasses.replace(MODEL, likelihood=Weighted()), X, Y, "kernel")
