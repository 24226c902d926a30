import dataclasses

import numpy as np
import pytest
import scipy.special
import scipy.stats

from tngp.inference._samplers.runner import Execution
from tngp.inference._tables.kernel.definition import Hyperparameters
from tngp.inference._tables.limit.averaging import average_kernels
from tngp.inference._tables.limit.fit import Fit
from tngp.inference._tables.limit.search import search
from tngp.inference._tables.preparation.prepare import Settings, prepare
from tngp.inference.estimator import MPSRegressor


def test_the_walk_over_kernels_matches_importance_sampling(x64):
    """A column's growth, the amplitude and the noise are free."""
    rng = np.random.default_rng(0)
    settings = Settings(lengthscale=1.0, likelihood="normal", num_chains=24, num_samples=96)
    table = prepare(rng.uniform(size=(8, 1)), rng.normal(size=8), settings)
    spreads = Hyperparameters(*np.zeros((7, 1)))._replace(growth=np.array([0.8]))
    prior = dataclasses.replace(table.prior, spreads=spreads)
    fit = Fit.start(table.candidates()[0], prior, prior.start)
    fit = search(fit, fit.one_block, 50).fit
    kept = average_kernels(fit, settings, 10**6, Execution()).fits
    found = np.log([[f.kernel.amplitude, f.observed.parameters["noise_std"]] for f in kept])
    evidence = fit.evidence(fit.one_block)
    proposal = scipy.stats.multivariate_t([0, -1, -0.3], np.diag([1, 2, 0.5]), df=3, seed=1)
    points = proposal.rvs(3000).clip(-10, 6)
    logs = [evidence(point, fit.pseudo, with_gradient=False).value for point in points]
    weights, values = scipy.special.softmax(logs - proposal.logpdf(points)), points[:, 1:]
    error = np.hypot(
        np.sqrt(weights**2 @ (values - weights @ values) ** 2),
        scipy.stats.sem(found.reshape(24, -1, 2).mean(1)),
    )
    assert (abs(found.mean(0) - weights @ values) < 4 * error).all()


def test_a_walk_that_is_cut_short_says_so():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(20, 4))
    y = rng.normal(np.sin(6 * x[:, 0]), 0.1)
    with pytest.warns(UserWarning, match="not yet steady"):
        assert not MPSRegressor(num_samples=2).fit(x, y).diagnostics_.converged
