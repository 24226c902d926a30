import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tngp.inference import sample_prior
from tngp.models import (
    CPNetwork,
    MPSHiddenNetwork,
    NeuralKernelMPS,
    PureMPS,
    ShallowNetwork,
    TreeNetwork,
    four_point,
    kurtosis,
    minimum_width,
)

X = np.array([[0.1, 0.9], [0.5, 0.2], [1.2, 0.7], [-0.3, 0.4]])


def within_error(samples, expected):
    return (abs(samples.mean(0) - expected) < 4 * samples.std(0) / np.sqrt(len(samples))).all()


@pytest.mark.parametrize(
    "model",
    [
        PureMPS(3, 3, amplitude=1.5),
        PureMPS(3, 3, amplitude=1.5, boundary="open"),
        PureMPS(5, 6, boundary="open"),
        CPNetwork(3, 6, amplitude=1.5),
        TreeNetwork(5, 4, amplitude=1.5),
        TreeNetwork(4, 12),  # These two are drawn through their random kernels.
        NeuralKernelMPS(3, 12, 8, boundary="open"),
        NeuralKernelMPS(2, 3, 3, amplitude=1.5, weight_std=2.0),
        NeuralKernelMPS(2, 4, 6, boundary="open", activation="relu"),
        ShallowNetwork(2, activation="relu", output_bias_std=0.3),
    ],
)
def test_simulation_agrees_with_the_exact_moments(model):
    f = sample_prior(model, X, 300_000)
    kernel = np.array(model.limit_kernel()(X, X), float)
    assert within_error(f[:, :, None] * f[:, None], kernel)
    assert within_error(f.prod(1), four_point(model, X))
    assert within_error((f[:, 0] * f[:, 2]) ** 2, four_point(model, X[[0, 2, 0, 2]]))
    assert within_error(f**4 / kernel.diagonal() ** 2, kurtosis(model, X))
    assert not within_error(f**4 / kernel.diagonal() ** 2, 3)


@pytest.mark.parametrize("activation", ["erf", "relu", jax.nn.softplus])
def test_the_four_point_function_at_one_point_is_the_kurtosis(activation, x64):
    model = NeuralKernelMPS(3, 2, 1, activation=activation)
    expected = kurtosis(model, [0.7])[0] * float(model.limit_kernel()([0.7])[0]) ** 2
    assert four_point(model, [0.7] * 4) == pytest.approx(expected, rel=1e-4)


@given(st.integers(1, 60), st.sampled_from(["open", "periodic"]), st.floats(1e-4, 10))
def test_minimum_width_is_the_first_that_meets_the_tolerance(num_sites, boundary, tolerance):
    def excess(width):
        if boundary == "open":
            return 3 * (1 + 2 / width) ** (num_sites - 1) - 3
        return (1 + 2 / width) ** num_sites + 2 * (1 - 1 / width) ** num_sites - 3

    width = minimum_width(PureMPS(num_sites, 2, boundary=boundary), [0.5], tolerance)
    assert excess(width) <= tolerance + 1e-12
    assert width == 1 or excess(width - 1) > tolerance - 1e-12


@pytest.mark.parametrize("function", [four_point, kurtosis, minimum_width])
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MPSHiddenNetwork(2, 2), "has no formula"),
        (PureMPS(2, 2, core_prior=dist.Laplace()), "only for normal cores"),
    ],
)
def test_no_number_where_no_formula_applies(function, model, message):
    with pytest.raises(ValueError, match=message):
        function(model, X)


def test_no_kurtosis_without_variance():
    with pytest.raises(ValueError, match="no variance at row 1"):
        minimum_width(NeuralKernelMPS(2, 2, bias_std=0), [1.0, 0.0])


def test_one_wide_bond_is_not_enough():
    """An open chain with bonds 500 and 2, written out. Its kurtosis stays near 3 (1 + 2/2)."""
    rng = np.random.default_rng(0)
    wide = np.array(
        [rng.normal(size=500) @ rng.normal(size=(500, 2)) / 500**0.5 for _ in range(20_000)]
    )
    fourth = ((wide * rng.normal(size=wide.shape)).sum(1) / 2**0.5) ** 4
    error = fourth.std() / len(fourth) ** 0.5
    narrow_bond_alone = kurtosis(PureMPS(2, 2, boundary="open"), [1.0])[0]
    assert abs(fourth.mean() - narrow_bond_alone) < 4 * error < fourth.mean() - 3
