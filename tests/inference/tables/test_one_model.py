"""A table's fit is one distribution, and it is the posterior of its NumPyro model."""

import math

import jax
import numpy as np
import numpyro.infer
import pandas as pd
import pytest
import scipy.special

from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
SHORT = {"num_chains": 2, "num_warmup": 20}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (25, {"num_samples": 100, "num_chains": 1}),
        (200, {"num_samples": 1000}),
        (60, {"bond_dim": 3, "num_samples": 100}),
    ],
)
@pytest.mark.slow
def test_predict_sample_and_the_mean_function_agree(rng, count, options):
    x, fresh = rng.uniform(size=(count, 2)), rng.uniform(size=(6, 2))
    y = np.exp(3 * x[:, 0] + rng.normal(0, 0.6, count))
    posterior = MPSRegressor(**SHORT | options).fit(x, y).posterior_
    prediction, draws = posterior.predict(fresh), np.concatenate(posterior.sample(fresh))
    assert draws.min() >= 0
    assert (abs(draws.mean(0) - prediction.mean) < 4 * prediction.std / np.sqrt(len(draws))).all()
    np.testing.assert_allclose(draws.std(0), prediction.std, rtol=8 / np.sqrt(2 * len(draws)))
    with jax.enable_x64(True):
        np.testing.assert_allclose(posterior.mean_function()(fresh), prediction.mean, rtol=1e-6)
        assert np.isfinite(jax.grad(lambda v: posterior.mean_function()(v).sum())(fresh)).all()
    at_rows = posterior.predict(x)
    noise = np.sqrt(at_rows.observation_std**2 - at_rows.std**2)
    assert np.median(noise) > posterior.table.typical_noise / 2 > 0.5

    # The quantiles, the distribution function, the density and the moments are one distribution's.
    levels = (np.arange(500) + 0.5) / 500
    quantiles = np.array([prediction.quantile(level) for level in levels])
    np.testing.assert_allclose(quantiles.mean(0), prediction.mean, rtol=0.02)
    np.testing.assert_allclose(prediction.cdf(quantiles[400]), levels[400], atol=1e-5)
    np.testing.assert_allclose(
        prediction.interval(0.5), [prediction.quantile(p) for p in (0.25, 0.75)]
    )
    slopes = (prediction.cdf(quantiles[400] + 1e-4) - prediction.cdf(quantiles[400] - 1e-4)) / 2e-4
    np.testing.assert_allclose(np.exp(prediction.log_density(quantiles[400])), slopes, rtol=1e-4)


@pytest.mark.parametrize("likelihood", ["auto", "counts"])
def test_a_counts_distribution_function_is_a_staircase(rng, likelihood):
    x = rng.uniform(size=(130, 1))
    prediction = (
        MPSRegressor(likelihood=likelihood)
        .fit(x, rng.poisson(1 + 5 * x[:, 0]))
        .posterior_.predict(x[:3])
    )
    chances = np.exp([prediction.log_density(np.full(3, count)) for count in range(3)])
    np.testing.assert_allclose([prediction.cdf(2), prediction.cdf(2.7)], [chances.sum(0)] * 2)
    np.testing.assert_array_equal(prediction.cdf(-0.5), 0)
    median = prediction.quantile(0.5)
    assert ((prediction.cdf(median - 1) < 0.5) & (prediction.cdf(median) >= 0.5)).all()


def test_a_category_that_is_first_missing_is_a_draw_from_its_column(rng):
    x = pd.DataFrame({"a": rng.uniform(size=300), "side": rng.choice(["left", "right"], 300)})
    model = MPSRegressor().fit(
        x, 5 * x["a"] ** 2 + 2 * (x["side"] == "left") + rng.normal(0, 0.3, 300)
    )
    fresh = x[:5].assign(side=None)
    mean, std = model.predict(fresh, return_std=True)
    np.testing.assert_allclose(std, np.hypot(1, 0.3), rtol=0.1)
    np.testing.assert_allclose(
        mean, 5 * fresh["a"] ** 2 + 2 * (x["side"] == "left").mean(), atol=0.15
    )
    np.testing.assert_allclose(model.posterior_.sample(fresh).std((0, 1)), 1, rtol=0.15)


