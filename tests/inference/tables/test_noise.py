"""A table's noise, and each likelihood's tilted moments, against quadrature and simulation."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tngp import models
from tngp.inference._tables.kernel.axes import Axes
from tngp.inference._tables.noise.likelihood import TableNoise
from tngp.inference._tables.noise.transform import Transform
from tngp.models._likelihoods.averages.shape import Shape
from tngp.models._likelihoods.forms import Normals, Rows

SHAPE = Shape(np.array([0.8, 0.2]), np.array([0.0, 2.0]), np.array([0.4, 1.0])).standardised()
AXES = Axes.of(np.linspace(0, 1, 9)[:, None], [False])
LOG = Transform(0.0, 0.0, 0.1, 500.0, 2.0, 1.5)


def normalisers(likelihood, parameters, y, mean, variance):
    """The log normaliser and its first two derivatives by the mean, by the trapezoidal rule."""
    f = mean + np.sqrt(variance) * np.linspace(-15, 15, 40_001)
    logs = likelihood.log_density(np.array([y]), f[:, None], parameters)[:, 0]
    mass = np.exp(logs) * scipy.stats.norm.pdf(f, mean, np.sqrt(variance)) * (f[1] - f[0])
    first = mass @ f / mass.sum()
    second = mass @ (f - first) ** 2 / mass.sum()
    return np.log(mass.sum()), (first - mean) / variance, (1 - second / variance) / variance


@given(mean=st.floats(-3, 3), log_variance=st.floats(-6, 2), y=st.integers(0, 30))
@pytest.mark.parametrize(
    "likelihood",
    [
        models.Bernoulli(),
        models.Poisson(),
        models.NegativeBinomial(2.0),
        models.StudentT(4.0, 3.0),
        TableNoise(LOG, AXES, std=0.5, shape=SHAPE),
    ],
    ids=lambda likelihood: type(likelihood).__name__,
)
def test_the_tilted_terms_match_quadrature(likelihood, mean, log_variance, y):
    y, variance = (
        float(y % 2 if isinstance(likelihood, models.Bernoulli) else y),
        np.exp(log_variance),
    )
    value, slope, curvature = normalisers(
        likelihood, likelihood.fixed_parameters, y, mean, variance
    )
    rows, cavity = (
        Rows(np.zeros((1, 1)), np.array([y]), np.ones(1)),
        Normals(*np.array([[[mean]], [[variance]]])),
    )
    found = [
        np.ravel(term)[0]
        for term in likelihood.tilted_terms(rows, cavity, likelihood.fixed_parameters)
    ]
    jacobian = np.log(LOG.slope(np.array(y))) if isinstance(likelihood, TableNoise) else 0
    assert found[0] + jacobian == pytest.approx(value, abs=0.01)
    assert found[1] == pytest.approx(slope, rel=0.01, abs=0.003)
    assert not likelihood.is_log_concave or found[2] == pytest.approx(
        curvature, rel=0.02, abs=0.002
    )


@pytest.mark.parametrize("ratio", [1e-4, 0.1, 3.0])
def test_a_mixtures_curvature_is_the_variance_of_its_slope(ratio):
    rng, count = np.random.default_rng(0), 200_000
    chosen = rng.choice(2, count, p=SHAPE.shares)
    residuals = rng.normal(SHAPE.means[chosen], np.sqrt(SHAPE.stds[chosen] ** 2 + ratio))
    _, (slopes,), (curvatures,) = SHAPE.tilted(residuals, np.full(count, ratio), 1.0)
    assert curvatures[0] == pytest.approx(
        np.mean(slopes**2), abs=4 * scipy.stats.sem(slopes**2) + 0.01 * curvatures[0]
    )


def test_the_fast_density_and_draws_are_the_numpyro_distributions(x64):
    import jax

    noise, f, parameters = (
        TableNoise(LOG, AXES, shape=SHAPE),
        np.array([-0.5, 0.3]),
        {"noise_std": np.array(0.4)},
    )
    defined, y = noise.distribution(jax.numpy.array(f), **parameters), np.array([0.2, 5.0])
    np.testing.assert_allclose(noise.log_density(y, f, parameters), defined.log_prob(y))
    ours = noise.simulate(np.tile(f, (20_000, 1)), parameters, np.random.default_rng(0))
    theirs = np.array(defined.sample(jax.random.key(0), (20_000,)))
    assert scipy.stats.ks_2samp(ours, theirs).pvalue.min() > 1e-3
    assert (abs(noise.response(f, parameters) - theirs.mean(0)) < 4 * scipy.stats.sem(theirs)).all()
