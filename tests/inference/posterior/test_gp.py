import dataclasses

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.integrate
import scipy.stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from tngp import data, models
from tngp.inference import fit, fit_hyperparameters, sample_prior
from tngp.models import Gaussian, MPSHiddenNetwork, PureMPS, RBFFeatures


def test_reference_posteriors(case):
    posterior = fit(case.model, case.x_train, case.y_train, "gp")
    prediction = posterior.predict(case.x_test)
    np.testing.assert_allclose(prediction.mean, case.gp["mean"], atol=1e-5)
    np.testing.assert_allclose(prediction.std, case.gp["std"], atol=1e-5)
    expected = case.gp["log_marginal_likelihood"]
    assert posterior.log_marginal_likelihood == pytest.approx(expected, abs=1e-4)


def test_joint_draws_have_the_covariance_of_eq_3(cases):
    case = cases["NeuralKernelMPS-erf-periodic"]
    k = np.array(case.limit_kernel)
    covariance = k[4:, 4:] - k[4:, :4] @ np.linalg.solve(k[:4, :4] + 0.09 * np.eye(4), k[:4, 4:])
    posterior = fit(case.model, case.x_train, case.y_train, "gp", num_samples=5000)
    f = posterior.sample(case.x_test).reshape(-1, 3) - case.gp["mean"]
    products = f[:, :, None] * f[:, None]
    assert (abs(products.mean(0) - covariance) < 4 * products.std(0) / np.sqrt(len(f))).all()


@pytest.mark.parametrize(
    ("prior", "oracle"),
    [
        (dist.HalfNormal(1.0), scipy.stats.halfnorm()),
        (dist.LogNormal(-1.0, 0.01), scipy.stats.lognorm(0.01, scale=np.exp(-1))),
        (dist.Uniform(0.1, 0.5), scipy.stats.uniform(0.1, 0.4)),
    ],
)
def test_noise_prior_is_integrated_like_adaptive_quadrature(cases, prior, oracle):
    case = cases["PureMPS-open"]
    k, y = np.array(case.limit_kernel), case.y_train

    def integrand(std):
        covariance = k[:4, :4] + std**2 * np.eye(4)
        density = scipy.stats.multivariate_normal(cov=covariance).pdf(y) * oracle.pdf(std)
        return density * np.append(k[4:, :4] @ np.linalg.solve(covariance, y), 1)

    *mean, evidence = scipy.integrate.quad_vec(integrand, *oracle.ppf([1e-10, 1 - 1e-10]))[0]
    model = dataclasses.replace(case.model, likelihood=Gaussian(prior))
    posterior = fit(model, case.x_train, y, "gp")
    np.testing.assert_allclose(posterior.predict(case.x_test).mean, mean / evidence, atol=1e-5)
    assert posterior.log_marginal_likelihood == pytest.approx(np.log(evidence), abs=1e-5)


@pytest.mark.parametrize("noise", [0.2, dist.HalfNormal(0.5)])
def test_leave_one_out_matches_30_refits(noise):
    rows, model = data.curve(30), PureMPS(4, 2, likelihood=Gaussian(noise))
    refits = [
        fit(model, np.delete(rows.x, i, 0), np.delete(rows.y, i), "gp")
        .predict(rows.x[[i]])
        .log_density(rows.y[[i]])[0]
        for i in range(30)
    ]
    np.testing.assert_allclose(fit(model, rows.x, rows.y, "gp").leave_one_out(), refits, atol=1e-6)


@pytest.mark.parametrize("num_sites", [1, 5])
def test_prior_draws_at_1000_points_from_a_kernel_of_low_rank(num_sites):
    x, kernel = np.linspace(0, 1, 1000), PureMPS(num_sites, 2).limit_kernel()
    f = sample_prior(kernel, x, 4000)
    assert np.linalg.matrix_rank(f, 1e-6) == num_sites + 1
    products = f[:, ::111, None] * f[:, None, ::111]
    error = products.mean(0) - np.array(kernel(x[::111], x[::111]))
    assert (abs(error) < 4 * products.std(0) / np.sqrt(len(f))).all()


@pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
@pytest.mark.parametrize("method", ["gp", "gibbs"])
def test_large_targets_with_almost_no_noise(method):
    x = np.linspace(0, 1, 20)

    def predict(scale):
        model = PureMPS(3, 8, amplitude=scale, likelihood=Gaussian(1e-9 * scale))
        return fit(model, x, scale * (1 + x**2), method, num_samples=200, progress=False).predict(x)

    unit, large = predict(1.0), predict(2e4)
    np.testing.assert_allclose(large.mean, 2e4 * (1 + x**2), rtol=1e-5)
    assert (large.std >= 0).all()
    assert large.std.max() < 2e4 * 1e-5
    np.testing.assert_allclose(large.std, 2e4 * unit.std, atol=2e4 * 1e-7)


def test_hyperparameters_match_scikit_learn():
    rows = data.surface(60)
    x, y = rows.x, 500 * rows.y
    model = PureMPS(2, 2, feature_map=RBFFeatures(1.0, (0, 1)), likelihood=Gaussian(1.0))
    tuned = fit_hyperparameters(model, x, y)
    kernel = kernels.ConstantKernel(1e5, (1, 1e9)) * kernels.RBF([0.5, 0.5])
    oracle = GaussianProcessRegressor(kernel + kernels.WhiteKernel(1e3)).fit(x, y)
    signal, *lengthscales, noise = np.exp(oracle.kernel_.theta)
    found = [tuned.amplitude**2, *tuned.feature_map.lengthscale, tuned.likelihood.std**2]
    np.testing.assert_allclose(found, [signal, *lengthscales, noise], rtol=0.02)


def test_hyperparameters_keep_what_is_fixed_and_raise_the_evidence():
    rows, model = data.curve(20), MPSHiddenNetwork(3, 2, activation="relu")
    tuned = fit_hyperparameters(model, rows.x, rows.y, fixed=["output_std"])
    assert tuned.output_std == 1.0
    assert isinstance(tuned.likelihood.std, dist.HalfNormal)
    before, after = (fit(m, rows.x, rows.y, "gp").log_marginal_likelihood for m in (model, tuned))
    assert after > before + 0.5
    with pytest.raises(ValueError, match="but got 'depth'"):
        fit_hyperparameters(model, rows.x, rows.y, fixed=["depth"])


@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_hyperparameters_warn_of_a_noise_prior_far_off_the_datas_scale(scale):
    rows = data.curve(20)
    with pytest.warns(UserWarning, match=r"prior, with median 0.6.*far off the data's scale"):
        fit_hyperparameters(PureMPS(3, 2), rows.x, scale * rows.y)


@pytest.mark.parametrize(
    ("likelihood", "start", "name"),
    [
        (models.Bernoulli(), models.Bernoulli(), None),
        (models.NegativeBinomial(2.0, 5.0), models.NegativeBinomial(20.0), "concentration"),
        (models.StudentT(3.0, 0.2), models.StudentT(3.0, 1.0), "scale"),
        (Gaussian(0.2), models.Heteroscedastic(1.0), "std"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_hyperparameters_are_recovered_under_any_likelihood(likelihood, start, name):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 1))
    size = 3.0 if name is None else 1.0
    y = likelihood.simulate(
        size * np.sin(9 * x[:, 0]), jax.tree.map(np.array, likelihood.fixed_parameters), rng
    )
    model = PureMPS(
        1, 1, amplitude=20.0, feature_map=RBFFeatures(1.0, (0, 1), 24), likelihood=start
    )
    tuned = fit_hyperparameters(model, x, y, fixed=["noise_df"] * (name == "scale"))
    assert 0.1 < tuned.feature_map.lengthscale[0] < 0.35
    assert 0.5 * size < tuned.amplitude < 3 * size
    if name:
        assert getattr(tuned.likelihood, name) == pytest.approx(getattr(likelihood, name), rel=0.35)
