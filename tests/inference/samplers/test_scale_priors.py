"""A prior on a scale, against quadrature over that scale."""

import dataclasses

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats

from tngp import data, models
from tngp.inference import compare, fit
from tngp.inference._posterior.mixing import rhat_and_ess

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
ROWS = data.curve(8)
NEW = np.array([[0.05], [0.5], [1.2]])
PRIOR = dist.LogNormal(0.3, 0.7)
NOISE = {"likelihood": models.Gaussian(0.2)}
NEURAL = models.NeuralKernelMPS(2, 2, boundary="open", **NOISE)
HIDDEN = models.MPSHiddenNetwork(2, 2, boundary="open", amplitude=3.0, **NOISE)


def quadrature(model, name):
    """The posterior means of the scale's log, and of the function at the new rows."""
    logs, x = np.linspace(-3.5, 4, 120), np.vstack([ROWS.x, NEW])
    weights, means = [], []
    for log in logs:
        kernel = dataclasses.replace(model, **{name: np.exp(log)}).kernel_matrix(x, x)
        covariance = kernel[:8, :8] + 0.2**2 * np.eye(8)
        weights.append(scipy.stats.multivariate_normal(cov=covariance).pdf(ROWS.y))
        means.append([log, *kernel[8:, :8] @ np.linalg.solve(covariance, ROWS.y)])
    return np.average(means, axis=0, weights=weights * scipy.stats.norm(0.3, 0.7).pdf(logs))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (NEURAL, "weight_std"),
        pytest.param(models.TreeNetwork(3, 2, **NOISE), "amplitude", marks=pytest.mark.slow),
        pytest.param(HIDDEN, "output_std", marks=pytest.mark.slow),
        pytest.param(models.ShallowNetwork(2, **NOISE), "bias_std", marks=pytest.mark.slow),
    ],
)
def test_the_gp_agrees_with_quadrature(model, name):
    inferred = dataclasses.replace(model, **{name: PRIOR})
    posterior = fit(inferred, ROWS.x, ROWS.y, "gp", num_samples=500, progress=False)
    logs = np.log(posterior.to_arviz()["posterior"][name].values)
    values = np.dstack([logs, posterior.sample(NEW)])
    errors = values.std((0, 1)) / np.sqrt(rhat_and_ess(values)[1])
    expected = quadrature(model, name)
    assert (abs(values.mean((0, 1)) - expected) < 4 * errors).all()
    assert (abs(posterior.predict(NEW).mean - expected[1:]) < 4 * errors[1:]).all()


@pytest.mark.slow
def test_a_sites_scale_is_integrated_too():
    """One site with the features [1, s t] has the kernel of a line, whose slope has the std s."""
    line = models.PureMPS(
        1, 1, feature_map=models.PolynomialFeatures(1), scale_prior=PRIOR, **NOISE
    )
    affine = models.ShallowNetwork(1, activation=lambda u: u, output_bias_std=0.0, **NOISE)
    values = fit(line, ROWS.x, ROWS.y, "gp", num_samples=500, progress=False).sample(NEW)
    errors = values.std((0, 1)) / np.sqrt(rhat_and_ess(values)[1])
    assert (abs(values.mean((0, 1)) - quadrature(affine, "weight_std")[1:]) < 4 * errors).all()


@pytest.mark.slow
def test_finite_posteriors_near_it():
    model = models.PureMPS(3, 2, boundary="open", amplitude=PRIOR, **NOISE)
    options = {"x_test": ROWS.x_test, "num_samples": 500, "progress": False}
    narrow, wide = compare(model, ROWS.x, ROWS.y, (1, 64), **options).fits
    assert narrow.distinguishable
    assert wide.mean_gap < narrow.mean_gap / 4


@pytest.mark.parametrize(
    ("model", "name"), [(NEURAL, "weight_std"), (NEURAL, "bias_std"), (HIDDEN, "output_bias_std")]
)
def test_a_prior_that_allows_a_negative_scale_is_named(model, name):
    with pytest.raises(ValueError, match=name):
        dataclasses.replace(model, **{name: dist.Normal()})


def test_too_many_rows_are_refused():
    x = np.linspace(0, 1, 501)
    with pytest.raises(ValueError, match="prior on a scale takes at most 500 rows"):
        fit(dataclasses.replace(NEURAL, weight_std=PRIOR), x, x, "gp")
