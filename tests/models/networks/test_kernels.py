import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import tinygp
from hypothesis import given
from hypothesis import strategies as st

from tngp.models import (
    CosineSineFeatures,
    MPSHiddenNetwork,
    NeuralKernelMPS,
    PolynomialFeatures,
    PureMPS,
    RBFFeatures,
    ShallowNetwork,
)
from tngp.models._networks.parts.activations import activate, expected_product

NAMES = ["erf", "tanh", "sigmoid", "relu", "gaussian"]


@pytest.mark.parametrize("double", [False, True])
def test_reference_kernels(case, double):
    x = np.concatenate([case.x_train, case.x_test])
    with jax.enable_x64(double):
        kernel = case.model.limit_kernel()
        matrix = kernel(x, x)
        assert matrix.dtype == ("float64" if double else "float32")
        np.testing.assert_allclose(matrix, case.limit_kernel, atol=2e-6)
        np.testing.assert_allclose(kernel(x), np.diag(case.limit_kernel), atol=2e-6)


def test_traced_kernel_serves_tinygp(case, x64):
    gp = tinygp.GaussianProcess(case.model.limit_kernel(), jnp.array(case.x_train), diag=0.09)
    traced = jax.jit(case.model.limit_kernel())(case.x_train.copy(), case.x_test.copy())
    assert gp.log_probability(case.y_train) == pytest.approx(
        case.gp["log_marginal_likelihood"], abs=1e-4
    )
    np.testing.assert_allclose(traced, np.array(case.limit_kernel)[:4, 4:], atol=2e-6)


@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
@pytest.mark.parametrize("variance", [0.01, 1.0, 400.0])
def test_mixture_of_erfs_holds_at_any_variance(name, variance):
    def integrand(z):
        return activate(name, np.sqrt(variance) * z) ** 2 * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    expected = scipy.integrate.quad(integrand, -9, 9, points=[-0.1, 0, 0.1])[0]
    p = np.array(variance)
    assert expected_product(name, p, p, p) == pytest.approx(expected, abs=1e-6)


@given(st.sampled_from(NAMES), st.floats(0, 25), st.floats(0, 25), st.floats(-1, 1))
def test_quadrature_for_a_callable_matches_the_closed_forms(name, p, q, correlation):
    arguments = np.array([p]), np.array([q]), np.array([correlation * np.sqrt(p * q)])
    with jax.enable_x64(True):
        numeric = expected_product(lambda u: activate(name, u), *arguments)
    np.testing.assert_allclose(numeric, expected_product(name, *arguments), atol=1e-5)


@pytest.mark.parametrize("activation", ["relu", jax.nn.relu])
def test_relu_gradient_on_the_diagonal_and_at_zero_variance(activation, x64):
    x = np.array([0.0, 2.0])

    def total(weight_std):
        model = ShallowNetwork(1, activation=activation, weight_std=weight_std, bias_std=0.0)
        return model.limit_kernel()(x, x).sum()

    # Only the entry at x = 2 varies, and it is (2 weight_std)**2 / 2.
    assert jax.grad(total)(1.5) == pytest.approx(6.0, abs=1e-6)


@given(st.lists(st.floats(0.15, 50), min_size=1, max_size=3))
def test_rbf_features_reproduce_the_ard_kernel(lengthscales):
    x = np.random.default_rng(0).uniform(-1, 2, (20, len(lengthscales)))
    features = RBFFeatures(lengthscales, bounds=(-1, 2))
    model = PureMPS(len(lengthscales), 2, feature_map=features, amplitude=0.5)
    expected = 0.25 * np.exp(-(((x[:, None] - x) / lengthscales) ** 2).sum(-1) / 2)
    np.testing.assert_allclose(model.limit_kernel()(x, x), expected, atol=2e-6)


def test_rbf_features_warn_when_they_cannot_resolve_the_lengthscale():
    with pytest.warns(UserWarning, match="larger num_features"):
        RBFFeatures(0.005, bounds=(0, 1))


def test_simple_feature_maps():
    np.testing.assert_allclose(PolynomialFeatures(3)([2.0])[0, 0], [1, 2, 4, 8])
    np.testing.assert_allclose(CosineSineFeatures()([1 / 3])[0, 0], [0.75**0.5, 0.5])


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (PureMPS(784, 4), [10.0]),
        (PureMPS(2000, 4), [0.5]),
        (NeuralKernelMPS(2000, 4), [0.5]),
        (MPSHiddenNetwork(784, 4), [10.0]),
    ],
)
def test_a_kernel_outside_float64_is_refused(model, x, x64):
    with pytest.raises(ValueError, match="outside the range of float64"):
        model.limit_kernel()(x, x)


def test_a_kernel_outside_float32_asks_for_float64():
    kernel = PureMPS(784, 4).limit_kernel()
    with pytest.raises(ValueError, match="enable_x64"):
        kernel([0.5], [0.5])
    with jax.enable_x64(True):
        assert float(kernel([0.5], [0.5])[0, 0]) / 0.5**784 == pytest.approx(1)


def test_kernel_names_both_column_counts():
    with pytest.raises(ValueError, match="2 columns in x2, but got 3"):
        PureMPS(3, 2).limit_kernel()(np.ones((1, 2)), np.ones((1, 3)))
