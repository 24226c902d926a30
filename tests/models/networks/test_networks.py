import itertools
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.optim import Adam

from tngp.models import (
    CosineSineFeatures,
    Gaussian,
    MPSHiddenNetwork,
    NeuralKernelMPS,
    PureMPS,
    RBFFeatures,
    ShallowNetwork,
)


def random_weights(model, num_columns, seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=w.shape) for name, w in model.weights(num_columns).items()}


def sum_over_the_full_tensor(model, weights, x):
    chain, features = model.layout(x.shape[1]), model.feature_map(x)
    cores = [chain.core(weights, k) for k in range(model.num_sites)]
    total = np.zeros(len(x))
    for index in itertools.product(*(range(len(core)) for core in cores)):
        matrix, factor = np.eye(cores[0].shape[1]), model.amplitude
        for k, j in enumerate(index):
            matrix = matrix @ cores[k][j] / np.sqrt(cores[k].shape[1])
            factor = factor * features[:, k % x.shape[1], j]
        total += np.trace(matrix) * factor
    return total


@given(st.integers(1, 11), st.integers(1, 3), st.sampled_from(["open", "periodic"]))
def test_contraction_matches_the_full_tensor(num_sites, bond_dim, boundary):
    x = np.random.default_rng(1).uniform(size=(3, min(num_sites, 3)))
    features = RBFFeatures(0.7, (0, 1), num_features=[2, 1, 3][: x.shape[1]])
    model = PureMPS(num_sites, bond_dim, amplitude=1.7, boundary=boundary, feature_map=features)
    weights = random_weights(model, x.shape[1])
    expected = sum_over_the_full_tensor(model, weights, x)
    np.testing.assert_allclose(model.forward(weights, model.encode(x)), expected, rtol=1e-9)


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_scanned_contraction_matches_the_full_tensor(boundary, x64):
    x = np.random.default_rng(1).uniform(size=(3, 3))
    features = RBFFeatures(0.7, (0, 1), num_features=[2, 1, 3])
    model = PureMPS(12, 2, boundary=boundary, feature_map=features, likelihood=Gaussian(1))
    weights = random_weights(model, 3)
    run = handlers.seed(handlers.substitute(model, jax.tree.map(jnp.array, weights)), 0)
    f = handlers.trace(run).get_trace(x)["f"]["value"]
    np.testing.assert_allclose(f, sum_over_the_full_tensor(model, weights, x), rtol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        PureMPS(3, 4, amplitude=2.0, core_prior=dist.Laplace(0, 3)),
        PureMPS(3, 4, boundary="open", core_prior=[dist.Uniform(-5, 5), None, dist.Normal(0, 2)]),
        PureMPS(2, 3, feature_map=lambda t: jnp.array([1, t, jnp.sin(3 * t)])),
        NeuralKernelMPS(2, 4, 3, activation=jax.nn.softplus, weight_std=2.0, bias_std=0.3),
        ShallowNetwork(5, activation="relu", output_bias_std=0.2),
        MPSHiddenNetwork(1, 3, 4, activation="tanh", amplitude=2.0),
    ],
)
def test_prior_covariance_is_the_limit_kernel(model):
    x = np.array([0.1, 0.6, 0.9])
    draw = Predictive(model, num_samples=20000, parallel=True)
    f = np.array(draw(jax.random.key(0), x)["f"])
    products = f[:, :, None] * f[:, None, :]
    error = products.std(0) / np.sqrt(len(f))
    assert (abs(products.mean(0) - np.array(model.limit_kernel()(x, x))) < 4 * error).all()


def test_sites_have_stable_names_and_a_column_y_does_not_broadcast():
    model = handlers.seed(PureMPS(2, 2), 0)
    trace = handlers.trace(model).get_trace([0, 1, 1], np.ones((3, 1)))
    assert set(trace) == {"centre_core", "cores_0", "f", "y", "noise_std", "row"}
    assert trace["y"]["fn"].log_prob(trace["y"]["value"]).shape == (3,)