@pytest.mark.parametrize("other", [0.1 + 0.2, float(np.float32(0.3))])
def test_a_column_that_is_constant_but_for_rounding_is_constant(rng, other):
    x = np.c_[rng.uniform(size=130), rng.choice([0.3, other], 130)]
    model = MPSRegressor().fit(x, x[:, 0] + rng.normal(0, 0.1, 130))
    assert model.columns_[1].sites == ()
    np.testing.assert_allclose(model.predict(x.astype(np.float32)), model.predict(x), atol=1e-5)


def test_without_chains_there_is_no_r_hat_and_an_infinite_bond_is_the_limit(rng):
    x = rng.uniform(size=(130, 2))
    y = x[:, 0] + rng.normal(0, 0.1, 130)
    model = MPSRegressor(math.inf).fit(x, y)
    diagnostics = model.diagnostics_
    assert (diagnostics.rhat, diagnostics.ess, diagnostics.tail_ess) == (None, None, None)
    assert model.posterior_.method == "gp"


@pytest.mark.parametrize(
    "options",
    [
        {"minutes": 1e308},
        {"noise_std": 1e300},
        {"noise_std": 1e-300},
        {"num_samples": 10**10},
        {"num_warmup": 10**10},
        {"num_chains": 10**10},
        {"num_features": 4, "bond_dim": math.inf},
    ],
)
def test_an_absurd_setting_is_refused_by_its_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MPSRegressor(**options).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 2.0])


def small_table(rng, count):
    x = pd.DataFrame({"a": rng.uniform(size=count), "g": rng.choice(["p", "q"], count)})
    return x, np.sin(4 * x["a"].to_numpy()) + (x["g"] == "q").to_numpy()


@pytest.mark.parametrize("options", [{}, {"bond_dim": 2, "num_samples": 10, **SHORT}])
def test_the_numpyro_model_simulates_in_the_tables_units(rng, options):
    x, f = small_table(rng, 130)
    posterior = MPSRegressor(**options).fit(x, -1000 + 50 * f + rng.normal(0, 5, 130)).posterior_
    drawn = numpyro.infer.Predictive(posterior.numpyro_model(), num_samples=20)(
        jax.random.key(0), x[:7]
    )
    assert drawn["f"].shape == drawn["y"].shape == (20, 7)
    assert abs(np.median(drawn["y"]) + 975) < 200


@pytest.mark.slow
@pytest.mark.parametrize("target", ["numbers", "classes"])
@pytest.mark.exhaustive
def test_nuts_on_the_numpyro_model_agrees_with_the_fit(rng, target, x64):
    """docs/table-model.md states these tolerances."""
    x, f = small_table(rng, 24)
    if target == "numbers":
        y, model = 10 * f + rng.normal(0, 4, 24), MPSRegressor()
    else:
        y, model = (
            np.where(rng.random(24) < scipy.special.expit(3 * f - 2), "yes", "no"),
            MPSClassifier(),
        )
    posterior = model.fit(x, y).posterior_
    kernel = numpyro.infer.NUTS(
        posterior.numpyro_model(),
        max_tree_depth=5,
        init_strategy=numpyro.infer.init_to_uniform(radius=0.5),
    )
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=150, num_samples=350, progress_bar=False)
    mcmc.run(jax.random.key(0), x, y)
    draws = posterior.table.likelihood.typical_target(
        np.array(mcmc.get_samples()["f"]), {"base_rate": 1.0}
    )
    prediction = posterior.predict(x)
    gaps, ratios = (draws.mean(0) - prediction.mean) / prediction.std, prediction.std / draws.std(0)
    assert np.sqrt(np.mean(gaps**2)) < 0.3
    assert 0.8 < np.median(ratios) < 1.5
