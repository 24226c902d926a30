"""The first-order correction, and the hidden network's covariance."""

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats

from tngp.inference import (
    compare,
    fit,
    mean_correction,
    monte_carlo_covariance,
    sample_prior,
    taylor_covariance,
)
from tngp.models import Gaussian, MPSHiddenNetwork, NeuralKernelMPS, PureMPS

X = np.array([0.1, 0.5, 0.9])


def finite_mean_by_random_kernels(case, width, count=200_000):
    """Given all cores but the last, the network is a GP. Weigh those GPs by their evidence."""
    rng = np.random.default_rng(0)
    phi = case.model.feature_map(np.concatenate([case.x_train, case.x_test]))
    state = np.ones((1, 7, 1))
    for site in range(3):
        pairs = (state[..., None] * phi[:, site % 2, None, :]).reshape(len(state), 7, -1)
        if site < 2:
            wishart = scipy.stats.wishart(width, np.eye(pairs.shape[-1]) / width)
            state = pairs @ np.linalg.cholesky(wishart.rvs(count, rng))
    kernels = 1.5**2 * pairs @ pairs.mT
    covariance = kernels[:, :4, :4] + 0.09 * np.eye(4)
    alpha = np.linalg.solve(covariance, case.y_train)
    weights = np.exp(-(alpha @ case.y_train + np.linalg.slogdet(covariance)[1]) / 2)
    weights, means = weights / weights.sum(), (kernels[:, 4:, :4] @ alpha[..., None])[..., 0]
    return weights @ means, np.sqrt(weights**2 @ (means - weights @ means) ** 2)


@pytest.mark.slow
def test_the_correction_matches_the_finite_posterior_as_width_grows(cases):
    case, misses = cases["PureMPS-open"], []
    for width in (8, 32, 128):
        mean, error = finite_mean_by_random_kernels(case, width)
        theory = mean_correction(
            case.model.with_width(width), case.x_train, case.y_train, case.x_test
        )
        misses.append(abs(mean - case.gp["mean"] - theory))
    assert misses[0].max() > 4 * misses[1].max()
    assert (misses[2] < 4 * error + misses[1].max() / 16).all()  # What is left is second order.
    assert abs(theory).max() > 20 * error.max()


def test_the_correction_matches_its_definition_as_a_full_sum():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=(7, 4)), rng.normal(size=5)
    model = PureMPS(4, (50, 9, 20), boundary="open", amplitude=1.3, likelihood=Gaussian(0.2))
    g = np.einsum("aks,bks->kab", model.feature_map(x), model.feature_map(x))
    kernel, p = 1.3**2 * g.prod(0), np.zeros((7, 7))
    p[:5, :5] = np.linalg.inv(kernel[:5, :5] + 0.04 * np.eye(5))
    alpha, v, expected = p[:, :5] @ y, (np.eye(7) - p @ kernel)[:, 5:], 0
    inside = np.einsum("b,cd->bcd", alpha, np.outer(alpha, alpha) - p) / 2 - p[..., None] * alpha
    for bond in range(1, 4):
        left, right = g[:bond].prod(0), 1.3**2 * g[bond:].prod(0)
        c = np.einsum("ab,cd,ac,bd->abcd", right, right, left, left)
        expected += (
            np.einsum("abcd,at,bcd->t", c + c.transpose(0, 1, 3, 2), v, inside)
            / model.bond_dim[bond - 1]
        )
    np.testing.assert_allclose(mean_correction(model, x[:5], y, x[5:]), expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (PureMPS(2, 9), "only for an open PureMPS"),
        (NeuralKernelMPS(2, 9, boundary="open"), "only for an open PureMPS"),
        (PureMPS(2, 9, boundary="open"), "fixed noise"),
        (PureMPS(2, 2, boundary="open", likelihood=Gaussian(1)), "at least the 3 training rows"),
    ],
)
def test_the_correction_says_where_it_does_not_apply(model, message):
    with pytest.raises(ValueError, match=message):
        mean_correction(model, X, X, X)


