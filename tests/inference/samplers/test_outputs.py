"""Several outputs through the label leg, with a noise for each and some targets missing."""

import numpy as np
import pytest

from tngp import models
from tngp.inference import fit, fit_hyperparameters
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.models import Gaussian, PureMPS

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
X = np.array([[0.1, 0.9], [0.5, 0.2], [0.9, 0.7]])
Y = np.array([[0.6, np.nan], [-0.4, 0.8], [0.9, -1.0]])
NEW = np.array([[0.2, 0.3], [1.0, 0.1]])
NOISES = np.array([0.3, 0.6])
TWO = {"amplitude": 1.5, "num_outputs": 2, "likelihood": [Gaussian(0.3), Gaussian(0.6)]}


def importance_sampling():
    """The mean and its variance. Two sites joined by one bond of size 2, written out."""
    rng, x = np.random.default_rng(0), np.vstack([X, NEW])
    phi = np.stack([x, 1 - x], -1)
    shared = rng.normal(size=(400_000, 2, 2)) @ phi[:, 0].T
    own = rng.normal(size=(400_000, 2, 2, 2)) @ phi[:, 1].T
    f = 1.5 / np.sqrt(2) * np.einsum("nba,nkba->nak", shared, own)
    weights = np.exp(-np.nansum(((f[:, :3] - Y) / NOISES) ** 2, (1, 2)) / 2)
    weights /= weights.sum()
    mean = np.tensordot(weights, f[:, 3:], 1)
    return mean, np.tensordot(weights**2, (f[:, 3:] - mean) ** 2, 1)


@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_chain_agrees_with_importance_sampling(method):
    mean, variance = importance_sampling()
    draws = fit(PureMPS(2, 2, boundary="open", **TWO), X, Y, method, progress=False).sample(NEW)
    assert draws.shape == (4, 1000, 2, 2)
    flat = draws.reshape(4, 1000, -1)
    variance = variance.ravel() + flat.var((0, 1)) / rhat_and_ess(flat)[1]
    assert (abs(flat.mean((0, 1)) - mean.ravel()) < 4 * np.sqrt(variance)).all()


def test_in_the_limit_each_output_is_a_gp_of_its_own():
    both = fit(PureMPS(2, 2, **TWO), X, Y, "gp", num_samples=500, progress=False).predict(NEW)
    for k, noise in enumerate(NOISES):
        seen = ~np.isnan(Y[:, k])
        model = PureMPS(2, 2, amplitude=1.5, likelihood=Gaussian(noise))
        alone = fit(model, X[seen], Y[seen, k], "gp").predict(NEW)
        assert (abs(both.mean[:, k] - alone.mean) < 4 * alone.std / np.sqrt(2000)).all()
        np.testing.assert_allclose(both.std[:, k], alone.std, rtol=4 / np.sqrt(4000))


def test_each_noise_is_inferred():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(150, 2))
    y = x + rng.normal(0, [0.05, 0.5], x.shape)
    y[::3, 1] = np.nan
    model = models.CPNetwork(2, 2, num_outputs=2)
    weights = fit(model, x, y, num_warmup=100, num_samples=100, progress=False).weights()
    fixed = PureMPS(2, 2, num_outputs=2, likelihood=Gaussian(0.2))
    tuned = fit_hyperparameters(fixed, x, y).likelihood.parameters()
    for name, truth in {"noise_std_0": 0.05, "noise_std_1": 0.5}.items():
        assert abs(weights[name].mean() - truth) < 4 * weights[name].std()
        assert abs(tuned[name] - truth) < 4 * weights[name].std()


@pytest.mark.parametrize(
    ("arguments", "y", "message"),
    [
        (TWO, Y[:, 0], r"\(3, 2\)"),
        ({"num_outputs": 2}, Y * [1, np.nan], "Output 1 of y is missing in every row"),
        (TWO | {"num_outputs": 3}, Y, "one for each of num_outputs=3"),
        (TWO | {"likelihood": models.Categorical(3)}, Y, "Categorical"),
        (TWO | {"likelihood": models.Poisson()}, Y, "Output 0 of y"),
        ({"num_outputs": 101}, Y, "100 outputs"),
    ],
)
def test_bad_outputs_are_named(arguments, y, message):
    with pytest.raises(ValueError, match=message):
        fit(PureMPS(2, 2, **arguments), X, y, progress=False)