@pytest.mark.slow
def test_plain_svi_lowers_the_loss():
    model, x = MPSHiddenNetwork(2, 2, 3, likelihood=Gaussian(0.3)), np.linspace(0, 1, 8)
    svi = SVI(model, AutoNormal(model), Adam(0.05), Trace_ELBO())
    losses = svi.run(jax.random.key(0), 300, x, 2 * x, progress_bar=False).losses
    assert losses[-50:].mean() < losses[:5].mean() / 2


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_program_size_is_flat_in_sites(boundary):
    def size(num_sites):
        priors = [dist.Laplace(), dist.Normal()] * (num_sites // 2)
        model = PureMPS(num_sites, 4, boundary=boundary, core_prior=priors)
        run = lambda key: handlers.trace(handlers.seed(model, key)).get_trace([0.9])["f"]["value"]  # noqa: E731
        return len(jax.make_jaxpr(run)(jax.random.key(0)).eqns)

    assert size(200) == size(20)


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_784_sites_give_a_finite_kernel_draw_and_gradient(boundary, x64):
    model = PureMPS(784, 4, boundary=boundary, feature_map=CosineSineFeatures())
    x = np.random.default_rng(0).uniform(size=(2, 784))
    np.testing.assert_allclose(model.limit_kernel()(x), 1)
    f = Predictive(model, num_samples=2)(jax.random.key(0), x)["f"]
    inputs = jnp.array(model.encode(x))
    gradient = jax.jit(jax.grad(lambda w: model.forward(w, inputs)[0]))(random_weights(model, 784))
    for values in (f, *gradient.values()):
        assert np.isfinite(values).all()
        assert (values != 0).all()


def test_log_scale_survives_an_overflow_halfway(x64):
    model = PureMPS(40, 2, feature_map=lambda t: jnp.array([t, t]))
    weights, x = random_weights(model, 40), np.repeat([[1e-30, 1e30]], 20, axis=1)
    expected = model.forward(weights, model.encode(np.ones((1, 40))))
    np.testing.assert_allclose(model.forward(weights, model.encode(x)), expected, rtol=1e-9)


def test_draws_that_would_round_to_zero_are_reported():
    model = handlers.seed(PureMPS(784, 4, feature_map=CosineSineFeatures()), 0)
    with pytest.warns(RuntimeWarning, match="too small for float32"):
        model([0.3])
    with jax.enable_x64(True), pytest.raises(ValueError, match="range of float64"):
        handlers.seed(PureMPS(8000, 4, feature_map=CosineSineFeatures()), 0)([0.3])


def test_with_width_sets_every_width_and_models_pickle():
    hidden = pickle.loads(pickle.dumps(MPSHiddenNetwork(3, 2, core_prior=dist.Laplace())))
    assert (hidden.with_width(7).bond_dim, hidden.with_width(7).num_hidden) == (7, 7)
    assert NeuralKernelMPS(3, 2).with_width(5).phys_dim == 5
    assert ShallowNetwork(2).with_width(9).num_hidden == 9


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PureMPS(0, 2), "num_sites must be a whole number"),
        (lambda: PureMPS(2, 2.5), "bond_dim must be a whole number"),
        (lambda: PureMPS(2, 2, amplitude=-1), "amplitude must be a finite, positive"),
        (lambda: PureMPS(2, 2, boundary="ring"), "periodic, open, but got 'ring'"),
        (lambda: PureMPS(2, 2, core_prior=dist.Normal(1, 1)), "mean 0"),
        (lambda: PureMPS(2, 2, core_prior=dist.Cauchy()), "finite variance"),
        (lambda: PureMPS(2, 2, core_prior=dist.StudentT(2)), "finite variance"),
        (lambda: PureMPS(2, 2, core_prior=[dist.Normal()]), "each of the 2 sites"),
        (lambda: PureMPS(2, 2, feature_map="rbf"), "feature_map must be"),
        (lambda: PureMPS(2, 2, likelihood=0.1), "likelihood must be Gaussian"),
        (lambda: PureMPS(2, 2)(np.ones((1, 3))), "3 columns but the network has 2 sites"),
        (lambda: ShallowNetwork(2, activation="gelu"), "activation must be one of"),
        (lambda: Gaussian(0), "positive number"),
        (lambda: Gaussian(dist.Normal()), "on positive numbers"),
        (lambda: RBFFeatures(1, (1, 0)), "lower < upper"),
        (lambda: RBFFeatures([1, 2], (0, [1, 1, 1])), r"lengths include \[2, 3\]"),
        (lambda: RBFFeatures([1, 2], (0, 1))(np.ones((1, 3))), "2 columns, but x has 3"),
    ],
)
def test_impossible_settings_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_import_changes_no_global_setting():
    code = (
        "import sys, jax, tngp.models, tngp.inference, tngp.data;"
        "assert not jax.config.jax_enable_x64;"
        "assert not {'arviz', 'matplotlib.pyplot', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