def test_compare_shows_the_correction_where_it_applies(cases):
    case = cases["PureMPS-open"]
    arguments = case.x_train, case.y_train
    narrow, wide = compare(case.model, *arguments, [2, 16], x_test=case.x_test, progress=False).fits
    theory = mean_correction(case.model.with_width(16), *arguments, case.x_test)
    std = fit(case.model, *arguments, "gp").predict(case.x_test).std
    assert narrow.first_order_gap is None
    assert wide.first_order_gap == pytest.approx(np.mean(abs(theory) / std))


@pytest.mark.parametrize("core_prior", [None, dist.Laplace()])
def test_monte_carlo_covariance_matches_whole_networks_not_the_limit(core_prior):
    model = MPSHiddenNetwork(3, 2, 3, amplitude=2.0, output_bias_std=0.3, core_prior=core_prior)
    estimate, f = monte_carlo_covariance(model, X, 40_000), sample_prior(model, X, 100_000, seed=1)
    products = f[:, :, None] * f[:, None]
    error = np.hypot(estimate.error, products.std(0) / np.sqrt(len(f)))
    assert (abs(estimate.value - products.mean(0)) < 4 * error).all()
    assert (abs(estimate.value - np.array(model.limit_kernel()(X, X))) > 10 * error).any()


def test_monte_carlo_covariance_tends_to_the_limit_kernel():
    model = MPSHiddenNetwork(3, 500, boundary="open")
    estimate = monte_carlo_covariance(model, X, 200)
    assert (abs(estimate.value - np.array(model.limit_kernel()(X, X))) < 4 * estimate.error).all()


@pytest.mark.parametrize("activation", ["tanh", "gaussian"])
def test_taylor_error_falls_with_the_square_of_the_variance(activation):
    """The oracle is Gauss-Hermite quadrature over the four weights of two sites with bond 1."""
    model = MPSHiddenNetwork(2, 1, activation=activation, output_bias_std=0.0)
    centre = np.array([0.8, -0.5, 1.1, 0.6])
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    grid = np.stack(np.meshgrid(*[nodes] * 4), -1).reshape(-1, 4)
    weights = np.prod(np.meshgrid(*[weights / weights.sum()] * 4), 0).ravel()

    def error(variance):
        w, phi = centre + np.sqrt(variance) * grid, np.array([X, 1 - X])
        psi = (w[:, :2] @ phi) * (w[:, 2:] @ phi)
        a = np.tanh(psi) if activation == "tanh" else np.exp(-(psi**2) / 2)
        taylor = taylor_covariance(model, X, centre.reshape(2, 2, 1, 1), variance)
        return abs(taylor - (a.T * weights) @ a).max()

    assert np.log2(error(0.004) / error(0.002)) == pytest.approx(2, abs=0.05)


def test_taylor_matches_monte_carlo_under_the_same_prior():
    model = MPSHiddenNetwork(3, 2, activation="sigmoid", amplitude=3.0)
    centre = np.random.default_rng(0).normal(size=(3, 2, 2, 2))
    misses, errors = [], []
    for seed, variance in enumerate((0.002, 0.004)):
        estimate = monte_carlo_covariance(
            model, X, 400_000, centre=centre, variance=variance, seed=seed
        )
        misses.append(estimate.value - taylor_covariance(model, X, centre, variance))
        errors.append(estimate.error)
    # A miss of second order cancels here. One of first order, such as no expansion, does not.
    tolerance = 4 * np.hypot(4 * errors[0], errors[1])
    assert (abs(4 * misses[0] - misses[1]) < tolerance).all()
    first_order = taylor_covariance(model, X, centre, 0.004) - taylor_covariance(
        model, X, centre, 1e-12
    )
    assert (abs(first_order) > 2 * tolerance).any()


def test_taylor_warns_at_zero_and_refuses_relu():
    with pytest.warns(UserWarning, match="degenerate"):
        constant = taylor_covariance(MPSHiddenNetwork(2, 2, activation="sigmoid"), X, 0.0, 1.0)
    np.testing.assert_allclose(constant, 1.25)
    with pytest.raises(ValueError, match="relu has a kink"):
        taylor_covariance(MPSHiddenNetwork(2, 2, activation="relu"), X, 1.0, 0.1)
    with pytest.raises(ValueError, match=r"shapes \[\(2, 2, 2\), \(2, 2, 2\)\]"):
        taylor_covariance(MPSHiddenNetwork(2, 2), X, [np.ones(3)], 0.1)
