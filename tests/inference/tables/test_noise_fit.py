"""The noise's size and shape, from errors whose truth is known."""

import numpy as np
import pytest
import scipy.optimize

from tngp.inference._tables.kernel.axes import Axes
from tngp.inference._tables.limit.fit import Fit
from tngp.inference._tables.noise.fit import Residuals, fit_size_and_shape
from tngp.inference._tables.noise.size import LogSize
from tngp.inference._tables.preparation.prepare import Settings, prepare
from tngp.models._likelihoods.averages.shape import Shape

SKEWED = Shape(np.array([0.8, 0.2]), np.array([0.0, 2.0]), np.array([0.4, 1.0])).standardised()


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("shape", [Shape.normal(), SKEWED], ids=["normal", "skewed"])
def test_the_size_and_shape_are_recovered_and_no_more(varies, shape):
    rng, count = np.random.default_rng(0), 3000
    x = rng.uniform(size=(count, 3))
    chosen = rng.choice(len(shape.shares), count, p=shape.shares)
    stds = 0.5 * np.exp(varies * (2 * x[:, 1] - 1))
    errors = stds * rng.normal(shape.means[chosen], shape.stds[chosen])
    residuals = Residuals(errors, np.full(count, 1e-4), np.zeros(count), np.full(count, 0.3))
    flat = LogSize.flat(Axes.of(x, [False] * 3), x)
    size, found = fit_size_and_shape(residuals, flat, flat.basis(x))
    assert (len(found.shares), size.varies) == (len(shape.shares), varies)
    logs = size(None, x) + np.log(0.3 * found.std / stds)
    assert np.sqrt(np.mean(logs**2)) < 0.07
    np.testing.assert_allclose(np.sort(found.shares), np.sort(shape.shares), atol=0.05)


def test_the_evidences_slopes_in_the_size_are_those_of_its_values():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(40, 2))
    table = prepare(x, rng.normal(x[:, 0], 0.1 + x[:, 1]), Settings())
    fit = Fit.start(table.candidates()[0], table.prior, table.prior.start)
    evidence = fit.evidence(fit.one_block)
    point = evidence.point(fit.point)
    point += rng.normal(0, 0.1, len(point))
    count = len(fit.size.weights)
    differences = scipy.optimize.approx_fprime(point, lambda p: evidence(p, fit.pseudo).value, 2e-3)
    slopes = evidence(point, fit.pseudo).gradient
    np.testing.assert_allclose(slopes[-count:], differences[-count:], rtol=0.02, atol=0.1)
