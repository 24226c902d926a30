"""Networks as parts of other models: `latent`, `apply`, traced scales and a size for each bond."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive

from tngp.inference import check_limit, sample_prior
from tngp.models import (
    MPSHiddenNetwork,
    NeuralKernelMPS,
    PureMPS,
    RBFFeatures,
    ShallowNetwork,
    four_point,
    kurtosis,
    minimum_width,
)

X = np.random.default_rng(0).uniform(size=(4, 2))
NETS = [
    PureMPS(3, (2, 3), boundary="open", core_prior=dist.Laplace(0, 2)),
    NeuralKernelMPS(2, (2, 3), 3),
    MPSHiddenNetwork(3, 2, 3),
    ShallowNetwork(3),
]


@pytest.mark.parametrize("net", NETS)
def test_two_copies_live_in_one_model_and_apply_repeats_them(net):
    def model(x):
        numpyro.deterministic("sum", net.latent(x, name="a") + net.latent(x, name="b"))

    draws = Predictive(model, num_samples=3)(jax.random.key(0), X)
    a, b = (jax.jit(net.apply, static_argnames="name")(draws, X, name=name) for name in "ab")
    np.testing.assert_allclose(a + b, draws["sum"], atol=1e-5)
    np.testing.assert_allclose(a, draws["a/f"], atol=1e-5)
    assert (a != b).all()


@pytest.mark.parametrize("net", NETS)
def test_the_public_block_takes_weights_of_unit_variance(net, x64):
    shapes, rng = net.weights(2), np.random.default_rng(0)
    unit = {name: rng.normal(size=w.shape) for name, w in shapes.items()}
    drawn = {name: unit[name] * w.prior.std for name, w in shapes.items()}
    f = net.linear_block(unit, X).apply(unit[net.linear].ravel())
    np.testing.assert_allclose(f, net.apply(drawn, X))


def test_misuse_is_named():
    def in_a_plate():
        with numpyro.plate("row", 4):
            NETS[0].latent(X, name="a")

    with pytest.raises(ValueError, match="outside any plate"):
        handlers.seed(in_a_plate, 0)()
    with pytest.raises(ValueError, match=r"lacks the sites \['neurons'"):
        ShallowNetwork(3).apply({"a/_units": np.ones((3, 3))}, X)
    with pytest.raises(ValueError, match=r"'readout' must have shape \(4,\), but got \(5,\)"):
        ShallowNetwork(3).apply({"neurons": np.ones((3, 3)), "readout": np.ones(5)}, X)


@pytest.mark.slow
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.exhaustive
def test_nuts_infers_an_amplitude_and_a_lengthscale_like_quadrature(double):
    """One site is exactly a GP, so the posterior of its two scales is a sum over a grid."""
    x = np.linspace(0, 1, 12)
    y, noise = np.sin(9 * x), 0.6

    def model():
        logs = numpyro.sample("logs", dist.Normal(jnp.array([0.0, -1.0]), 0.5).to_event(1))
        features = RBFFeatures(jnp.exp(logs[1]), (0, 1))
        net = PureMPS(1, 1, amplitude=jnp.exp(logs[0]), feature_map=features)
        numpyro.sample("y", dist.Normal(net.latent(x, name="net"), noise), obs=jnp.array(y))

    grid = np.stack(np.meshgrid(np.linspace(-2, 2, 60), np.linspace(-3, 1, 60)), -1).reshape(-1, 2)
    a, scale = np.exp(grid.T)[..., None, None]
    k = a**2 * np.exp(-(((x[:, None] - x) / scale) ** 2) / 2) + noise**2 * np.eye(12)
    energy = (
        np.linalg.solve(k, y) @ y + np.linalg.slogdet(k)[1] + 4 * ((grid - [0, -1]) ** 2).sum(1)
    )
    with jax.enable_x64(double):
        mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
        mcmc.run(jax.random.key(0))
        logs = np.array(mcmc.get_samples()["logs"])
    ess = numpyro.diagnostics.effective_sample_size(logs[None])
    assert ess.min() > 50
    expected = np.average(grid, 0, np.exp(-energy / 2))
    reach = 4 * logs.std(0) / np.sqrt(ess)
    assert (abs(logs.mean(0) - expected) < reach).all()
    assert abs(expected[1] + 1) > reach[1]  # A lengthscale that kept its prior would fail.


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("lengthscale", [0.1, 0.7, 30.0])
def test_a_traced_rbf_kernel_and_its_gradients_are_the_formulas(lengthscale, double):
    def ours(scales, x):
        return PureMPS(2, 2, feature_map=RBFFeatures(scales, (0, 1))).limit_kernel()(x, x).sum()

    def formula(scales, x):
        return jnp.exp(-(((x[:, None] - x) / scales) ** 2).sum(-1) / 2).sum()

    with jax.enable_x64(double):
        arguments = jnp.array([lengthscale, 0.5]), jnp.array(X)
        results = [jax.jit(jax.value_and_grad(f, (0, 1)))(*arguments) for f in (ours, formula)]
    for found, expected in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_traced_rbf_features_in_float32_are_those_of_float64():
    def features(lengthscale):
        return RBFFeatures(lengthscale, (0, 1), num_features=20)(X)

    np.testing.assert_allclose(jax.jit(features)(0.5), features(0.5), atol=1e-6)
    slope = (features(0.5 + 1e-3) - features(0.5 - 1e-3)) / 2e-3
    np.testing.assert_allclose(jax.jacfwd(features)(0.5), slope, atol=1e-4)


@pytest.mark.parametrize("kind", [PureMPS, MPSHiddenNetwork])
def test_the_kernels_gradient_where_features_vanish(kind, x64):
    kernel = kind(2, 2, feature_map=lambda t: jnp.stack([t, t * t])).limit_kernel()

    def total(t):
        x = jnp.array([[t, 0.7], [0.4, 0.9]])
        return kernel(x, x).sum() + kernel(x).sum()

    expected = float(total(1e-5) - total(-1e-5)) / 2e-5
    assert abs(expected) > 0.1
    assert float(jax.grad(total)(0.0)) == pytest.approx(expected, rel=1e-6)


@given(st.lists(st.integers(1, 3), min_size=1, max_size=13), st.booleans())
def test_a_size_for_each_bond_contracts_like_a_product_of_matrices(bonds, ring):
    num_sites, rng = len(bonds) + (not ring), np.random.default_rng(0)
    net = PureMPS(num_sites, bonds, boundary="periodic" if ring else "open")
    weights = {name: rng.normal(size=w.shape) for name, w in net.weights(1).items()}
    cores = net.layout(1).cores(weights)
    assert [core.shape[-1] for core in cores][: len(bonds)] == bonds
    product = np.eye(cores[0].shape[1])
    for first, second in cores:
        product = product @ (0.3 * first + 0.7 * second) / np.sqrt(len(first))
    assert net.forward(weights, net.encode(np.array([[0.3]]))) == pytest.approx(np.trace(product))


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_scanned_bonds_of_several_sizes_agree_with_numpy(boundary, x64):
    bonds = (2, 2, 2, 3, 3, 3, 1, 2, 2, 2, 4, 4, 4, 2)
    net = PureMPS(len(bonds) + (boundary == "open"), bonds, boundary=boundary)
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=w.shape) for name, w in net.weights(2).items()}
    np.testing.assert_allclose(net.apply(weights, X), net.forward(weights, net.encode(X)))


@pytest.mark.parametrize(
    "net",
    [PureMPS(4, (3, 50, 5), boundary="open"), PureMPS(3, (2, 6, 3)), NeuralKernelMPS(2, (2, 5), 4)],
)
def test_the_moments_of_unequal_bonds_match_simulation(net):
    f = sample_prior(net, X, 300_000)
    variance = np.array(net.limit_kernel()(X), float)
    samples = np.c_[f**2, f**4 / variance**2, f.prod(1)]
    expected = np.r_[variance, kurtosis(net, X), four_point(net, X)]
    assert (abs(samples.mean(0) - expected) < 4 * samples.std(0) / np.sqrt(len(f))).all()


def test_a_wrong_number_of_bonds_is_named():
    with pytest.raises(ValueError, match=r"each of the 4 bonds of 4 sites with periodic.*got 3"):
        PureMPS(4, (2, 8, 3))
    with pytest.raises(ValueError, match="Each bond_dim must be a whole number"):
        PureMPS(2, (2, 0))


def test_a_sweep_can_hold_a_width_fixed():
    net = NeuralKernelMPS(3, 2, 2, boundary="open")
    narrow, wide = check_limit(net, X, [4, 64], fixed=["phys_dim"], num_samples=200).widths
    assert (narrow.width, wide.width) == (4, 64)
    assert wide.exact_kurtosis == kurtosis(NeuralKernelMPS(3, 64, 2, boundary="open"), X).mean()
    with pytest.raises(ValueError, match="fixed widths alone"):
        minimum_width(net, X, fixed=["phys_dim"])
    with pytest.raises(ValueError, match="one of bond_dim, phys_dim, but got 'num_hidden'"):
        net.with_width(4, fixed=["num_hidden"])
